"""Drawing rows and rendering them into a shard."""

import json
from collections.abc import Callable, Sequence

import numpy as np

import distortions
from bapps._support.errors import BappsError
from bapps.building.scenes import Scene
from bapps.photos.photo import Box
from bapps.store.record import Design, Source
from bapps.store.shards import ShardWriter
from bapps.store.subsets import kind_of
from distortions import Recipe, Stream

Side = Recipe | str
"""A recipe to apply to the reference, or the method whose picture to cut from."""

_USUAL_MARGIN = 24
"""Always cut, so that most rows can be drawn again without decoding their photo again."""

_BATCH_PIXELS = 128 * 64 * 64
_MOST_ATTEMPTS = 256
_ATTEMPTS_PER_BOX = 8
_MOST_FLAT_BOXES = 16
_UNCHANGED = Recipe()


class Row:
    """A row that is drawn and cut, but not yet distorted."""

    def __init__(self, scene: Scene, box: Box, sides: Sequence[Side], most_margin: int) -> None:
        self.source, self.box, self.size = scene.source, box, box[2] - box[0]
        self._most_margin = most_margin
        self._plan(sides)
        self._context = scene.photo.cut(box, max(*self.margins, min(_USUAL_MARGIN, most_margin)))
        self._versions = {s: scene.version(s).cut(box) for s in sides if isinstance(s, str)}

    def replace_sides(self, sides: Sequence[Side]) -> bool:
        """Give the row other recipes. False if those need more context than was cut."""
        self._plan(sides)
        return self.size + 2 * max(self.margins) <= len(self._context)

    def reference(self, margin: int = 0) -> np.ndarray:
        start = (len(self._context) - self.size) // 2 - margin
        window = slice(start, len(self._context) - start)
        return self._context[window, window]

    def inputs(self) -> list[np.ndarray]:
        """What each side starts from. A recipe sees just the context that it asks for."""
        return [
            self._versions[side] if isinstance(side, str) else self.reference(margin)
            for side, margin in zip(self.sides, self.margins, strict=True)
        ]

    def _plan(self, sides: Sequence[Side]) -> None:
        self.sides = sides
        self.recipes = [_UNCHANGED if isinstance(side, str) else side for side in sides]
        self.margins = [min(recipe.margin, self._most_margin) for recipe in self.recipes]


def area_cut(rows: int, size: int) -> int:
    """About how many pixels of a photo these rows take."""
    return rows * (size + 2 * _USUAL_MARGIN) ** 2


def batch_size(size: int) -> int:
    return max(1, _BATCH_PIXELS // size**2)


def render(rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """`ref`, `p0` and `p1`, each N×H×W×3."""
    sides = distortions.apply_many(
        [recipe for row in rows for recipe in row.recipes],
        [image for row in rows for image in row.inputs()],
        [margin for row in rows for margin in row.margins],
    )
    references = [row.reference() for row in rows]
    return {"ref": np.array(references), "p0": np.array(sides[::2]), "p1": np.array(sides[1::2])}


class RowMaker:
    """Fills one shard. Rows wait in a batch, so that those of one network can run together."""

    def __init__(
        self,
        seed: int,
        subset: str,
        design: Design,
        distortion: distortions.Distortion | None,
        writer: ShardWriter,
        reopen: Callable[[Source], Scene],
    ) -> None:
        self._seed, self._subset, self._design = seed, subset, design
        self._distortion, self._writer, self._reopen = distortion, writer, reopen
        self._is_jnd = kind_of(subset) == "jnd"
        self._batch_size = batch_size(design.size)
        self._waiting: list[tuple[int, Row]] = []

    def add(self, numbers: range, scene: Scene) -> None:
        for number in numbers:
            self._waiting.append((number, self._draw(number, 0, scene)))
            if len(self._waiting) == self._batch_size:
                self.flush()
        if self._distortion is None:
            self.flush()  # Drawing again needs the methods' pictures, which go with the scene.

    def flush(self) -> None:
        if not self._waiting:
            return
        numbers, rows = map(list, zip(*self._waiting, strict=True))
        self._waiting = []
        patches = render(rows)
        failed, attempt = np.flatnonzero(self._has_twins(patches)), 0
        while len(failed):
            attempt += 1
            for position in failed:
                rows[position] = self._draw_again(numbers[position], attempt, rows[position])
            again = render([rows[position] for position in failed])
            for column, pixels in again.items():
                patches[column][failed] = pixels
            failed = failed[self._has_twins(again)]
        self._writer.append(patches, map(self._provenance, rows))

    def _has_twins(self, patches: dict[str, np.ndarray]) -> np.ndarray:
        pairs = [("p0", "p1")] if self._is_jnd else [("p0", "p1"), ("ref", "p0"), ("ref", "p1")]
        return np.any([_are_equal(patches[a], patches[b]) for a, b in pairs], axis=0)

    def _draw(self, number: int, attempt: int, scene: Scene) -> Row:
        stream = Stream(self._seed, self._subset, number, attempt)
        sides, margin = self._draw_sides(stream, scene.source), self._design.margin
        for _ in range(_MOST_FLAT_BOXES):
            row = Row(scene, scene.draw_box(stream, self._design.size, margin), sides, margin)
            if not _is_flat(row.reference()):
                break
        return row

    def _draw_again(self, number: int, attempt: int, row: Row) -> Row:
        if attempt == _MOST_ATTEMPTS:
            raise BappsError(
                f"{self._subset}: {_MOST_ATTEMPTS} draws on {row.source.name} all left two patches "
                "of a row equal; give the subset a distortion that varies, and that changes pixels"
            )
        if self._distortion is None or attempt % _ATTEMPTS_PER_BOX == 0:
            return self._draw(number, attempt, self._reopen(row.source))
        sides = self._draw_sides(Stream(self._seed, self._subset, number, attempt), row.source)
        if row.replace_sides(sides):
            return row
        return Row(self._reopen(row.source), row.box, sides, self._design.margin)

    def _draw_sides(self, stream: Stream, source: Source) -> Sequence[Side]:
        sides: Sequence[Side]
        if self._distortion is None:
            methods = sorted(self._design.interpolation or source.others)
            first = methods.pop(stream.integer(len(methods)))
            sides = first, _UNCHANGED if self._is_jnd else stream.choice(methods)
        elif self._is_jnd:
            sides = self._distortion.draw(stream), _UNCHANGED
        else:
            sides = self._distortion.draw_pair(stream)
        return sides[::-1] if stream.integer(2) else sides

    def _provenance(self, row: Row) -> str:
        source = row.source
        frame = "" if source.frame is None else f'"frame":{source.frame},'
        p0, p1 = (
            json.dumps({"method": s}) if isinstance(s, str) else s.to_json() for s in row.sides
        )
        return (
            f'{{"photo":{json.dumps(source.name)},"photo_sha256":"{source.sha256}",{frame}'
            f'"box":{list(row.box)},"margin":{self._design.margin},"p0":{p0},"p1":{p1}}}'
        )


def _are_equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    # One line of pixels tells nearly every pair apart.
    equal = (first[:, 0] == second[:, 0]).all((1, 2))
    equal[equal] = (first[equal] == second[equal]).all((1, 2, 3))
    return equal


def _is_flat(patch: np.ndarray) -> bool:
    # The first test is far cheaper, and settles nearly every patch.
    return patch[0].tobytes() == patch[-1].tobytes() and bool((patch == patch[0, 0]).all())
