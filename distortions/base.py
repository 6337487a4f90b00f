"""Distortions hold ranges and draw recipes from them; these are the ways to combine them."""

import random
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from distortions.errors import SpecError, inside
from distortions.images import USE_TRANSFORM, Pixels, is_tensor
from distortions.parameters import Uniform
from distortions.recipe import Recipe, Step
from distortions.stream import Stream

Key = int | str | tuple[int | str, ...]
Spec = str | dict[str, Any]


class NotAnAlbumentation:
    """Says how to use a distortion in albumentations, whose `Compose` reads `available_keys`."""

    @property
    def available_keys(self) -> NoReturn:
        raise _WrongPipeline(
            "in albumentations, use distortions.albumentations.Distort(distortion)"
        )


class _WrongPipeline(SpecError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` and `inspect` pass over the property."""


def seed_from_torch() -> int:
    return int(sys.modules["torch"].randint(2**62, (), device="cpu"))


class Distortion(NotAnAlbumentation):
    """Ranges, from which recipes are drawn. `get` makes one, and `a >> b` chains two.

    A subclass defines `draw` and `spec`.

    Example:
        >>> chain = distortions.get("gaussian_blur", 0.4) >> distortions.get("jpeg", quality=30)
        >>> print(chain.sample(seed=7))
        gaussian_blur 0.40 > jpeg(quality=30)
        >>> chain(np.zeros((8, 8, 3), np.uint8)).shape  # Draws a new recipe, and applies it.
        (8, 8, 3)
    """

    def draw(self, stream: Stream) -> Recipe:
        raise NotImplementedError

    def draw_pair(self, stream: Stream) -> tuple[Recipe, Recipe]:
        """The two sides of a triplet."""
        return self.draw(stream), self.draw(stream)

    def spec(self) -> Spec:
        """Plain values, with presets expanded, from which `from_spec` makes an equal distortion."""
        raise NotImplementedError

    def leaves(self) -> Sequence["Distortion"]:
        """The operators that this combines, however deeply; for an operator, itself."""
        return [self]

    def weight_files(self) -> Sequence[Path]:
        """The files of this one operator that a dataset must keep, to be regenerated."""
        return []

    @property
    def tile_side(self) -> int:
        """The largest `Recipe.tile` that this can draw: 0 unless it sees the whole image."""
        return max((leaf.sample(0).tile for leaf in self.leaves()), default=0)

    def sample(self, seed: Key | None = None) -> Recipe:
        """Draw a recipe. Without a seed, one comes from `random`, which torch seeds per worker."""
        if seed is None:
            seed = random.getrandbits(64)
        return self.draw(Stream(*seed) if isinstance(seed, tuple) else Stream(seed))

    def __call__(self, image: Any, *others: Any, seed: Key | None = None) -> Any:
        """Distort an array, a Pillow image or a tensor with a newly drawn recipe.

        Without a seed, a tensor's comes from torch's generator, and any other's from `random`.
        """
        if others:
            raise SpecError(
                f"a distortion takes one image, and a seed only as `seed=`; {USE_TRANSFORM}"
            )
        if seed is None and not isinstance(image, Pixels) and is_tensor(image):
            seed = seed_from_torch()
        return self.sample(seed)(image)

    def __rshift__(self, other: "Distortion") -> "Chain":
        return Chain([self, other])

    def __repr__(self) -> str:
        return f"from_spec({self.spec()!r})"


def _members(members: Iterable[Distortion]) -> tuple[Distortion, ...]:
    found = tuple(members)
    for member in found:
        if not isinstance(member, Distortion):
            raise SpecError(f"{member!r} is not a distortion: make one with `get`")
    return found


class Chain(Distortion):
    """Applies every member, in order.

    Args:
        members: Distortions. With none, the chain changes nothing.

    Example:
        >>> print(distortions.Chain(distortions.get(name, 1) for name in ("hue", "fog")).sample())
        hue 1.00 > fog 1.00
    """

    members: tuple[Distortion, ...]

    def __init__(self, members: Iterable[Distortion]) -> None:
        nested = (m.members if isinstance(m, Chain) else (m,) for m in _members(members))
        self.members = tuple(member for group in nested for member in group)

    def draw(self, stream: Stream) -> Recipe:
        return _in_order(self.members, stream)

    def draw_pair(self, stream: Stream) -> tuple[Recipe, Recipe]:
        first = second = Recipe()
        for member in self.members:
            one, other = member.draw_pair(stream)
            first, second = first >> one, second >> other
        return first, second

    def leaves(self) -> Sequence[Distortion]:
        return [leaf for member in self.members for leaf in member.leaves()]

    def spec(self) -> Spec:
        return {"chain": [member.spec() for member in self.members]}


def _in_order(members: Iterable[Distortion], stream: Stream) -> Recipe:
    steps: tuple[Step, ...] = ()
    for member in members:
        steps += member.draw(stream).steps
    return Recipe(steps)


class _Weighted(Distortion):
    def __init__(self, members: Iterable[Distortion], weights: Sequence[float] | None) -> None:
        self.members = _members(members)
        if not self.members:
            raise SpecError("there must be at least one distortion to choose from")
        self.weights = None
        if weights is not None:
            with inside("weights"):
                if not isinstance(weights, list | tuple) or len(weights) != len(self.members):
                    raise SpecError(f"must be {len(self.members)} numbers, one per distortion")
                self.weights = [Uniform(0.0, 1e12).check(weight) for weight in weights]
                if not any(self.weights):
                    raise SpecError("at least one must be above 0")

    def leaves(self) -> Sequence[Distortion]:
        return [leaf for member in self.members for leaf in member.leaves()]

    def _table(self, key: str, **options: Any) -> dict[str, Any]:
        options["weights"] = self.weights
        members = [member.spec() for member in self.members]
        return {key: members} | {name: value for name, value in options.items() if value}


def checked_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise SpecError(f"must be true or false, not {value!r}", (name,))
    return value


class OneOf(_Weighted):
    """Applies one member, chosen at random.

    Args:
        members: Distortions.
        weights: Their relative chances. By default equal.
        shared: Whether both sides of a triplet come from the same member.

    Example:
        >>> members = [distortions.get("hue", 1), distortions.get("fog", 1)]
        >>> print(distortions.OneOf(members, weights=[0, 1]).sample())
        fog 1.00
    """

    def __init__(
        self,
        members: Iterable[Distortion],
        weights: Sequence[float] | None = None,
        shared: bool = False,
    ) -> None:
        super().__init__(members, weights)
        self.shared = checked_flag("shared", shared)

    def draw(self, stream: Stream) -> Recipe:
        return stream.choice(self.members, self.weights).draw(stream)

    def draw_pair(self, stream: Stream) -> tuple[Recipe, Recipe]:
        if self.shared:
            return stream.choice(self.members, self.weights).draw_pair(stream)
        return super().draw_pair(stream)

    def spec(self) -> Spec:
        return self._table("one_of", shared=self.shared)


class SingleOrPair(Distortion):
    """Draws a single recipe from its first member, and both sides of a triplet from its second."""

    def __init__(self, members: Iterable[Distortion]) -> None:
        self.members = _members(members)
        if len(self.members) != 2:
            raise SpecError("needs two distortions: for a single image, and for a triplet")

    def draw(self, stream: Stream) -> Recipe:
        return self.members[0].draw(stream)

    def draw_pair(self, stream: Stream) -> tuple[Recipe, Recipe]:
        return self.members[1].draw_pair(stream)

    def leaves(self) -> Sequence[Distortion]:
        return [leaf for member in self.members for leaf in member.leaves()]

    def spec(self) -> Spec:
        return {"single_or_pair": [member.spec() for member in self.members]}


class SomeOf(_Weighted):
    """Applies several different members, chosen at random.

    Args:
        members: Distortions.
        count: How many: a number, or a (low, high) range.
        weights: Their relative chances. By default equal.
        shuffle: Whether to apply them in random order, and not as listed.

    Example:
        >>> members = [distortions.get(name) for name in ("hue", "fog", "jpeg")]
        >>> len(distortions.SomeOf(members, count=2).sample().steps)
        2
    """

    def __init__(
        self,
        members: Iterable[Distortion],
        count: int | Sequence[int] = 2,
        weights: Sequence[float] | None = None,
        shuffle: bool = False,
    ) -> None:
        super().__init__(members, weights)
        self.shuffle = checked_flag("shuffle", shuffle)
        self._chances = self.weights or [1.0] * len(self.members)
        with inside("count"):
            self.count, self._draw_count = Uniform(0, sum(map(bool, self._chances))).given(count)

    def draw(self, stream: Stream) -> Recipe:
        chances, chosen = self._chances.copy(), []
        for _ in range(self._draw_count(stream, None)):
            chosen.append(stream.choice(range(len(chances)), chances))
            chances[chosen[-1]] = 0.0
        order = chosen if self.shuffle else sorted(chosen)
        return _in_order([self.members[position] for position in order], stream)

    def spec(self) -> Spec:
        return self._table("some_of", shuffle=self.shuffle) | {"count": self.count}
