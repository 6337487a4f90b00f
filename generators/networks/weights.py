"""Weights files: a generator's format, and finding any file by its hash."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from distortions import SpecError
from distortions.parameters import Text
from generators.networks.exact import ExactNetwork, Layer
from generators.networks.settings import GeneratorSettings

VERSION = 2
"""Version 2 adds settings, all of which have defaults, so version 1 reads in the same way."""
ZOO_FOLDER, RESTORERS_FOLDER = (Path(__file__).parents[1] / name for name in ("zoo", "restorers"))
SUFFIX = ".safetensors"
SHA256 = Text("[0-9a-f]{64}", "a SHA-256 in 64 hexadecimal digits")
_TENSORS = ("weight", "bias", "shift")

_folders = [ZOO_FOLDER, RESTORERS_FOLDER]
_files: dict[str, Path] = {}


def pin(path: Path) -> str:
    """Return a file's SHA-256, by which it can be found from now on."""
    file, status = path.resolve(), path.stat()
    sha256 = _hash_of(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    _files[sha256] = file
    return sha256


@cache
def _hash_of(path: Path, *_version: int) -> str:
    """Once for each version of a file, since every worker of a build has the host find it again."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def add_weights_folder(folder: str | Path) -> None:
    """Let recipes find the weights in a folder, whatever their files are called.

    Args:
        folder: Such as a dataset's `weights/`, or a zoo of your own.

    Example:
        >>> generators.add_weights_folder("data/weights")
    """
    if (resolved := Path(folder).resolve()) not in _folders:
        _folders.append(resolved)


def find_weights(sha256: str) -> Path:
    known = _files.pop(sha256, None)
    for path in (known, *(path for folder in _folders for path in sorted(folder.glob("*")))):
        if path and path.is_file() and pin(path) == sha256:
            return path
    raise SpecError(
        f"no weights with SHA-256 {sha256} are known: "
        "give their folder to generators.add_weights_folder"
    )


@dataclass(frozen=True)
class Generator:
    """A trained network: its file and that file's hash, its settings, and its training record.

    Example:
        >>> generator = generators.read_zoo()[1]
        >>> generator.name, generator.settings.corruption, generator.record["psnr"] > 25
        ('001-denoise', 'white_noise', True)
    """

    path: Path
    sha256: str
    settings: GeneratorSettings
    record: dict[str, Any]
    wiring: list[list[Any]]

    @classmethod
    def read(cls, path: Path) -> "Generator":
        try:
            with safe_open(path, "numpy") as file:
                stored = json.loads(file.metadata()["generator"])
            if stored["version"] in (1, VERSION):
                settings = GeneratorSettings.from_dict(stored["settings"])
                return cls(path.resolve(), pin(path), settings, stored["record"], stored["wiring"])
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise SpecError(
                f"{path} is damaged, or not from `bapps generators train`: move it out of the zoo"
            ) from error
        raise SpecError(
            f"{path} has format version {stored['version']} and this release reads "
            f"up to {VERSION}: upgrade bapps"
        )

    @property
    def name(self) -> str:
        return self.settings.name

    @cached_property
    def network(self) -> ExactNetwork:
        tensors = load_file(self.path)
        layers = []
        try:
            for at, (stride, spread, skip) in enumerate(self.wiring):
                weight, bias, shift = (tensors[f"{at}.{part}"] for part in _TENSORS)
                layers.append(Layer(weight, bias, shift, stride, spread, skip))
            return ExactNetwork(layers, self.settings.architecture.keeps_luma)
        except (KeyError, TypeError, ValueError) as error:
            raise SpecError(f"{self.path} is damaged ({error}): move it out of the zoo") from error


def write_generator(
    path: Path, settings: GeneratorSettings, network: ExactNetwork, record: dict[str, Any]
) -> Generator:
    tensors = {
        f"{at}.{part}": getattr(layer, part)
        for at, layer in enumerate(network.layers)
        for part in _TENSORS
    }
    wiring = [(layer.stride, layer.spread, layer.skip) for layer in network.layers]
    stored = {"version": VERSION, "settings": asdict(settings), "record": record, "wiring": wiring}
    partial = path.with_suffix(".partial")
    partial.write_bytes(save(tensors, {"generator": json.dumps(stored)}))
    partial.replace(path)
    return Generator.read(path)


def read_zoo(folder: str | Path | None = None) -> tuple[Generator, ...]:
    """List a zoo's generators, as `bapps generators list` does.

    Args:
        folder: A folder from `bapps generators train`. By default the shipped zoo.

    Returns:
        The generators, ordered by name.

    Example:
        >>> len(generators.read_zoo())
        96
    """
    if folder is None:
        return _read_shipped(ZOO_FOLDER)
    paths = sorted(Path(folder).expanduser().glob(f"[!.]*{SUFFIX}"))
    if not paths:
        raise SpecError(f"{folder} holds no generators: make them with `bapps generators train`")
    return tuple(sorted(map(Generator.read, paths), key=lambda generator: generator.name))


def read_restorers() -> tuple[Generator, ...]:
    """List the shipped networks that solve `superres`, `deblur` and `color`.

    Returns:
        The networks, ordered by name.

    Example:
        >>> "superres4-invent" in [each.name for each in generators.read_restorers()]
        True
    """
    return _read_shipped(RESTORERS_FOLDER)


_read_shipped = cache(read_zoo)


def shipped_generators() -> tuple[Generator, ...]:
    return read_zoo() + read_restorers()


@cache
def find_generator(sha256: str) -> Generator:
    for generator in shipped_generators():
        if generator.sha256 == sha256:
            return generator
    return Generator.read(find_weights(sha256))
