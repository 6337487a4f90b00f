"""Drawing a subset's rows, and drawing again those that are not worth judging.

A row depends on the seed, its subset, its number and its pool of sources, never on other rows.
"""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from bapps._support.errors import BappsError
from bapps.building.rows import Renderer, Row, Side, provenance_of
from bapps.building.sources.boxes import Boxes, DetailedBoxes, Place, UniformBoxes
from bapps.building.sources.decoding import Picture
from bapps.photos.photo import Box, Photo
from bapps.store.record import Design, Source
from bapps.store.subsets import kind_of
from distortions import Distortion, Recipe, Stream

_LEAST_DIFFERENCE = 1.0
"""Two sides whose mean absolute difference is fewer levels than this look the same."""

_CHOOSY_ATTEMPTS = 8
"""After this many draws, sides need only be unequal: a distortion may be faint on purpose."""
_MOST_ATTEMPTS = 256
"""How often a row is drawn on one photo, before the next photo is tried."""
# Stored datasets with uniform patches regenerate only with these two numbers.
_ATTEMPTS_PER_UNIFORM_BOX = 8
_MOST_FLAT_BOXES = 16
# A tile can take a model seconds, so a row tries other boxes in it before it gets another.
_ATTEMPTS_PER_TILE = 16
_CHOOSY_TILES = 3
"""How many tiles are drawn in search of one whose two sides do not look alike."""
_SPREAD_CANDIDATES = 6
_UNCHANGED = Recipe()


