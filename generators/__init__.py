"""Distortions made by networks and by restoration algorithms.

Importing the package registers `cnn`, `cnn_jnd`, `superres`, `deblur`, `color`, `spandrel` and the
classical solvers with `distortions`. Only training and `spandrel` import torch.

    recipe = (distortions.get("cnn", task="superres") >> distortions.get("jpeg")).sample(seed=7)
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distortions import Distortion, register_preset
from generators import interpolation
from generators.corruptions import Corruption
from generators.networks.weights import Generator, add_weights_folder, find_weights, read_zoo
from generators.solvers.base import Colorizer, Deblurrer, Solver, SuperResolver
from generators.solvers.cnn import Cnn, cnn_jnd, listed
from generators.solvers.problems import Color, Deblur, Superres
from generators.solvers.spandrel import Spandrel

__all__ = [
    "Cnn",
    "Color",
    "Colorizer",
    "Corruption",
    "Deblur",
    "Deblurrer",
    "Generator",
    "Solver",
    "Spandrel",
    "SuperResolver",
    "Superres",
    "add_weights_folder",
    "custom_weights",
    "interpolation",
    "read_zoo",
]

register_preset("cnn_jnd", cnn_jnd)
for _problem in (Superres, Deblur, Color):
    register_preset(_problem.name, _problem)


def custom_weights(distortion: Distortion) -> list[Path]:
    """The weights files that a distortion needs, other than those that are shipped."""
    shipped = {generator.sha256 for generator in read_zoo()}
    return [find_weights(each) for each in sorted(set(_hashes(distortion.spec())) - shipped)]


def _hashes(spec: Any) -> Iterator[str]:
    if isinstance(spec, dict) and spec.get("name") in (Cnn.name, Spandrel.name):
        yield from listed(spec["sha256"])
    elif isinstance(spec, dict | list):
        for part in spec.values() if isinstance(spec, dict) else spec:
            yield from _hashes(part)
