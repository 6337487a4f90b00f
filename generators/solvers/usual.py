"""The solvers that each problem draws from, unless it is given others.

A weight counts against those of the other solvers that suit the same input. With the mixtures in
`generators.presets`, the weights give the strengths of real BAPPS on the Kodak and CLIC photos.
"""

from collections.abc import Sequence

from distortions.base import Spec
from generators.solvers.base import Solver
from generators.solvers.color import HintBlending, HintDiffusion
from generators.solvers.deblur import RichardsonLucy, UnsharpMasking, Wiener, WrongKernelWiener
from generators.solvers.superres import BackProjection, Interpolate
from generators.solvers.unrestored import Unrestored

SolverTable = Sequence[tuple[float, Solver | Spec]]
"""Weights, each with its solver."""


def _networks(weights: dict[str, float]) -> SolverTable:
    """As specs, so that importing this module reads no file."""
    return [(weight, {"name": "cnn", "generator": name}) for name, weight in weights.items()]


SUPERRES: SolverTable = (
    (4, Interpolate(kernel="nearest", level=(2, 3))),
    (1, Interpolate(kernel="linear")),
    (2, Interpolate(kernel="cubic")),
    (1, Interpolate(kernel="lanczos")),
    (2, BackProjection()),
    *_networks({"superres2-pixel": 12, "superres2-invent": 55, "028-superres": 22}),
    *_networks({"superres3-pixel": 30, "superres3-sharp": 5, "superres3-invent": 6}),
    *_networks({"superres4-pixel": 30, "superres4-sharp": 40, "superres4-invent": 14}),
    *_networks({"superres6-pixel": 50, "superres6-invent": 45}),
    *_networks({"superres8-pixel": 40, "superres8-invent": 40}),
)

_NEARLY_RIGHT = WrongKernelWiener(stretch=(0.85, 1.2), degrees=(-10, 10), balance=(0.0003, 0.003))

LONGEST_SHORT_BLUR = 3
"""A radius in pixels. Past it, the context that Richardson-Lucy needs exceeds the usual margin."""
SHORT_BLUR: SolverTable = (
    (10, Wiener(corruption="shake")),
    (40, Wiener(corruption="defocus", balance=(0.0001, 0.0008))),
    (8, _NEARLY_RIGHT),
    (6, WrongKernelWiener()),
    (6, RichardsonLucy()),
    (30, UnsharpMasking()),
    *_networks({"short-shake-pixel": 4, "short-shake-invent": 36, "002-deblur": 30}),
)
LONG_BLUR: SolverTable = (
    (22, _NEARLY_RIGHT),
    (18, WrongKernelWiener()),
    *_networks({"long-shake-pixel": 30, "long-shake-invent": 30}),
)

COLOR: SolverTable = (
    (4, HintBlending()),
    (5, HintDiffusion()),
    (1, Unrestored(corruption="grey")),
    *_networks({"grey-pixel": 4, "grey-sharp": 10, "grey-invent": 5}),
)