class RowMaker:
    """Makes batches of rows for one subset."""

    def __init__(
        self, seed: int, subset: str, design: Design, distortion: Distortion | None
    ) -> None:
        self.seed, self.subset, self.design, self.distortion = seed, subset, design, distortion
        self._distorts_both = kind_of(subset).distorted_sides == 2
        self.has_tiles = distortion is not None and distortion.tile_side > 0

    def make(
        self, numbers: Sequence[int], pictures: Iterable[tuple[Picture, Boxes]]
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        """The rows' patches by column, and their provenance.

        Rows are cut from the first picture. A row that keeps failing there moves on to the next.
        """
        patches, provenance = np.empty(0), [""] * len(numbers)
        pending, tried = list(range(len(numbers))), []
        for picture, boxes in pictures:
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
            "pixels, and photos that it can change (not flat; for a colour distortion, in colour "
            "or with grey = false)"
        )

    def look_alike(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether nobody could choose between two sides. A JND pair is allowed to look alike."""
        if not self._distorts_both or self.design.patches == "uniform":
            return False
        return cv2.norm(first, second, cv2.NORM_L1) < _LEAST_DIFFERENCE * first.size

    def draw_sides(self, stream: Stream, source: Source) -> Sequence[Side]:
        sides: Sequence[Side]
        if self.distortion is None:
            methods = sorted(self.design.interpolation or source.others)
            first = methods.pop(stream.integer(len(methods)))
            sides = first, stream.choice(methods) if self._distorts_both else _UNCHANGED
        elif self._distorts_both:
            sides = self.distortion.draw_pair(stream)
        else:
            sides = self.distortion.draw(stream), _UNCHANGED
        return _shuffled(sides, stream)

    def _is_worth_judging(self, triplet: Sequence[np.ndarray], attempt: int) -> bool:
        reference, p0, p1 = triplet
        if _are_equal(p0, p1) or (attempt < _CHOOSY_ATTEMPTS and self.look_alike(p0, p1)):
            return False
        # In grey, a side whose colours alone were distorted differs only by rounding.
        is_choosy = self.design.grey and attempt < _CHOOSY_ATTEMPTS
        if is_choosy and (self.look_alike(reference, p0) or self.look_alike(reference, p1)):
            return False
        return not (
            self._distorts_both and (_are_equal(reference, p0) or _are_equal(reference, p1))
        )


class _Tile:
    """What a run of consecutive rows shares: a large square of a photo, and two recipes.

    A model that sees the whole image runs once on the square, and the rows are cut from its result.
    """

    def __init__(self, boxes: Boxes, sides: Sequence[Side], design: Design, stream: Stream) -> None:
        self.sides = sides
        self.photo, centre = boxes.draw(stream)
        self.box = _around(centre, max(_tile_side(sides), design.size), self.photo)
        inside = Photo.of(self.photo.cut(self.box))
        self._boxes: Boxes
        if isinstance(boxes, UniformBoxes):
            self._boxes = UniformBoxes(inside, design.size, min(design.margin, design.size // 4))
        else:
            self._boxes = DetailedBoxes([inside], design.size, design.margin)
        self._first_boxes = _spread(self._boxes, design.run, stream)

    def place(self, number: int, attempt: int, stream: Stream) -> Place:
        """Where in the photo a row lies. The rows' first attempts overlap little."""
        first = self._first_boxes[number % len(self._first_boxes)]
        left, top, right, bottom = self._boxes.draw(stream).box if attempt else first
        across, down = self.box[:2]
        return Place(self.photo, (left + across, top + down, right + across, bottom + down))


class _Draws:
    """A batch's draws from one picture."""

    def __init__(self, maker: RowMaker, picture: Picture, boxes: Boxes, renderer: Renderer) -> None:
        self._maker, self._picture, self._boxes, self._renderer = maker, picture, boxes, renderer
        self._is_uniform = isinstance(boxes, UniformBoxes)
        self._places: dict[int, Place] = {}
        self._tiles: dict[tuple[int, int], _Tile | None] = {}

    def row(self, number: int, attempt: int) -> Row:
        maker = self._maker
        stream = Stream(maker.seed, maker.subset, number, attempt)
        if maker.has_tiles and (tile := self._tile(number, attempt)):
            return Row(tile.place(number, attempt, stream), _shuffled(tile.sides, stream), tile.box)
        sides = maker.draw_sides(stream, self._picture.source)
        # This row's run has no tile, so the row cannot use recipes that need one.
        while maker.has_tiles and _tile_side(sides):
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

    def _tile(self, number: int, attempt: int) -> _Tile | None:
        """The tile of the row's run; or None, if the run drew recipes that need none."""
        maker = self._maker
        key = number // maker.design.run, attempt // _ATTEMPTS_PER_TILE
        if key not in self._tiles:
            self._tiles[key] = self._draw_tile(Stream(maker.seed, maker.subset, "run", *key))
        return self._tiles[key]

    def _draw_tile(self, stream: Stream) -> _Tile | None:
        for _ in range(_CHOOSY_TILES):
            sides = self._unequal_sides(stream)
            if not _tile_side(sides):
                return None
            tile = _Tile(self._boxes, sides, self._maker.design, stream)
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


def _tile_side(sides: Sequence[Side]) -> int:
    """The side of the tile that these recipes need; 0 if they need none."""
    return max(side.tile if isinstance(side, Recipe) else 0 for side in sides)


def _around(box: Box, side: int, photo: Photo) -> Box:
    """A square about a box, moved into the photo, and cut down to it if it is larger."""
    width, height = min(side, photo.width), min(side, photo.height)
    left = min(max((box[0] + box[2] - width) // 2, 0), photo.width - width)
    top = min(max((box[1] + box[3] - height) // 2, 0), photo.height - height)
    return left, top, left + width, top + height


def _spread(boxes: Boxes, count: int, stream: Stream) -> list[Box]:
    """Each box is the farthest of a few from those before it."""
    chosen = [boxes.draw(stream).box]

    def clearance(box: Box) -> int:
        return min(abs(box[0] - other[0]) + abs(box[1] - other[1]) for other in chosen)

    while len(chosen) < count:
        candidates = [boxes.draw(stream).box for _ in range(_SPREAD_CANDIDATES)]
        chosen.append(max(candidates, key=clearance))
    return chosen


def _shuffled(sides: Sequence[Side], stream: Stream) -> Sequence[Side]:
    return sides[::-1] if stream.integer(2) else sides


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    # The first row of pixels tells nearly every pair apart, which is quicker.
    return first[0].tobytes() == second[0].tobytes() and first.tobytes() == second.tobytes()
