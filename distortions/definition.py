"""The half of an operator that a recipe needs: what it does with values that are already drawn."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

from distortions.errors import SpecError, inside, not_among
from distortions.images import Pixels
from distortions.parameters import Parameter


class Definition:
    """Subclass `Operator`, which adds the drawing of values to this."""

    # As recipes store it: "fog" for an operator's first version, "fog@2" for its second.
    name: ClassVar[str]
    parameters: ClassVar[dict[str, Parameter]] = {}

    # Each of these is called with the drawn parameters as keywords.
    apply: ClassVar[Callable[..., Pixels]]
    margin: ClassVar[Callable[..., int]] = staticmethod(lambda **_: 0)
    batch_key: ClassVar[Callable[..., Hashable]] = staticmethod(lambda **_: None)
    # For an operator that sees the whole image: the side of the square that a build gives it.
    tile_needed: ClassVar[Callable[..., int]] = staticmethod(lambda **_: 0)

    # For a codec: the entries of `codec_versions` whose versions decide its bytes.
    libraries: ClassVar[tuple[str, ...]] = ()
    # For one that computes in floating point: the mean difference, in levels, between two machines.
    float_tolerance: ClassVar[float] = 0.0
    # For one that changes the image's size. Its `scale` parameter is relative to the image that
    # the recipe began with, whose height and width `apply` is given as `full_size`.
    resizes: ClassVar[bool] = False

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").strip().partition("\n")[0]

    @classmethod
    def _parameter(cls, key: str) -> Parameter:
        if key not in cls.parameters:
            raise not_among(f"{cls.name} parameter", key, ["severity", *cls.parameters])
        return cls.parameters[key]

    @classmethod
    def checked_values(cls, stored: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
        """The values of a stored step, held to the same limits as a user's."""
        values = {}
        for key, value in stored.items():
            with inside(key):
                values[key] = cls._parameter(key).check(value)
        if missing := sorted(cls.parameters.keys() - values.keys()):
            raise SpecError(f"{cls.name} lacks {', '.join(missing)}")
        return tuple((key, values[key]) for key in cls.parameters)

    @classmethod
    def apply_batch(
        cls,
        images: Sequence[Pixels],
        parameters: Sequence[Mapping[str, Any]],
        borders: Sequence[int],
    ) -> Sequence[Pixels]:
        """Results of their images' sizes. The outer `borders` pixels of each are never read."""
        return [cls.apply(image, **each) for image, each in zip(images, parameters, strict=True)]
