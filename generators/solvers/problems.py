"""Restoration problems and their presets: both sides of a triplet solve the same degraded input."""

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

from distortions import (
    Choice,
    Distortion,
    OneOf,
    Recipe,
    SpecError,
    Stream,
    Uniform,
    from_spec,
    register_preset,
)
from distortions.base import Spec
from distortions.errors import inside
from distortions.images import Pixels
from distortions.parameters import listed
from generators.corruptions import LEVELS, Corruption, enlarge
from generators.solvers.base import Deblurrer, Solver
from generators.solvers.cnn import Cnn, cnn_jnd, improving_generators
from generators.solvers.color import HintBlending, HintDiffusion
from generators.solvers.deblur import RichardsonLucy, UnsharpMasking, Wiener, WrongKernelWiener
from generators.solvers.superres import BackProjection, Interpolate


class Unrestored(Solver):
    """Leaves the degraded image as it is; a shrunken one is enlarged without interpolation."""

    context = 0

    @staticmethod
    def restore(degraded: Pixels, corruption: Corruption) -> Pixels:
        return enlarge(degraded, corruption.factor, "nearest")


# The solvers that each problem draws from, unless it is given others. A weight counts against those
# of the other solvers that suit the same input. With the presets at the end of this file, they give
# the strengths of real BAPPS on the Kodak and CLIC photos: see `python -m benchmarks.strength`.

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


ZooFolder = str | Path | None
Weighted = tuple[Solver, float]

_WEIGHT = Uniform(0.001, 1000.0)


class Problem(Distortion):
    """Draws a corruption, and then two different solvers of those that suit it.

    `offered` holds solvers with their weights; each of a zoo's generators counts as one solver. If
    they `are_own`, the user's choice, one that suits no corruption is refused and not passed over.
    """

    name: ClassVar[str]

    def __init__(
        self,
        offered: Sequence[Weighted],
        *,
        are_own: bool,
        kinds: Sequence[str],
        factors: Sequence[int] = (1,),
        options: dict[str, Any],
    ) -> None:
        self.options = options
        self._methods: dict[tuple[str, int], list[Weighted]] = {
            case: [] for case in product(kinds, factors)
        }
        self.solvers: list[Solver] = []
        self.weights: list[float] = []
        for at, (solver, weight) in enumerate(offered):
            useful: dict[Solver, float] = {}
            for case, methods in self._methods.items():
                found = dict.fromkeys(solver.methods(*case), weight)
                methods += found.items()
                useful |= found
            if are_own and not useful:
                raise SpecError(f"{solver.name} cannot solve this {self.name}", ("solvers", at))
            self.solvers += useful
            self.weights += useful.values()
        self._is_weighted = set(self.weights) != {1}
        for (kind, factor), methods in self._methods.items():
            if len(methods) < 2:
                task = f"×{factor}" if factor > 1 else kind
                raise SpecError(f"a triplet needs two solvers, and {task} has {len(methods)}")

    def _corruption(self, stream: Stream) -> Corruption:
        raise NotImplementedError

    def draw(self, stream: Stream) -> Recipe:
        return self.draw_pair(stream)[0]

    def draw_pair(self, stream: Stream) -> tuple[Recipe, Recipe]:
        corruption = self._corruption(stream)
        left = list(self._methods[corruption.kind, corruption.factor])

        def side() -> Recipe:
            weights = [weight for _, weight in left] if self._is_weighted else None
            solver, _ = left.pop(stream.choice(range(len(left)), weights))
            return solver.draw_for(corruption, stream)

        return side(), side()

    def leaves(self) -> Sequence[Distortion]:
        return self.solvers

    def spec(self) -> Spec:
        spec = {"name": self.name, **self.options, "solvers": [s.spec() for s in self.solvers]}
        return spec | {"weights": self.weights} if self._is_weighted else spec


def _offered(table: SolverTable, solvers: Any, weights: Any, zoo: ZooFolder) -> list[Weighted]:
    """The user's solvers; or else the usual ones, with a zoo in place of their networks."""
    if solvers is None:
        if weights is not None:
            raise SpecError("goes with `solvers`, one number for each", ("weights",))
        offered = [(_solver(at, spec), float(weight)) for at, (weight, spec) in enumerate(table)]
        if zoo is None:
            return offered
        classical = [each for each in offered if not isinstance(each[0], Cnn)]
        return classical + [(network, 1.0) for network in improving_generators(zoo)]
    if zoo is not None:
        raise SpecError('with `solvers`, list it there: { name = "cnn", zoo = ... }', ("zoo",))
    with inside("solvers"):
        own = [_solver(at, each) for at, each in enumerate(listed(solvers))]
    with inside("weights"):
        chances = [1.0] * len(own) if weights is None else list(map(_WEIGHT.check, listed(weights)))
        if len(chances) != len(own):
            raise SpecError(f"must be {len(own)} numbers, one for each solver")
    return list(zip(own, chances, strict=True))


