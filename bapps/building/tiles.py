"""Tiles: the large squares on which a model that sees the whole image runs, for many rows."""

from collections.abc import Sequence

from bapps.building.boxes import Boxes, DetailedBoxes, Place, UniformBoxes
from bapps.building.rows import Side
from bapps.photos.photo import Box, Photo
from bapps.store.record import Design
from distortions import Distortion, Recipe, Stream

_MOST_ROWS = 16
"""More rows with the same photo and recipes would make a dataset monotonous."""
_SPREAD_CANDIDATES = 6


def rows_a_tile(distortion: Distortion, size: int) -> int:
    """How many rows share one tile: 1, unless a model of the distortion sees the whole image."""
    return min(max((distortion.tile_side // size) ** 2, 1), _MOST_ROWS)


def tile_side(sides: Sequence[Side]) -> int:
    """The side of the tile that these recipes need; 0 if they need none."""
    return max(side.tile if isinstance(side, Recipe) else 0 for side in sides)


class Tile:
    """What a run of consecutive rows shares: a square of a photo, and two recipes."""

    def __init__(self, boxes: Boxes, sides: Sequence[Side], design: Design, stream: Stream) -> None:
        self.sides = sides
        self.photo, centre = boxes.draw(stream)
        self.box = _around(centre, max(tile_side(sides), design.size), self.photo)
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
