"""Distortions made by networks and by restoration algorithms.

Importing the package registers `cnn`, `cnn_jnd`, `superres`, `deblur`, `color`, `module`, `vae`,
`spandrel` and the classical solvers with `distortions`. torch is imported only to train, or to run
one of the three that wrap a torch module.

>>> recipe = (distortions.get("cnn", task="superres") >> distortions.get("jpeg")).sample(seed=7)
"""

from pathlib import Path

from distortions import Distortion
from generators import interpolation
from generators.corruptions import Corruption
from generators.modules.known import add_network_makers
from generators.modules.solver import from_module
from generators.modules.spandrel import Spandrel
from generators.modules.vae import Vae
from generators.networks.weights import Generator, add_weights_folder, read_restorers, read_zoo
from generators.solvers.base import Colorizer, Deblurrer, Solver, SuperResolver
from generators.solvers.cnn import Cnn
from generators.solvers.problems import Color, Deblur, Superres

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
    "Vae",
    "add_network_makers",
    "add_weights_folder",
    "custom_weights",
    "from_module",
    "interpolation",
    "read_restorers",
    "read_zoo",
]


def custom_weights(distortion: Distortion) -> list[Path]:
    """List the weights files that a distortion needs, other than those that are shipped.

    Args:
        distortion: Any distortion, however deeply it combines others.

    Returns:
        The files, in order. A dataset keeps a copy of each.

    Example:
        >>> generators.custom_weights(distortions.get("superres"))
        []
    """
    return sorted({file for leaf in distortion.leaves() for file in leaf.weight_files()})
