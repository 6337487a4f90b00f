"""The user's networks that this process knows, by name and by the hash of their weights.

A dataset keeps a network's weights, but never its code. The code comes from `from_module`, or from
a function in a plugin file that the user passed.
"""

import copy
import functools
import hashlib
import inspect
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from distortions import SpecError
from generators.modules.files import fill, read_tensors, temporary_folder, weights_for
from generators.modules.placement import chosen_device
from generators.modules.running import Runner
from generators.networks.weights import find_weights

_networks: dict[tuple[str, str], "UserNetwork"] = {}
_makers: dict[str, Callable[[], Any]] = {}


class UserNetwork:
    """A frozen copy of a module. Unpickling one makes it known, which is how workers get it.

    Without `has_weights`, the module is only the architecture, and its weights are found by hash.
    """

    def __init__(
        self, name: str, module: Any, sha256: str, has_weights: bool, device: Any, token: str = ""
    ) -> None:
        self.name, self.sha256, self.device = name, sha256, device
        self._module, self._has_weights = module, has_weights
        # Tells a copy of this network, sent again with each task, from a new one of its name.
        self.token = token or uuid.uuid4().hex
        self.maker: Callable[[], Any] | None = None
        self._runners: dict[tuple, Runner] = {}

    @classmethod
    def copy_of(cls, module: Any, name: str, device: Any = None) -> "UserNetwork":
        import torch

        if not isinstance(module, torch.nn.Module):
            raise SpecError(f"expected a torch.nn.Module, not {type(module).__name__}")
        try:
            frozen = _copy(module, lambda tensor: tensor.to("cpu", copy=True)).float().eval()
        except Exception as error:  # A module may hold anything, such as an open file.
            raise SpecError(
                f"{name} cannot be copied ({error}). It must survive copy.deepcopy, and its "
                "state_dict must hold ordinary tensors"
            ) from error
        return cls(name, frozen, hashlib.sha256(_serialised(frozen)).hexdigest(), True, device)

    def runner(self, value_range: tuple[float, float], multiple: int | None) -> Runner:
        device = chosen_device(self.device)
        # There is one copy, which moves if a build asks for another device.
        self._runners = {key: each for key, each in self._runners.items() if each.device == device}
        if (value_range, multiple) not in self._runners:
            runner = Runner(self._loaded.to(device), device, value_range).fitted(multiple)
            self._runners[value_range, multiple] = runner
            self._runners[value_range, runner.multiple] = runner
        return self._runners[value_range, multiple]

    @functools.cached_property
    def _loaded(self) -> Any:
        """The copy that runs. Some networks, such as SPAN, rewrite their weights as they do."""
        module = copy.deepcopy(self._module)
        if self._has_weights:
            return module
        path = find_weights(self.sha256)
        return fill(module, read_tensors(path), path)

    def weight_file(self) -> Path:
        if not self._has_weights:
            return find_weights(self.sha256)
        path = Path(temporary_folder().name) / f"{self.sha256}.safetensors"
        path.write_bytes(_serialised(self._module))
        return path

    def architecture(self, sha256: str | None = None) -> "UserNetwork":
        """This network without its weights, or with other ones to be found by their hash."""
        empty = _copy(self._module, lambda tensor: tensor.to("meta"))
        token = self.token if sha256 is None else ""
        return UserNetwork(self.name, empty, sha256 or self.sha256, False, self.device, token)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.name, self._module, self.sha256, self._has_weights, self.device, self.token
        return _unpickled, fields


def _unpickled(*fields: Any) -> UserNetwork:
    network = UserNetwork(*fields)
    known = known_network(network.name, network.sha256)
    return known if known and known.token == network.token else add_network(network)


def add_network(network: UserNetwork) -> UserNetwork:
    _networks[network.name, network.sha256] = network
    return network


def known_network(name: str, sha256: str) -> UserNetwork | None:
    return _networks.get((name, sha256))


def has_code(name: str) -> bool:
    return name in _makers or any(name == known_name for known_name, _ in _networks)


def find_network(name: str, sha256: str) -> UserNetwork:
    """The network that a recipe or a record names."""
    if known := known_network(name, sha256):
        return known
    same_name = [network for network in _networks.values() if network.name == name]
    basis = same_name[-1] if same_name else made_network(name)
    if basis.sha256 == sha256:
        return add_network(basis)
    network = basis.architecture(sha256)
    network.maker = basis.maker
    return add_network(network)


def add_network_makers(plugin: Mapping[str, Any]) -> None:
    """Let manifests and records name the functions and `nn.Module` classes of a plugin file.

    Args:
        plugin: What running the file defined, as `runpy.run_path` returns it.

    Example:
        >>> def make_blur():
        ...     return torch.nn.AvgPool2d(3, stride=1, padding=1)
        >>> generators.add_network_makers({"__name__": make_blur.__module__, "blur": make_blur})
        >>> distortions.get("module", network="blur").sample(0).steps[0].parameters["network"]
        'blur'
    """
    for name, value in plugin.items():
        if inspect.isclass(value):
            is_maker = any(base.__module__ == "torch.nn.modules.module" for base in value.__mro__)
        else:  # A function that the file only imports is not the user's.
            is_maker = callable(value) and getattr(value, "__module__", "") == plugin["__name__"]
        if is_maker:
            _makers[name] = value
    # The file may have been edited since it last ran.
    for key, network in list(_networks.items()):
        if network.maker is not None and network.maker is not _makers[network.name]:
            del _networks[key]


def made_network(name: str, weights: Path | None = None) -> UserNetwork:
    """Call a plugin's function, and give its module the weights in a file."""
    if name not in _makers:
        raise SpecError(
            f"the code of the network {name!r} is not known. Pass a Python file that has a "
            f"function or an nn.Module class called {name}, with --plugin or a manifest's `plugins`"
        )
    try:
        inspect.signature(_makers[name]).bind()
    except TypeError as error:
        raise SpecError(
            f"{name} cannot be called without arguments ({error}). Make the network in the "
            f"plugin file: generators.from_module(network, name={name!r})"
        ) from error
    network = UserNetwork.copy_of(_makers[name](), name)
    if weights is not None:
        filled = fill(network._module, weights_for(network._module, weights), weights)
        network = UserNetwork.copy_of(filled, name)
    network.maker = _makers[name]
    return network


def _copy(module: Any, convert: Callable[[Any], Any]) -> Any:
    """A deep copy of a module, with `convert` applied to its weights."""
    import torch

    replacements = {}
    for tensor in module.state_dict(keep_vars=True).values():
        converted = convert(tensor.detach())
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        replacements[id(tensor)] = (
            torch.nn.Parameter(converted, requires_grad=False) if is_parameter else converted
        )
    # Weight and spectral normalisation leave computed tensors behind, which cannot be deep-copied.
    for part in module.modules():
        for value in vars(part).values():
            if isinstance(value, torch.Tensor) and not value.is_leaf:
                replacements[id(value)] = convert(value.detach())
    return copy.deepcopy(module, replacements)


def _serialised(module: Any) -> bytes:
    import torch
    from safetensors.torch import save

    # safetensors refuses tensors that share memory, as tied weights do.
    tensors = {
        key: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, tensor in module.state_dict().items()
    }
    return save(tensors)
