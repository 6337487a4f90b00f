"""Restoration problems: both sides of a triplet solve the same degraded input."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

from distortions import Choice, Distortion, Recipe, SpecError, Stream, from_spec
from distortions.base import Spec
from distortions.errors import inside
from distortions.images import Pixels
from generators.corruptions import LEVELS, Corruption, enlarge
from generators.solvers.base import Deblurrer, Solver
from generators.solvers.cnn import improving_generators, listed
from generators.solvers.deblur import RichardsonLucy, UnsharpMasking, Wiener
from generators.solvers.superres import BackProjection, Interpolate

Folder = str | Path | None


class Unrestored(Solver):
    """Leaves the degraded image as it is; a shrunken one is enlarged without interpolation."""

    context = 0

    @staticmethod
    def restore(degraded: Pixels, corruption: Corruption) -> Pixels:
        return enlarge(degraded, corruption.factor, "nearest")


class Problem(Distortion):
    """Draws a corruption, and then solvers for it.

    Each solver that suits the corruption is equally likely, and each of a zoo's generators counts
    as one. `solvers` replaces the usual ones; `zoo` replaces only the shipped generators.
    """

    name: ClassVar[str]
    usual: ClassVar[Sequence[Solver]]

    def __init__(
        self,
        solvers: Any,
        zoo: Folder,
        kinds: Sequence[str],
        factors: Sequence[int],
        **options: Any,
    ) -> None:
        self.options = options
        if solvers is None:
            offered = [*self.usual, *improving_generators(zoo)]
        elif zoo is None:
            with inside("solvers"):
                offered = [_solver(at, each) for at, each in enumerate(listed(solvers))]
        else:
            raise SpecError('with `solvers`, list it there: { name = "cnn", zoo = ... }', ("zoo",))
        self._methods: dict[tuple[str, int], list[Solver]] = {
            case: [] for case in product(kinds, factors)
        }
        self.solvers: list[Solver] = []
        for at, solver in enumerate(offered):
            useful: list[Solver] = []
            for case, methods in self._methods.items():
                methods += (found := solver.methods(*case))
                useful += found
            if solvers is not None and not useful:
                raise SpecError(f"{solver.name} cannot solve this {self.name}", ("solvers", at))
            self.solvers += dict.fromkeys(useful)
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
        others = list(self._methods[corruption.kind, corruption.factor])
        first = others.pop(stream.integer(len(others)))
        return first.draw_for(corruption, stream), stream.choice(others).draw_for(
            corruption, stream
        )

    def leaves(self) -> Sequence[Distortion]:
        return self.solvers

    def spec(self) -> Spec:
        return {"name": self.name, **self.options, "solvers": [s.spec() for s in self.solvers]}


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
    """Shrinks with an antialiased bicubic kernel, by a `factor` from a list that may repeat."""

    name = "superres"
    usual = (*(Interpolate(kernel=each) for each in Interpolate.kernel.options), BackProjection())

    def __init__(
        self, factor: Any = (2, 2, 2, 3, 4), solvers: Any = None, zoo: Folder = None
    ) -> None:
        low, high = LEVELS["downsample"]
        factors = _some("factor", factor, range(int(low), int(high) + 1))
        super().__init__(solvers, zoo, ["downsample"], factors, factor=factors)

    def _corruption(self, stream: Stream) -> Corruption:
        return Corruption("downsample", stream.choice(self.options["factor"]))


class Deblur(Problem):
    """Blurs with a `kernel` that reaches `radius` pixels, a number or a range."""

    name = "deblur"
    usual = (Wiener(), RichardsonLucy(), UnsharpMasking())

    def __init__(
        self,
        kernel: Any = Deblurrer.corruption.options,
        radius: Any = (Deblurrer.level.low, Deblurrer.level.high),
        solvers: Any = None,
        zoo: Folder = None,
    ) -> None:
        kinds = _some("kernel", kernel, Deblurrer.corruption.options)
        with inside("radius"):
            radius, self._draw_radius = Deblurrer.level.given(radius)
        super().__init__(solvers, zoo, kinds, [1], kernel=kinds, radius=radius)

    def _corruption(self, stream: Stream) -> Corruption:
        kind = stream.choice(self.options["kernel"])
        return Corruption(kind, self._draw_radius(stream, None), stream.seed())


class Color(Problem):
    """Removes the colour."""

    name = "color"
    usual = (Unrestored(),)

    def __init__(self, solvers: Any = None, zoo: Folder = None) -> None:
        super().__init__(solvers, zoo, ["grey"], [1])

    def _corruption(self, stream: Stream) -> Corruption:
        return Corruption("grey")
