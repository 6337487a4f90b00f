"""`distance`: comparing two image files, or the files of two folders."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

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
from bapps.evaluation.candidates import Candidate, Metrics
from bapps.evaluation.distances import USER_BATCH_PIXELS
from bapps.evaluation.file_pairs import (
    FilePair,
    as_batch,
    grouped,
    measure_pairs,
    metrics_for_files,
    naming_failures,
    read_pairs,
)
from bapps.evaluation.printing import Captioned, as_html, write_csv
from bapps.metrics import Metric
from bapps.metrics.l2 import HIGHEST_PSNR
from bapps.photos.finding import find_photos
from bapps.photos.own_pictures import PNG_MARK
from bapps.photos.pairing import pair_names

MAP_SUFFIXES = (".png", ".npy")
# BT.601, from R, G and B on 0 to 1 to luma on 16 to 235.
_LUMA_WEIGHTS, _LUMA_BLACK = (65.481, 128.553, 24.966), 16
_MOST_FILES_NAMED = 10


@dataclass(frozen=True, repr=False)
class Distances:
    """What `distance` returns. `float()` of it is the one figure, or for folders the mean."""

    files: list[str]
    values: dict[str, list[float]]
    """By metric, a figure for each of `files`, as papers quote it."""
    higher_is_better: dict[str, bool]
    in_decibels: list[str]
    """The metrics that are a PSNR."""
    unpaired: list[Path]
    """The files that were left out for lack of a partner."""

    @property
    def means(self) -> dict[str, float]:
        return {metric: sum(column) / len(column) for metric, column in self.values.items()}

    @property
    def caption(self) -> str:
        """Which way is better."""
        ways: dict[str, list[str]] = {}
        for metric, rises in self.higher_is_better.items():
            unit = " (dB)" if metric in self.in_decibels else ""
            ways.setdefault("Higher" if rises else "Lower", []).append(metric + unit)
        return " ".join(f"{way} is better: {', '.join(names)}." for way, names in ways.items())

    @property
    def notes(self) -> list[str]:
        """An equal pair has no finite PSNR, and whatever stands in for it sways the mean."""
        notes = []
        for metric in self.in_decibels:
            column = np.array(self.values[metric])
            if (equal := column > HIGHEST_PSNR - 1e-3).any():
                rest = (
                    f"; without them it is {column[~equal].mean():.4f}" if not equal.all() else ""
                )
                notes.append(
                    f"equal images count as {HIGHEST_PSNR:g} dB in the mean of {metric}: "
                    f"{equal.sum()} of {len(equal)} pairs, such as {self.files[equal.argmax()]}"
                    + rest
                )
        return notes

    def to_json(self) -> str:
        entries = [
            {"file": name, "metric": metric, "distance": _finite(column[row])}
            for row, name in enumerate(self.files)
            for metric, column in self.values.items()
        ]
        means = {metric: _finite(mean) for metric, mean in self.means.items()}
        about = {"higher_is_better": self.higher_is_better, "notes": self.notes}
        return json.dumps({"distances": entries, "means": means, **about}, indent=1)

    def write_csv(self, file: TextIO | AnyPath) -> None:
        write_csv(file, ["file", *self.values], zip(self.files, *self.values.values(), strict=True))

    @property
    def is_one_number(self) -> bool:
        return len(self.files) == len(self.values) == 1

    def __float__(self) -> float:
        if len(self.values) > 1:
            raise BappsError(
                f"there are several metrics: look up {', '.join(self.values)} in .means"
            )
        return next(iter(self.means.values()))

    def __repr__(self) -> str:
        if self.is_one_number:
            return f"{float(self):.6f}"
        return "\n".join([self.caption, aligned(self._lines()), *self.notes])

    def _repr_html_(self) -> str:
        return as_html([Captioned(self.caption, self._lines())], self.notes)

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
    pattern: str | None = None,
    crop: bool = False,
    luma: bool = False,
    shave: int = 0,
    white: int | None = None,
    heat_map: AnyPath | None = None,
    map_top: float | None = None,
    value_range: ValueRange | None = None,
    higher_is_closer: bool = False,
    device: str | None = None,
) -> Distances:
    """Compare two images, or the images of two folders.

    The figures are those that papers quote: PSNR in dB, and the SSIM, MS-SSIM and FSIM indices.

    Args:
        truth: An image file, or a folder of them.
        output: Likewise. Files pair by name, also as `a.png` and `a_out.png`.
        metrics: One metric or several, in any form that `evaluate` takes.
        pattern: How names pair, where that is not clear: `{}_rec`, or `{}_real_B={}_fake_B`.
        crop: Compare only what two images have in common, where one has a trimmed border.
        luma: Compare BT.601 luma, as super-resolution papers do. Bundled networks still get colour.
        shave: The width of a border to leave out.
        white: The value of white in 16-bit files, such as 4095 for 12-bit data.
        heat_map: A new `.png` or `.npy` file for the first metric's local distances; for folders, a
            folder.
        map_top: The distance that is drawn brightest. By default each map's own maximum.
        value_range: The range that your own callables expect, unless they state one.
        higher_is_closer: Declares that your own callables are similarities.
        device: Where to run, such as `cuda:1`.

    Returns:
        Each pair's figures, their means, and which way is better. Printing it gives the table.

    Example:
        >>> bapps.distance("photos/coffee.png", "photos/coffee.png", ["l2", "ssim"]).means
        {'l2': 0.0, 'ssim': 1.0}
    """
    truth, output = as_path(truth), as_path(output)
    pairs, unpaired = _find_pairs(truth, output, pattern)
    maps = _map_paths(pairs, as_path(heat_map), truth.is_dir()) if heat_map else {}
    is_drawn = any(path.suffix.lower() == ".png" for path in maps.values())
    if map_top is not None and not (map_top > 0 and is_drawn):
        raise BappsError("--map-top takes a distance above 0, and needs a --map that is a .png")
    chosen = metrics_for_files(metrics, value_range, higher_is_closer, device)
    if maps and not chosen[0].is_ours:
        raise BappsError(f"{chosen[0].name} has no spatial map; use l2, ssim or an LPIPS metric")
    on_luma = _metrics_on_luma(chosen) if luma else set()
    values: dict[str, list[float]] = {metric.name: [] for metric in chosen}
    decoded = read_pairs(pairs, crop=crop, shave=shave, white=white)
    with progress("Comparing", len(pairs)) as advance:
        for batch in grouped(decoded, USER_BATCH_PIXELS, _have_one_form):
            files = [pair.files for pair in batch]
            colour = as_batch([p.truth for p in batch]), as_batch([p.output for p in batch])
            for metric in chosen:
                with naming_failures(metric, batch[0]):
                    images = [*map(_luma, colour)] if metric.name in on_luma else colour
                    values[metric.name] += _quoted(metric, measure_pairs(metric, files, images))
                    if maps and metric is chosen[0]:
                        _write_maps(metric, images, [maps[pair] for pair in files], map_top)
            advance(len(batch))
    ours = {m.name: m.function for m in chosen if isinstance(m.function, Metric)}
    rises = {m.name: bool(m.higher_is_closer) for m in chosen}
    rises |= {name: True for name, metric in ours.items() if metric.quoted_rises}
    in_decibels = [name for name, metric in ours.items() if metric.unit == "dB"]
    result = Distances([pair.name for pair in pairs], values, rises, in_decibels, unpaired)
    for line in result.notes:
        note(line)
    return result


def _find_pairs(
    truth: Path, output: Path, pattern: str | None
) -> tuple[list[FilePair], list[Path]]:
    """Pair two files, or two folders' images by name. Also return the images left over."""
    if missing := next((path for path in (truth, output) if not path.exists()), None):
        raise BappsError(f"there is no file or folder {missing}")
    if truth.is_dir() != output.is_dir():
        raise BappsError(f"give two files or two folders, not one of each: {truth} and {output}")
    if not truth.is_dir():
        if pattern is not None:
            raise BappsError("--pattern pairs the names in two folders, and these are two files")
        return [FilePair(output.name, truth, output)], []
    truths, outputs = (
        {path.relative_to(root).as_posix(): path for path in find_photos(root)}
        for root in (truth, output)
    )
    names = pair_names(truths, outputs, pattern)
    if not names:
        rule = "name" if pattern is None else f"the pattern '{pattern}'"
        raise BappsError(
            f"no image in {truth} has a partner by {rule} in {output}: they begin with "
            f"{min(truths)} and {min(outputs)}. Say how names pair with --pattern "
            "(pattern= in Python), as in '{}_*', '*/{}_rec' or '{}_gt={}_rec'. The {} is the part "
            "that two names share, and a * is ignored"
        )
    pairs = [FilePair(name, truths[name], outputs[partner]) for name, partner in names.items()]
    paired = {path for pair in pairs for path in (pair.truth, pair.output)}
    unpaired = sorted({*truths.values(), *outputs.values()} - paired)
    if unpaired:
        named = ", ".join(map(str, unpaired[:_MOST_FILES_NAMED]))
        more = len(unpaired) - _MOST_FILES_NAMED
        note(f"left out for lack of a partner: {named}" + (f" and {more:,} more" * (more > 0)))
    return pairs, unpaired


