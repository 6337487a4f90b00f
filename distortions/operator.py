"""The base of every operator."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from distortions.base import Distortion, Spec
from distortions.definition import Definition
from distortions.errors import SpecError, inside
from distortions.parameters import SEVERITY, Draw, Graded, Parameter
from distortions.recipe import Recipe, Step
from distortions.registry import OPERATORS, newest, register
from distortions.stream import Stream


class Aliases(NamedTuple):
    """What other collections call the same kind of damage."""

    paper: str = ""
    kadid: str = ""
    tid: str = ""
    imagenet_c: str = ""


class Operator(Definition, Distortion):
    """One kind of damage. A subclass declares its parameters, and a static `apply` that takes them.

    The class is registered under `name`, by default its own name in snake case, unless that starts
    with an underscore or the class sets `abstract = True`. `apply` must be pure and must not write
    to `image`. An operator that reads neighbouring pixels says how far in `margin`. One that gains
    from batches returns a key from `batch_key`, and `apply_batch` is then given the steps that
    share it, whatever their images' sizes.

    Stored recipes rely on an operator's bytes, so never change them. Correct it in a subclass,
    `class DimLess(Dim, version=2)`: "dim" then draws the new one, and old recipes keep the old.

    Args:
        severity: A number or a (low, high) range, from 0 (barely visible) to 1 (gross).
        settings: Values or ranges of its parameters, which override the severity.

    Returns:
        A `Distortion` that draws recipes of one step.

    Example:
        >>> class Dim(distortions.Operator):
        ...     levels = distortions.Graded(2, 120)
        ...
        ...     @staticmethod
        ...     def apply(image, levels):
        ...         return np.maximum(image, levels) - levels
        >>> distortions.get("dim", severity=1)(np.full((1, 1, 3), 200, np.uint8)).tolist()
        [[[80, 80, 80]]]
    """

    aliases: ClassVar[Aliases] = Aliases()

    def __init_subclass__(cls, version: int = 1) -> None:
        body = dict(vars(cls))
        own = {key: value for key, value in body.items() if isinstance(value, Parameter)}
        for key in own:
            if key in ("name", "op", "severity", "apply") or hasattr(Operator, key):
                raise SpecError(f"{cls.__name__} cannot call a parameter {key!r}: rename it")
        cls.parameters = cls.parameters | own
        if version != 1:
            cls.name = _corrected_name(cls, version)
            cls.__doc__ = cls.__doc__ or OPERATORS[cls.name.partition("@")[0]].__doc__
        elif "name" not in body:
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        is_base = cls.__name__.startswith("_") or body.get("abstract")
        # A worker unpickles a class as an empty one, whose `name` and methods are set afterwards.
        is_unpickled = cls.name in OPERATORS and all(key.startswith("__") for key in body)
        if hasattr(cls, "apply") and not is_base and not is_unpickled:
            register(cls)

    def __init__(self, severity: float | Sequence[float] | None = None, **settings: Any) -> None:
        self._settings: dict[str, Any] = {}
        self._draws: dict[str, Draw] = {
            key: parameter.draw for key, parameter in self.parameters.items()
        }
        self._draw_severity: Draw | None = None
        graded = {key for key, kind in self.parameters.items() if isinstance(kind, Graded)}
        if severity is not None and graded <= settings.keys():
            cause = f"{', '.join(sorted(graded))} is given" if graded else f"{self.name} has none"
            raise SpecError(f"has no effect, since {cause}: leave it out", ("severity",))
        if graded and graded.isdisjoint(settings):
            self._draw_severity = SEVERITY.draw
        if severity is not None:
            with inside("severity"):
                self._settings["severity"], self._draw_severity = SEVERITY.given(severity)
        for key in sorted(settings):
            with inside(key):
                self._settings[key], self._draws[key] = self._parameter(key).given(settings[key])

    def draw(self, stream: Stream) -> Recipe:
        severity = self._draw_severity(stream, None) if self._draw_severity else None
        # Where the user set some graded parameters and no severity, the others stay in the middle.
        level = 0.5 if severity is None else severity
        values = tuple([(key, draw(stream, level)) for key, draw in self._draws.items()])
        return Recipe((Step(self.name, severity, values),))

    def spec(self) -> Spec:
        # Once there is a later version, the plain name would mean that one.
        name = self.name if newest(self.name) == self.name else f"{self.name}@1"
        return {"name": name, **self._settings} if self._settings else name


def _corrected_name(cls: type[Operator], version: int) -> str:
    plain = getattr(cls, "name", "").partition("@")[0]
    before = plain if version == 2 else f"{plain}@{version - 1}"
    if before not in OPERATORS:
        raise SpecError(
            f"{cls.__name__} is version {version}, so it must subclass version {version - 1}"
        )
    return f"{plain}@{version}"