def _solver(position: int, given: Any) -> Solver:
    with inside(position):
        solver = given if isinstance(given, Distortion) else from_spec(given)
        if not isinstance(solver, Solver):
            raise SpecError(f"{given!r} is not a solver: subclass one of generators.Solver's kinds")
        return solver


def _some(key: str, given: Any, valid: Sequence[Any]) -> list[Any]:
    with inside(key):
        return [Choice(*valid).check(each) for each in listed(given)]


class Superres(Problem):
    """Super-resolution: shrinks with an antialiased bicubic kernel, and enlarges in two ways.

    Args:
        factor: From 2 to 8, or a list to draw from, which may repeat.
        solvers: Names, tables or `Solver` objects, in place of the usual solvers.
        zoo: A zoo's folder, in place of the usual networks.
        weights: How likely each of `solvers` is.

    Example:
        >>> problem = generators.Superres(factor=4, solvers=["interpolate", "back_projection"])
        >>> sorted(side.steps[0].op for side in problem.draw_pair(distortions.Stream(0)))
        ['back_projection', 'interpolate']
    """

    name = "superres"

    def __init__(
        self,
        factor: Any = (2, 2, 2, 3, 4),
        solvers: Any = None,
        zoo: ZooFolder = None,
        weights: Any = None,
    ) -> None:
        low, high = LEVELS["downsample"]
        factors = _some("factor", factor, range(int(low), int(high) + 1))
        super().__init__(
            _offered(SUPERRES, solvers, weights, zoo),
            are_own=solvers is not None,
            kinds=["downsample"],
            factors=factors,
            options={"factor": factors},
        )

    def _corruption(self, stream: Stream) -> Corruption:
        return Corruption("downsample", stream.choice(self.options["factor"]))


class Deblur(Problem):
    """Deblurring: blurs, adds slight noise, and restores in two ways.

    Args:
        kernel: "shake", "defocus", or a list to draw from.
        radius: How far the blur reaches, from 0.5 to 12 pixels: a number or a range.
        solvers: Names, tables or `Solver` objects, in place of the usual solvers.
        zoo: A zoo's folder, in place of the usual networks.
        weights: How likely each of `solvers` is.

    Example:
        >>> recipe = generators.Deblur(kernel="shake", radius=8).sample(seed=0)
        >>> recipe.steps[0].parameters["level"]
        8.0
    """

    name = "deblur"

    def __init__(
        self,
        kernel: Any = Deblurrer.corruption.options,
        radius: Any = (Deblurrer.level.low, Deblurrer.level.high),
        solvers: Any = None,
        zoo: ZooFolder = None,
        weights: Any = None,
    ) -> None:
        kinds = _some("kernel", kernel, Deblurrer.corruption.options)
        with inside("radius"):
            radius, self._draw_radius = Deblurrer.level.given(radius)
        is_short = max(listed(radius)) <= LONGEST_SHORT_BLUR
        super().__init__(
            _offered(SHORT_BLUR if is_short else LONG_BLUR, solvers, weights, zoo),
            are_own=solvers is not None,
            kinds=kinds,
            options={"kernel": kinds, "radius": radius},
        )

    def _corruption(self, stream: Stream) -> Corruption:
        kind = stream.choice(self.options["kernel"])
        return Corruption(kind, self._draw_radius(stream, None), stream.seed())


class Color(Problem):
    """Colourisation: removes the colour, and restores it in two ways.

    Args:
        solvers: Names, tables or `Solver` objects, in place of the usual solvers.
        zoo: A zoo's folder, in place of the usual networks.
        weights: How likely each of `solvers` is.
        hints: Leave dots of roughly the right colour, so many pixels apart: a whole number from 8
            to 128, or a range. By default the image is all grey.

    Example:
        >>> generators.Color(hints=32).sample(seed=0).steps[0].parameters["corruption"]
        'hints'
    """

    name = "color"

    def __init__(
        self, solvers: Any = None, zoo: ZooFolder = None, weights: Any = None, hints: Any = None
    ) -> None:
        options = {}
        if hints is not None:
            with inside("hints"):
                options["hints"], self._draw_spacing = HintBlending.level.given(hints)
        super().__init__(
            _offered(COLOR, solvers, weights, zoo),
            are_own=solvers is not None,
            kinds=["grey" if hints is None else "hints"],
            options=options,
        )

    def _corruption(self, stream: Stream) -> Corruption:
        if "hints" not in self.options:
            return Corruption("grey")
        return Corruption("hints", self._draw_spacing(stream, None), stream.seed())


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
