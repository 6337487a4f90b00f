"""Drawing a subset's rows, and drawing again those that are not worth judging.

A row depends on the seed, its subset, its number and its pool of sources, never on other rows.
"""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from bapps._support.errors import BappsError
from bapps.building.boxes import Boxes, Place, UniformBoxes
from bapps.building.rows import Renderer, Row, Side, provenance_of
from bapps.building.sources.decoding import Picture
from bapps.building.tiles import Tile, tile_side
from bapps.store.record import Design, Source
from bapps.store.subsets import kind_of
from distortions import Distortion, Recipe, Stream

_LEAST_DIFFERENCE = 1.0
"""Two sides whose mean absolute difference is fewer levels than this look the same."""

_CHOOSY_ATTEMPTS = 8
"""After this many draws, sides need only be unequal: a distortion may be faint on purpose."""
_MOST_ATTEMPTS = 256
"""How often a row is drawn on one photo, before the next photo is tried."""
# Uniform subsets draw as the first release did, so that its datasets regenerate.
_ATTEMPTS_PER_UNIFORM_BOX = 8
_MOST_FLAT_BOXES = 16
# A tile can take a model seconds, so a row tries other boxes in it before it gets another.
_ATTEMPTS_PER_TILE = 16
_CHOOSY_TILES = 3
"""How many tiles are drawn in search of one whose two sides do not look alike."""
_UNCHANGED = Recipe()


class RowMaker:
    """Makes batches of rows for one subset."""

    def __init__(
        self, seed: int, subset: str, design: Design, distortion: Distortion | None
    ) -> None:
        self.seed, self.subset, self.design, self.distortion = seed, subset, design, distortion
        self.is_triplet = kind_of(subset).has_reference
        self.has_tiles = distortion is not None and distortion.tile_side > 0

    def make(
        self, numbers: Sequence[int], offers: Iterable[tuple[Picture, Boxes]]
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        """The rows' patches by column, and their provenance.

        Rows are cut from the first offer. One that keeps failing there moves on to the next.
        """
        patches, provenance = np.empty(0), [""] * len(numbers)
        pending, tried = list(range(len(numbers))), []
        for picture, boxes in offers:
            tried.append(picture.source.name)
            renderer = Renderer(picture, self.design)
            draws = _Draws(self, picture, boxes, renderer)
            for attempt in range(_MOST_ATTEMPTS):
                rows = [draws.row(numbers[at], attempt) for at in pending]
                drawn = renderer.patches(rows)
                if len(pending) == len(numbers):
                    patches = drawn
                else:
                    patches[:, pending] = drawn
                failed = []
                for at, row, *triplet in zip(pending, rows, *drawn, strict=True):
                    if self._is_worth_judging(triplet, attempt):
                        provenance[at] = provenance_of(row, picture, self.design)
                    else:
                        failed.append(at)
                if not (pending := failed):
                    return dict(zip(("ref", "p0", "p1"), patches, strict=True)), provenance
        raise BappsError(
            f"{self.subset}: {_MOST_ATTEMPTS} draws on {', '.join(dict.fromkeys(tried))} all left "
            "two patches of a row equal. Give the subset a distortion that varies and changes "
            "pixels, and photos that it can change (not flat; in colour, for a colour distortion)"
        )

    def look_alike(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether nobody could choose between two sides. A JND pair is allowed to look alike."""
        if not self.is_triplet or self.design.patches == "uniform":
            return False
        return cv2.norm(first, second, cv2.NORM_L1) < _LEAST_DIFFERENCE * first.size

    def draw_sides(self, stream: Stream, source: Source) -> Sequence[Side]:
        sides: Sequence[Side]
        if self.distortion is None:
            methods = sorted(self.design.interpolation or source.others)
            first = methods.pop(stream.integer(len(methods)))
            sides = first, stream.choice(methods) if self.is_triplet else _UNCHANGED
        elif self.is_triplet:
            sides = self.distortion.draw_pair(stream)
        else:
            sides = self.distortion.draw(stream), _UNCHANGED
        return _shuffled(sides, stream)

    def _is_worth_judging(self, triplet: Sequence[np.ndarray], attempt: int) -> bool:
        reference, p0, p1 = triplet
        if _are_equal(p0, p1) or (attempt < _CHOOSY_ATTEMPTS and self.look_alike(p0, p1)):
            return False
        return not (self.is_triplet and (_are_equal(reference, p0) or _are_equal(reference, p1)))


class _Draws:
    """A batch's draws from one picture."""

    def __init__(self, maker: RowMaker, picture: Picture, boxes: Boxes, renderer: Renderer) -> None:
        self._maker, self._picture, self._boxes, self._renderer = maker, picture, boxes, renderer
        self._is_uniform = isinstance(boxes, UniformBoxes)
        self._places: dict[int, Place] = {}
        self._tiles: dict[tuple[int, int], Tile | None] = {}

    def row(self, number: int, attempt: int) -> Row:
        maker = self._maker
        stream = Stream(maker.seed, maker.subset, number, attempt)
        if maker.has_tiles and (tile := self._tile(number, attempt)):
            return Row(tile.place(number, attempt, stream), _shuffled(tile.sides, stream), tile.box)
        sides = maker.draw_sides(stream, self._picture.source)
        # This row's run has no tile, so the row cannot use recipes that need one.
        while maker.has_tiles and tile_side(sides):
            sides = maker.draw_sides(stream, self._picture.source)
        if not self._is_uniform:
            return Row(self._picture.draw_place(self._boxes, stream), sides)
        keeps_box = maker.distortion is not None and attempt % _ATTEMPTS_PER_UNIFORM_BOX != 0
        if not keeps_box:
            self._places[number] = self._place_that_is_not_flat(stream)
        return Row(self._places[number], sides)

    def _place_that_is_not_flat(self, stream: Stream) -> Place:
        for _ in range(_MOST_FLAT_BOXES):
            place = self._picture.draw_place(self._boxes, stream)
            patch = place.photo.cut(place.box)
            if not (_are_equal(patch[0], patch[-1]) and (patch == patch[0, 0]).all()):
                break
        return place

    def _tile(self, number: int, attempt: int) -> Tile | None:
        """The tile of the row's run; or None, if the run drew recipes that need none."""
        maker = self._maker
        key = number // maker.design.run, attempt // _ATTEMPTS_PER_TILE
        if key not in self._tiles:
            self._tiles[key] = self._draw_tile(Stream(maker.seed, maker.subset, "run", *key))
        return self._tiles[key]

    def _draw_tile(self, stream: Stream) -> Tile | None:
        for _ in range(_CHOOSY_TILES):
            sides = self._unequal_sides(stream)
            if not tile_side(sides):
                return None
            tile = Tile(self._boxes, sides, self._maker.design, stream)
            results = self._renderer.distorted_tile(tile.photo, tile.box, sides)
            if not self._maker.look_alike(*results):
                break
        return tile

    def _unequal_sides(self, stream: Stream) -> Sequence[Side]:
        for _ in range(_MOST_ATTEMPTS):
            sides = self._maker.draw_sides(stream, self._picture.source)
            if sides[0] != sides[1]:
                return sides
        raise BappsError(
            f"{self._maker.subset}: both sides of every row would be the same. Offer several "
            "networks with one_of, or chain this one with a distortion that varies"
        )


def _shuffled(sides: Sequence[Side], stream: Stream) -> Sequence[Side]:
    return sides[::-1] if stream.integer(2) else sides


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    # One line tells nearly every pair apart.
    return first[0].tobytes() == second[0].tobytes() and first.tobytes() == second.tobytes()
