"""Distances between image files: two files, or the files of two folders."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from bapps._support.errors import BappsError
from bapps._support.files import atomic
from bapps.evaluation.candidates import Candidate
from bapps.evaluation.distances import USER_BATCH_PIXELS
from bapps.metrics.base import Metric, ValueRange
from bapps.photos.finding import find_photos
from bapps.photos.reading import read_photo

MAP_SUFFIXES = (".png", ".npy")


class Pair(NamedTuple):
    name: str
    first: Path
    second: Path


class Batch(NamedTuple):
    pairs: list[Pair]
    first: Tensor
    second: Tensor


def find_pairs(first: Path, second: Path) -> tuple[list[Pair], list[Path]]:
    """Pair two files, or two folders' images by name. Also return the images left over.

    Names may differ in suffix and case, as in `a.png` and `A.jpg`, where that is unambiguous.
    """
    for path in (first, second):
        if not path.exists():
            raise BappsError(f"there is no file or folder {path}")
    if first.is_dir() != second.is_dir():
        raise BappsError(f"give two files or two folders, not one of each: {first} and {second}")
    if not first.is_dir():
        return [Pair(second.name, first, second)], []
    sides = [{p.relative_to(root): p for p in find_photos(root)} for root in (first, second)]
    exact = sides[0].keys() & sides[1].keys()
    pairs = [Pair(name.as_posix(), sides[0].pop(name), sides[1].pop(name)) for name in exact]
    alike: dict[str, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for number, side in enumerate(sides):
        for name, path in side.items():
            alike[str(name.with_suffix("")).lower()][number].append(path)
    unpaired = []
    for firsts, seconds in alike.values():
        if len(firsts) == len(seconds) == 1:
            pairs.append(Pair(firsts[0].relative_to(first).as_posix(), firsts[0], seconds[0]))
        else:
            unpaired += firsts + seconds
    if not pairs:
        raise BappsError(f"no image in {first} has a partner of the same name in {second}")
    return sorted(pairs), sorted(unpaired)


def read_batches(pairs: Sequence[Pair]) -> Iterator[Batch]:
    """Read the pairs in order, with neighbours of one size in a batch."""
    taken: list[Pair] = []
    images: list[Tensor] = []
    for pair in pairs:
        both = _read(pair)
        if images and (
            both.shape != images[0].shape or len(images) * both[0, 0].numel() >= USER_BATCH_PIXELS
        ):
            yield Batch(taken, *torch.stack(images, dim=1))
            taken, images = [], []
        taken.append(pair)
        images.append(both)
    yield Batch(taken, *torch.stack(images, dim=1))


def _read(pair: Pair) -> Tensor:
    first, second = read_photo(pair.first), read_photo(pair.second)
    if first.shape != second.shape:
        raise BappsError(
            f"{pair.first} is {first.shape[1]}×{first.shape[0]} and {pair.second} is "
            f"{second.shape[1]}×{second.shape[0]}; crop or resize them to match"
        )
    return torch.from_numpy(np.stack([first, second])).permute(0, 3, 1, 2)


def batch_distances(
    chosen: Candidate, batch: Batch, value_range: ValueRange | None = None
) -> list[float]:
    """Return each pair's distance. With `value_range`, a user's callable is given floats."""
    try:
        values = chosen.distances(batch.first, batch.second, value_range=value_range)[:, 0]
    except BappsError as error:
        raise BappsError(f"{batch.pairs[0].first}: {error}") from error
    if np.isnan(values).any():
        raise BappsError(f"{chosen.name} gave NaN on {batch.pairs[np.isnan(values).argmax()].name}")
    return values.tolist()


@torch.no_grad()
def write_maps(chosen: Candidate, batch: Batch, paths: Sequence[Path], top: float | None) -> None:
    """Save each pair's local distances: raw as `.npy`, or as a `.png` from black to yellow.

    Yellow stands for `top`, or else for the map's own maximum. The file's description says which.
    """
    if not isinstance(chosen.function, Metric):
        raise BappsError(f"{chosen.name} has no spatial map; use l2, ssim or an LPIPS metric")
    maps = chosen.function.map(batch.first.to(chosen.device), batch.second.to(chosen.device))
    for path, local in zip(paths, maps.cpu().numpy(), strict=True):
        with atomic(path, sync=False) as partial, partial.open("wb") as file:
            if path.suffix.lower() == ".npy":
                np.save(file, local)
                continue
            scale = top or float(local.max()) or 1
            levels = np.rint(255 * np.clip(local / scale, 0, 1)).astype(np.uint8)
            about = PngInfo()
            about.add_text("Description", f"{chosen.name}: black is 0, yellow is {scale:.6g}")
            colours = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1]
            Image.fromarray(colours).save(file, "PNG", pnginfo=about)
