"""A drawn row: its pixels, and its provenance, from which the same row can be read back."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import distortions
from bapps._support.errors import BappsError
from bapps.building.sources.boxes import Place
from bapps.building.sources.decoding import Picture
from bapps.photos.photo import Box, Photo
from bapps.store.record import Design
from bapps.store.subsets import SIDES
from distortions import Recipe

Side = Recipe | str
"""A recipe to apply to the reference, or the method whose picture to cut from."""

_BATCH_PIXELS = 128 * 64 * 64


class Row(NamedTuple):
    place: Place
    sides: Sequence[Side]
    tile: Box | None = None
    """If a recipe sees the whole image: the larger box that both recipes are applied to."""


def batch_size(size: int) -> int:
    return max(1, _BATCH_PIXELS // size**2)


class Renderer:
    """Makes the pixels of one picture's rows. It keeps the tiles that it has distorted."""

    def __init__(self, picture: Picture, design: Design) -> None:
        self._picture, self._design = picture, design
        self._tiles: dict[tuple[int, Box, str], np.ndarray] = {}

    def patches(self, rows: Sequence[Row]) -> np.ndarray:
        """The references and both sides, as 3×N×H×W×3."""
        size = self._design.size
        patches = np.empty((3, len(rows), size, size, 3), np.uint8)
        targets, recipes, contexts, margins = [], [], [], []
        for at, ((photo, box), sides, tile) in enumerate(rows):
            patches[0, at] = photo.cut(box)
            if tile is not None:
                left, top = box[0] - tile[0], box[1] - tile[1]
                for column, whole in enumerate(self.distorted_tile(photo, tile, sides), 1):
                    patches[column, at] = whole[top : top + size, left : left + size]
                continue
            for column, side in enumerate(sides, 1):
                if isinstance(side, str):
                    patches[column, at] = self._picture.version(side).cut(box)
                else:
                    margins.append(min(side.margin, self._design.margin))
                    contexts.append(self._toned(photo.cut(box, margins[-1])))
                    recipes.append(side)
                    targets.append((column, at))
        # One call, so that the patches of one network run as a batch.
        results = distortions.apply_many(recipes, contexts, margins)
        for target, result in zip(targets, results, strict=True):
            patches[target] = result
        return self._toned(patches)

    def distorted_tile(self, photo: Photo, tile: Box, sides: Sequence[Any]) -> list[np.ndarray]:
        keys = [(photo.factor, tile, recipe.to_json()) for recipe in sides]
        # Sorted, since a network's last bits can depend on an image's place in its batch.
        lacking = sorted(set(keys) - self._tiles.keys())
        if lacking:
            recipes = [sides[keys.index(key)] for key in lacking]
            clean = self._toned(photo.cut(tile)).copy()
            results = distortions.apply_many(recipes, [clean] * len(recipes))
            self._tiles.update(zip(lacking, map(self._toned, results), strict=True))
        return [self._tiles[key] for key in keys]

    def _toned(self, pixels: np.ndarray) -> np.ndarray:
        """The pixels; or in a grey subset their luma, which Pillow computes in whole numbers."""
        if not self._design.grey:
            return pixels
        rows = Image.fromarray(pixels.reshape(-1, *pixels.shape[-2:]))
        return np.array(rows.convert("L").convert("RGB")).reshape(pixels.shape)


def provenance_of(row: Row, picture: Picture, design: Design) -> str:
    source = picture.source
    frame = "" if source.frame is None else f'"frame":{source.frame},'
    scene = "" if source.scene is None else f'"scene":{json.dumps(source.scene)},'
    scale = "" if design.patches == "uniform" else f'"scale":{1 / row.place.photo.factor},'
    tile = "" if row.tile is None else f'"tile":{list(row.tile)},'
    grey = '"grey":true,' if design.grey else ""
    p0, p1 = (json.dumps({"method": s}) if isinstance(s, str) else s.to_json() for s in row.sides)
    return (
        f'{{"photo":{json.dumps(source.name)},"photo_sha256":"{source.sha256}",{scene}{frame}'
        f'{scale}{tile}"box":{list(row.place.box)},"margin":{design.margin},{grey}'
        f'"p0":{p0},"p1":{p1}}}'
    )


def row_from(provenance: dict[str, Any], picture: Picture, design: Design) -> Row:
    photos = {1 / photo.factor: photo for photo in picture.scales(design)}
    scale, tile = provenance.get("scale", 1), provenance.get("tile")
    if scale not in photos:
        raise BappsError(
            f"a row of {picture.source.name} has the scale {scale}, which it cannot have"
        )
    place = Place(photos[scale], tuple(provenance["box"]))
    return Row(place, [_side_from(provenance[side]) for side in SIDES], tile and tuple(tile))


def _side_from(stored: dict[str, Any]) -> Side:
    try:
        return stored["method"] if "method" in stored else Recipe.from_json(stored)
    except distortions.SpecError as error:
        raise BappsError(f"{error} (a custom operator needs --plugin FILE)") from error
