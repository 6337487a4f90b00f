"""The `codecs` preset: which codec looks better for the same number of bits?"""

from collections.abc import Sequence
from typing import Any

from distortions.base import Distortion, Spec
from distortions.errors import SpecError, inside
from distortions.operators.bit_rate import BITS_PER_PIXEL, AvifAtRate, JxlAtRate, WebpAtRate
from distortions.parameters import SEVERITY, Choice, Graded
from distortions.recipe import Recipe, Step
from distortions.stream import Stream

_OPERATORS = {"avif": AvifAtRate, "webp": WebpAtRate, "jxl": JxlAtRate}
_BPP = Graded(2.0, 0.8, 0.42, 0.24, 0.12, limits=BITS_PER_PIXEL)


class Codecs(Distortion):
    """One of `codecs`, at the `bpp` bits a pixel that severity sets.

    The two sides of a triplet get the same rate and different codecs.
    """

    name = "codecs"

    def __init__(
        self, severity: Any = None, codecs: Sequence[str] = ("avif", "webp"), bpp: Any = None
    ) -> None:
        with inside("codecs"):
            names = codecs if isinstance(codecs, list | tuple) and codecs else [codecs]
            self.codecs = sorted({Choice(*_OPERATORS).check(name) for name in names})
            self._operators = [_OPERATORS[name]() for name in self.codecs]
        if severity is not None and bpp is not None:
            raise SpecError("has no effect, since bpp is given: leave it out", ("severity",))
        self._key = "severity" if bpp is None else "bpp"
        with inside(self._key):
            if bpp is None:
                self._setting, self._draw = SEVERITY.given((0, 1) if severity is None else severity)
            else:
                self._setting, self._draw = _BPP.given(bpp)

    def spec(self) -> Spec:
        return {"name": self.name, "codecs": self.codecs, self._key: self._setting}

    def leaves(self) -> Sequence[Distortion]:
        return self._operators

    def draw(self, stream: Stream) -> Recipe:
        return self.draw_pair(stream)[0]

    def draw_pair(self, stream: Stream) -> tuple[Recipe, Recipe]:
        drawn = self._draw(stream, None)
        severity, bpp = (None, drawn) if self._key == "bpp" else (drawn, _BPP.draw(stream, drawn))
        others = [Recipe((Step(each.name, severity, (("bpp", bpp),)),)) for each in self._operators]
        first = others.pop(stream.integer(len(others)))
        return first, stream.choice(others or [first])
