"""Drawing rows and rendering them into a shard."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import distortions
from bapps.building.record import Design, Source
from bapps.building.scenes import Scene
from bapps.errors import BappsError
from bapps.photos.photo import Box
from bapps.store.shards import ShardWriter
from bapps.store.subsets import PIXEL_COLUMNS, kind_of
from distortions import Recipe, Stream

Side = Recipe | str
"""A recipe to apply to the reference, or the method whose picture to cut from."""

_BATCH_BYTES = 2**23
_MOST_ATTEMPTS = 256
_ATTEMPTS_PER_BOX = 8
_MOST_FLAT_BOXES = 16
_UNCHANGED = Recipe()


@dataclass(slots=True)
class Row:
    """A row that is drawn and cut, but not yet distorted."""

    number: int
    attempt: int
    source: Source
    box: Box
    context: np.ndarray
    """The reference, with the subset's margin around it."""
    sides: Sequence[Side] = ()
    inputs: Sequence[np.ndarray] = ()
    """What each side starts from."""

    def set_sides(self, sides: Sequence[Side], scene: Scene | None) -> None:
        self.sides = sides
        self.inputs = [
            scene.version(side).cut(self.box) if scene and isinstance(side, str) else self.context
            for side in sides
        ]


def render(rows: Sequence[Row], size: int) -> dict[str, np.ndarray]:
    """`ref`, `p0` and `p1`, each N×H×W×3. A recipe sees just the context that it asks for."""
    recipes = [_UNCHANGED if isinstance(s, str) else s for row in rows for s in row.sides]
    inputs = [image for row in rows for image in row.inputs]
    contexts = [_centre(i, size + 2 * r.margin) for r, i in zip(recipes, inputs, strict=True)]
    sides = distortions.apply_many(recipes, contexts, [(len(c) - size) // 2 for c in contexts])
    references = [_centre(row.context, size) for row in rows]
    return {"ref": np.stack(references), "p0": np.stack(sides[::2]), "p1": np.stack(sides[1::2])}


def _centre(image: np.ndarray, size: int) -> np.ndarray:
    border = (len(image) - size) // 2
    return image[border:-border, border:-border] if border > 0 else image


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
        self._batch_size = max(1, _BATCH_BYTES // (3 * (design.size + 2 * design.margin) ** 2))
        self._waiting: list[Row] = []
        self._written = 0

    def add(self, numbers: range, scene: Scene) -> None:
        for number in numbers:
            self._waiting.append(self._draw(number, 0, scene))
            if len(self._waiting) == self._batch_size:
                self.flush()
        if self._distortion is None:
            self.flush()  # Drawing again needs the methods' pictures, which go with the scene.

    def flush(self) -> None:
        rows, self._waiting = self._waiting, []
        if not rows:
            return
        patches = render(rows, self._design.size)
        failed = np.flatnonzero(self._has_twins(patches))
        while len(failed):
            for position in failed:
                rows[position] = self._draw_again(rows[position])
            again = render([rows[position] for position in failed], self._design.size)
            for column, pixels in again.items():
                patches[column][failed] = pixels
            failed = failed[self._has_twins(again)]
        for column in PIXEL_COLUMNS[kind_of(self._subset)]:
            self._writer.put(column, self._written, patches[column])
        self._writer.provenance[self._written : self._written + len(rows)] = map(
            self._provenance, rows
        )
        self._written += len(rows)

    def _has_twins(self, patches: dict[str, np.ndarray]) -> np.ndarray:
        pairs = [("p0", "p1")] if self._is_jnd else [("p0", "p1"), ("ref", "p0"), ("ref", "p1")]
        return np.any([(patches[a] == patches[b]).all((1, 2, 3)) for a, b in pairs], axis=0)

    def _draw(self, number: int, attempt: int, scene: Scene) -> Row:
        stream = Stream(self._seed, self._subset, number, attempt)
        size, margin = self._design.size, self._design.margin
        for _ in range(_MOST_FLAT_BOXES):
            box = scene.draw_box(stream, size, margin)
            context = scene.photo.cut(box, margin)
            if not _is_flat(_centre(context, size)):
                break
        row = Row(number, attempt, scene.source, box, context)
        row.set_sides(self._draw_sides(stream, scene.source), scene)
        return row

    def _draw_again(self, row: Row) -> Row:
        row.attempt += 1
        if row.attempt == _MOST_ATTEMPTS:
            raise BappsError(
                f"{self._subset}: {_MOST_ATTEMPTS} draws on {row.source.name} all left two patches "
                "of a row equal; give the subset a distortion that varies, and that changes pixels"
            )
        if self._distortion is None or row.attempt % _ATTEMPTS_PER_BOX == 0:
            return self._draw(row.number, row.attempt, self._reopen(row.source))
        stream = Stream(self._seed, self._subset, row.number, row.attempt)
        row.set_sides(self._draw_sides(stream, row.source), None)
        return row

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


def _is_flat(patch: np.ndarray) -> bool:
    # The first test is far cheaper, and settles nearly every patch.
    return patch[0].tobytes() == patch[-1].tobytes() and bool((patch == patch[0, 0]).all())
