"""Distances between image files: two files, or the files of two folders."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

import cv2
import numpy as np
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from bapps._support.console import aligned, note, progress
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path, atomic
from bapps._support.ranges import ValueRange
from bapps._support.staging import check_new
from bapps._support.tables import write_table
from bapps.evaluation.candidates import Candidate, Metrics, named_candidates
from bapps.evaluation.distances import USER_BATCH_PIXELS
from bapps.evaluation.printing import Captioned, as_html
from bapps.photos.aligning import common_parts, match
from bapps.photos.finding import find_photos
from bapps.photos.own_pictures import PNG_MARK
from bapps.photos.pairing import pair_names
from bapps.photos.reading import open_photo

MAP_SUFFIXES = (".png", ".npy")


class FilePair(NamedTuple):
    name: str
    truth: Path
    output: Path


@dataclass(frozen=True, repr=False)
class Distances:
    """What `distance` returns. `float()` of it is the distance, or for folders the mean."""

    files: list[str]
    values: dict[str, list[float]]
    """By metric, a distance for each of `files`."""
    unpaired: list[Path]
    """The files that were left out for lack of a partner."""

    @property
    def means(self) -> dict[str, float]:
        return {metric: sum(column) / len(column) for metric, column in self.values.items()}

    def to_json(self) -> str:
        entries = [
            {"file": name, "metric": metric, "distance": column[row]}
            for row, name in enumerate(self.files)
            for metric, column in self.values.items()
        ]
        return json.dumps({"distances": entries, "means": self.means}, indent=1)

    def write_csv(self, file: TextIO) -> None:
        write_table(
            file, ["file", *self.values], zip(self.files, *self.values.values(), strict=True)
        )

    def __float__(self) -> float:
        if len(self.values) > 1:
            raise BappsError(
                f"there are several metrics: look up {', '.join(self.values)} in .means"
            )
        return next(iter(self.means.values()))

    def __repr__(self) -> str:
        is_one_number = len(self.files) == len(self.values) == 1
        return f"{float(self):.6f}" if is_one_number else aligned(self._lines())

    def _repr_html_(self) -> str:
        return as_html([Captioned("Distances: lower is closer", self._lines())])

    def _lines(self) -> list[list[str]]:
        lines = list(zip(self.files, *self.values.values(), strict=True))
        if len(lines) > 1:
            lines.append(("mean", *self.means.values()))
        figures = ([name, *(f"{value:.6f}" for value in rest)] for name, *rest in lines)
        return [["file", *self.values], *figures]


def distance(
    truth: AnyPath,
    output: AnyPath,
    metrics: Metrics,
    *,
    crop: bool = False,
    heat_map: AnyPath | None = None,
    map_top: float | None = None,
    value_range: ValueRange | None = None,
    higher_is_closer: bool = False,
    device: str | None = None,
) -> Distances:
    """Measure how far apart two images are, or the images of two folders. Lower is closer.

    Args:
        truth: An image file, or a folder of them.
        output: Likewise. Files pair by name, also as `a.png` and `a_out.png`.
        metrics: One metric or several, in any form that `evaluate` takes.
        crop: Compare only what two images have in common, where one has a trimmed border.
        heat_map: A new `.png` or `.npy` file for the first metric's local distances; for folders, a
            folder.
        map_top: The distance that is drawn brightest. By default each map's own maximum.
        value_range: The range that your own callables expect, unless they state one.
        higher_is_closer: Declares that your own callables are similarities.
        device: Where to run, such as `cuda:1`.

    Returns:
        Each pair's distances and their means. Printing it gives the table.

    Example:
        >>> float(bapps.distance("photos/coffee.png", "photos/coffee.png", "l2"))
        0.0
    """
    truth, output = as_path(truth), as_path(output)
    pairs, unpaired = _find_pairs(truth, output)
    maps = _map_paths(pairs, as_path(heat_map), truth.is_dir()) if heat_map else {}
    chosen = [m.within(value_range) for m in named_candidates(metrics, higher_is_closer, device)]
    if maps and not chosen[0].is_ours:
        raise BappsError(f"{chosen[0].name} has no spatial map; use l2, ssim or an LPIPS metric")
    for path in unpaired:
        note(f"left out {path}: it has no partner by name, or more than one")
    values: dict[str, list[float]] = {metric.name: [] for metric in chosen}
    with progress("Comparing", len(pairs)) as advance:
        for batch, images in _batches(pairs, crop):
            for metric in chosen:
                values[metric.name] += _measure(metric, batch, images)
            if maps:
                _write_maps(chosen[0], images, [maps[pair] for pair in batch], map_top)
            advance(len(batch))
    return Distances([pair.name for pair in pairs], values, unpaired)


def _find_pairs(truth: Path, output: Path) -> tuple[list[FilePair], list[Path]]:
    """Pair two files, or two folders' images by name. Also return the images left over."""
    if missing := next((path for path in (truth, output) if not path.exists()), None):
        raise BappsError(f"there is no file or folder {missing}")
    if truth.is_dir() != output.is_dir():
        raise BappsError(f"give two files or two folders, not one of each: {truth} and {output}")
    if not truth.is_dir():
        return [FilePair(output.name, truth, output)], []
    truths, outputs = (
        {path.relative_to(root).as_posix(): path for path in find_photos(root)}
        for root in (truth, output)
    )
    names = pair_names(truths, outputs)
    if not names:
        raise BappsError(f"no image in {truth} has a partner by name in {output}")
    pairs = [FilePair(name, truths.pop(name), outputs.pop(names[name])) for name in sorted(names)]
    return pairs, sorted([*truths.values(), *outputs.values()])


