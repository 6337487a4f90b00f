"""The round trip through one of diffusers' autoencoders."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from distortions import Graded, Operator, SpecError
from distortions.errors import inside, require
from distortions.images import Pixels
from distortions.parameters import Text
from generators.modules.files import fill, read_tensors, temporary_folder
from generators.modules.placement import chosen_device, hosted
from generators.modules.running import TOLERANCE, WHOLE_IMAGE_TILE, Runner
from generators.networks.weights import SHA256, find_weights, pin

_CONFIG = "config.json"
# `save_pretrained` puts a variant, such as "fp16", before the suffix.
_WEIGHTS = "diffusion_pytorch_model{}.{}"
_SUFFIXES = ("safetensors", "bin")
_HUB_WEIGHTS = [
    _WEIGHTS.format(variant, suffix) for variant in ("", ".fp16", ".bf16") for suffix in _SUFFIXES
]
# A configuration only ever chooses among these, so neither a record nor a repository runs code.
_CLASSES = (
    "AsymmetricAutoencoderKL",
    "AutoencoderDC",
    "AutoencoderKL",
    "AutoencoderKLFlux2",
    "AutoencoderTiny",
    "VQModel",
)
# Stable Diffusion's own files still have the names that diffusers first gave to attention layers.
_OLD_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
_OLD_NAME = re.compile(rf"(?<=attentions\.\d\.)({'|'.join(_OLD_NAMES)})(?=\.)")
_HUB_ID = r"\w[\w.-]*/[\w.-]+"
_RAMP = 0.02

# By their hashes, the files that this process has already read and checked.
_files: dict[tuple[str, str], tuple[Path, Path]] = {}


class Vae(Operator):
    """Encodes and decodes with `model`, rounding latents to `step` times their deviation.

    Args:
        severity: From 0, the plain round trip, to 1; a number or a range.
        model: A Hub id, or a folder that diffusers' `save_pretrained` wrote.
        revision: A branch, tag or commit on the Hub. Recipes hold the commit that it stands for.
        subfolder: Where the autoencoder is inside a whole pipeline, usually "vae".
        **settings: `step`, in place of a severity.

    Returns:
        A distortion that sees the whole image, and is exact only within its recipes' tolerance.

    Example:
        >>> from diffusers import AutoencoderKL
        >>> AutoencoderKL(block_out_channels=[32]).save_pretrained("untrained")
        >>> vae = distortions.get("vae", model="untrained")
        >>> vae(np.zeros((16, 24, 3), np.uint8)).shape
        (16, 24, 3)
    """

    step = Graded(0.0, 0.45, 0.85, 1.45, 2.5, limits=(0, 10))
    # These three are empty for a folder, whose files a dataset keeps under their hashes.
    model = Text(f"({_HUB_ID})?", "a Hub id")
    revision = Text("([0-9a-f]{40})?", "the hash of a commit")
    subfolder = Text(r"(\w[\w.-]*(/\w[\w.-]*)*)?", "a folder of the repository")
    config_sha256 = SHA256
    sha256 = SHA256

    float_tolerance = TOLERANCE

    def __init__(
        self,
        severity: Any = None,
        model: str | Path = "",
        revision: str = "",
        subfolder: str = "",
        **settings: Any,
    ) -> None:
        source = {"model": model, "revision": revision, "subfolder": subfolder}
        if "sha256" not in settings:
            _require_diffusers()
            with inside("model"):
                source = _pinned(str(model), str(revision), str(subfolder))
        super().__init__(severity, **source, **settings)
        if "config_sha256" not in self._settings:
            raise SpecError("give `model` alone, and the hashes are filled in", ("sha256",))
        self._source = {key: self._settings[key] for key in self.parameters if key != "step"}
        with inside("model"):
            self._paths = _loaded_files(**self._source)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for path in self._paths:
            pin(path)  # so that a worker's recipes find the file

    def weight_files(self) -> Sequence[Path]:
        return [] if self._source["model"] else self._paths

    @staticmethod
    def tile_needed(**_: Any) -> int:
        return WHOLE_IMAGE_TILE

    @staticmethod
    def apply(image: Pixels, **parameters: Any) -> Pixels:
        return _round_trips([image], [parameters])[0]

    @staticmethod
    def batch_key(sha256: str, **_: Any) -> str:
        """The two sides of a triplet run one after the other, so that they share one encoding."""
        return sha256

    @classmethod
    def apply_batch(
        cls,
        images: Sequence[Pixels],
        parameters: Sequence[Mapping[str, Any]],
        borders: Sequence[int],
    ) -> Sequence[Pixels]:
        return _round_trips(images, parameters)


def _require_diffusers() -> None:
    require("diffusers", "vae", "the vae distortion")


@hosted
def _loaded_files(**source: str) -> tuple[Path, Path]:
    """Load the model, so that a fault shows at once. Return its configuration and its weights."""
    _autoencoder(chosen_device(), **source)
    return _located(**source)


@hosted
def _round_trips(images: Sequence[Pixels], parameters: Sequence[Mapping[str, Any]]) -> list[Pixels]:
    results = []
    for image, each in zip(images, parameters, strict=True):
        source = {key: value for key, value in each.items() if key != "step"}
        model = _autoencoder(chosen_device(), **source)
        forward = partial(model.round_trip, each["step"])
        results += Runner(forward, model.device, (-1, 1), model.stride)([image], [0])
    return results


class _Autoencoder:
    def __init__(self, config: Path, weights: Path, device: Any) -> None:
        import torch

        self.device = device
        tensors = {
            _OLD_NAME.sub(lambda old: _OLD_NAMES[old[0]], key): tensor
            for key, tensor in read_tensors(weights).items()
        }
        model = _without_weights(config)
        # The output of the encoder for an input without values gives the stride at no cost.
        self.stride = 256 // _latents(model, torch.empty(1, 3, 256, 256, device="meta")).shape[-1]
        self._model = fill(model, tensors, weights).to(self.device)
        self._last: tuple[Any, Any] | None = None

    def round_trip(self, step: float, images: Any) -> Any:
        import torch

        # The two sides of a triplet differ only in their step, so they share one encoding.
        last = self._last
        if last is None or not torch.equal(last[0], images):
            last = self._last = images, _latents(self._model, _channels_last(images))
        return self._model.decode(_channels_last(coarsened(last[1], step))).sample


def _channels_last(tensor: Any) -> Any:
    import torch

    return tensor.contiguous(memory_format=torch.channels_last)


def _latents(model: Any, images: Any) -> Any:
    encoded = model.encode(images, return_dict=False)[0]
    return encoded.mean if hasattr(encoded, "logvar") else encoded


def coarsened(latents: Any, step: float) -> Any:
    """Round around each channel's mean, to multiples of `step` times the latents' deviation.

    A steep ramp replaces each jump. Otherwise a latent's last bit, which differs between machines,
    could move it by a whole step.
    """
    means = latents.mean((2, 3), keepdim=True)
    size = step * (latents - means).square().mean().sqrt()
    if size < 1e-12:
        return latents
    steps = (latents - means) / size
    below = steps.floor()
    return means + size * (below + ((steps - below - 0.5) / _RAMP + 0.5).clamp(0, 1))


@cache
def _autoencoder(device: Any, **source: str) -> _Autoencoder:
    _require_diffusers()
    return _Autoencoder(*_located(**source), device)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except ValueError:
        config = None
    if not isinstance(config, dict) or "_class_name" not in config:
        raise SpecError(f"{path} is not the configuration of a diffusers model")
    return config


def _without_weights(path: Path) -> Any:
    import diffusers
    import torch

    config = _read_config(path)
    name = config["_class_name"]
    if name not in _CLASSES or not hasattr(diffusers, name):
        raise SpecError(
            f"{name} is not among the autoencoders {', '.join(_CLASSES)}: "
            "load it yourself, and use generators.from_module"
        )
    if config.get("in_channels", 3) != 3:
        raise SpecError(f"{path} is of an autoencoder that does not take RGB images")
    with torch.device("meta"):
        return getattr(diffusers, name).from_config(config)


def _pinned(model: str, revision: str, subfolder: str) -> dict[str, Any]:
    """The parameters that name exactly the files which `model` stands for now."""
    if not model:
        raise SpecError('must be a folder or a Hub id, such as "stabilityai/sd-vae-ft-mse"')
    folder = Path(model).expanduser()
    if folder.is_dir():
        if revision:
            raise SpecError(f"{model} is a folder, which has no revision")
        config, weights = _in_folder(folder / subfolder)
        config, model, subfolder = _without_origin(config), "", ""
    elif re.fullmatch(_HUB_ID, model):
        config = _from_hub(model, revision, subfolder, [_CONFIG])
        # The Hub's cache keeps each file below the hash of its commit.
        revision = config.parents[len(Path(subfolder).parts)].name
        weights = _from_hub(model, revision, subfolder, _HUB_WEIGHTS)
    else:
        raise SpecError(f"there is no folder {model}")
    config_sha256, sha256 = pin(config), pin(weights)
    _files[config_sha256, sha256] = config.absolute(), weights.absolute()
    hashes = {"config_sha256": config_sha256, "sha256": sha256}
    return {"model": model, "revision": revision, "subfolder": subfolder, **hashes}


def _located(
    model: str, revision: str, subfolder: str, config_sha256: str, sha256: str
) -> tuple[Path, Path]:
    """The configuration and the weights that a recipe names."""
    hashes = config_sha256, sha256
    if not model:
        return find_weights(config_sha256), find_weights(sha256)
    if hashes not in _files:
        config = _from_hub(model, revision, subfolder, [_CONFIG])
        weights = _from_hub(model, revision, subfolder, _HUB_WEIGHTS)
        if (pin(config), pin(weights)) != hashes:
            raise SpecError(
                f"the files of {model} at {revision} are not those that were recorded: "
                f"delete {weights.parent}, to download them again"
            )
        _files[hashes] = config, weights
    return _files[hashes]


def _without_origin(path: Path) -> Path:
    """Datasets publish this file, in which diffusers notes the path that the model came from."""
    config = _read_config(path)
    if config.pop("_name_or_path", None) is None:
        return path
    copy = Path(temporary_folder().name) / f"{pin(path)}.json"
    copy.write_text(json.dumps(config, indent=2), encoding="utf-8")
    return copy


def _in_folder(folder: Path) -> tuple[Path, Path]:
    """The configuration, and the plain weights or else their only variant."""
    if not (folder / _CONFIG).is_file():
        hint = 'add subfolder = "vae"' if (folder / "vae").is_dir() else "use save_pretrained"
        raise SpecError(f"{folder} has no {_CONFIG}: {hint}")
    for variant, suffix in product(("", ".*"), _SUFFIXES):
        found = sorted(folder.glob(_WEIGHTS.format(variant, suffix)))
        if len(found) == 1:
            return folder / _CONFIG, found[0]
        if found:
            names = " and ".join(path.name for path in found)
            raise SpecError(f"{folder} has {names}: use a folder with one file of weights")
    raise SpecError(f"{folder} has no {_HUB_WEIGHTS[0]}: save the weights as one file, not shards")


def _from_hub(model: str, revision: str, subfolder: str, names: Sequence[str]) -> Path:
    """The first of these files that the repository has."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    download = partial(hf_hub_download, model, subfolder=subfolder, revision=revision or None)
    errors: list[Exception] = []
    for name in names:
        try:
            return Path(download(name))
        except EntryNotFoundError as error:
            errors.append(error)
        except (OSError, RuntimeError) as error:  # Xet, the Hub's default transport, raises these.
            errors.insert(0, error)
            break
    reason = str(errors[0]).strip().partition("\n")[0]
    raise SpecError(
        f"there is no folder {model}, and the Hub did not give its {names[0]}. The autoencoder of "
        f'a whole pipeline needs subfolder = "vae". ({reason})'
    ) from errors[0]