def _map_paths(pairs: list[FilePair], place: Path, are_folders: bool) -> dict[FilePair, Path]:
    if are_folders and place.is_file():
        raise BappsError(f"{place} is a file, and the maps of two folders need a folder")
    if not are_folders and place.suffix.lower() not in MAP_SUFFIXES:
        raise BappsError(f"a heat map is saved as .png or .npy, not as {place}")
    paths = {pair: place / f"{pair.name}.png" if are_folders else place for pair in pairs}
    for path in paths.values():
        check_new(path)
    return paths


def _metrics_on_luma(metrics: list[Candidate]) -> set[str]:
    """Papers that quote PSNR and SSIM on luma quote LPIPS and DISTS in colour."""
    networks = [m.name for m in metrics if m.is_ours and hasattr(m.function, "backbone")]
    if len(networks) == len(metrics):
        raise BappsError(
            f"--luma is for metrics such as psnr and ssim, and {networks[0]} always sees colour"
        )
    if networks:
        note(f"measured in colour, as papers do, and not on luma: {', '.join(networks)}")
    return {metric.name for metric in metrics} - {*networks}


def _have_one_form(a: np.ndarray, b: np.ndarray) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype)


def _luma(images: Tensor) -> Tensor:
    """Unrounded luma, in all three channels of floats on [0, 1]."""
    weights = torch.tensor(_LUMA_WEIGHTS) / (255 if images.dtype == torch.uint8 else 1)
    luma = (images * weights[:, None, None]).sum(dim=1, keepdim=True) + _LUMA_BLACK
    return (luma / 255).expand_as(images)


def _quoted(metric: Candidate, distances: np.ndarray) -> list[float]:
    """A similarity's own values, and a bundled metric's figures as papers quote them."""
    values = -distances if metric.higher_is_closer else distances
    if isinstance(metric.function, Metric):
        values = metric.function.quoted(values)
    return values.tolist()


def _finite(value: float) -> float | None:
    """JSON has no infinity, which another library's PSNR gives for equal images."""
    return value if math.isfinite(value) else None


@torch.no_grad()
def _write_maps(
    metric: Candidate, images: Iterable[Tensor], paths: list[Path], top: float | None
) -> None:
    """Save each pair's local distances: raw as `.npy`, or as a `.png` from black to yellow.

    Yellow stands for `top`, or else for the map's own maximum. The file's description says which.
    """
    maps = metric.on_unit_range().map(*(batch.to(metric.device) for batch in images))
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