def _map_paths(pairs: list[FilePair], place: Path, are_folders: bool) -> dict[FilePair, Path]:
    if are_folders and place.is_file():
        raise BappsError(f"{place} is a file, and the maps of two folders need a folder")
    if not are_folders and place.suffix.lower() not in MAP_SUFFIXES:
        raise BappsError(f"a heat map is saved as .png or .npy, not as {place}")
    paths = {pair: place / f"{pair.name}.png" if are_folders else place for pair in pairs}
    for path in paths.values():
        check_new(path)
    return paths


def _batches(pairs: Sequence[FilePair], crop: bool) -> Iterator[tuple[list[FilePair], Tensor]]:
    """Read the pairs in order. Small neighbours of one size and depth share a 2×N×3×H×W batch."""
    taken: list[FilePair] = []
    images: list[Tensor] = []
    for pair in pairs:
        both = torch.from_numpy(_read(pair, crop)).permute(0, 3, 1, 2)
        is_full = len(images) * both[0, 0].numel() >= USER_BATCH_PIXELS
        if images and (is_full or (both.shape, both.dtype) != (images[0].shape, images[0].dtype)):
            yield taken, torch.stack(images, dim=1)
            taken, images = [], []
        taken.append(pair)
        images.append(both)
    yield taken, torch.stack(images, dim=1)


def _read(pair: FilePair, crop: bool) -> np.ndarray:
    """Both images, as `uint8`; or as floats, if either has 16 bits."""
    truth, output = open_photo(pair.truth), open_photo(pair.output)
    try:
        photos = common_parts([match(truth, output, crop)])
    except BappsError as error:
        raise BappsError(f"{pair.output} {error}") from None
    as_floats = truth.has_16_bits or output.has_16_bits
    return np.stack([photo.pixels(as_floats=as_floats) for photo in photos])


def _measure(metric: Candidate, pairs: list[FilePair], images: Tensor) -> list[float]:
    try:
        values = metric.distances(*images)[:, 0]
    except BappsError as error:
        raise BappsError(f"{pairs[0].truth}: {error}") from error
    if np.isnan(values).any():
        raise BappsError(f"{metric.name} gave NaN on {pairs[np.isnan(values).argmax()].name}")
    return values.tolist()


@torch.no_grad()
def _write_maps(metric: Candidate, images: Tensor, paths: list[Path], top: float | None) -> None:
    """Save each pair's local distances: raw as `.npy`, or as a `.png` from black to yellow.

    Yellow stands for `top`, or else for the map's own maximum. The file's description says which.
    """
    maps = metric.on_unit_range().map(*images.to(metric.device))
    for path, local in zip(paths, maps.cpu().numpy(), strict=True):
        with atomic(path, sync=False) as partial, partial.open("wb") as file:
            if path.suffix.lower() == ".npy":
                np.save(file, local)
                continue
            scale = top or float(local.max()) or 1
            levels = np.rint(255 * np.clip(local / scale, 0, 1)).astype(np.uint8)
            about = PngInfo()
            about.add_text(*PNG_MARK)
            about.add_text("Description", f"{metric.name}: black is 0, yellow is {scale:.6g}")
            colours = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1]
            Image.fromarray(colours).save(file, "PNG", pnginfo=about)
