"""The algorithm subsets by name: mixtures of problems with the strengths of real BAPPS.

`python -m benchmarks.strength` measures them.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from distortions import Distortion, OneOf, register_preset
from generators.solvers.cnn import cnn_jnd
from generators.solvers.problems import Color, Deblur, Problem, Superres


def superres() -> Distortion:
    return Superres(factor=[2] * 11 + [3] * 2 + [4] * 7 + [6] * 5 + [8])


def deblur() -> Distortion:
    """Mostly slight blur, as in most frames of a hand-held video, and at times a long shake."""
    problems = [Deblur("defocus", (1, 2.5)), Deblur("shake", (1, 2.5)), Deblur("shake", (3, 10))]
    return OneOf(problems, weights=[6, 65, 29], shared=True)


def color() -> Distortion:
    """Mostly from hints: from grey alone, networks this small are weaker than the real ones."""
    return OneOf([Color(hints=(16, 40)), Color()], weights=[4, 1], shared=True)


def _register(problem: type[Problem], mixture: Callable[[], Distortion]) -> None:
    """The name alone gives the mixture. With any option, it gives that one problem."""

    @wraps(problem, updated=())  # so that options are checked against the problem's own
    def preset(**options: Any) -> Distortion:
        return problem(**options) if options else mixture()

    register_preset(problem.name, preset)


register_preset("cnn_jnd", cnn_jnd)
_register(Superres, superres)
_register(Deblur, deblur)
_register(Color, color)
