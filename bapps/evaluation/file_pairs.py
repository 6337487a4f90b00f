"""From pairs of image files to distances. `distance` and `correlate` both come through here."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange
from bapps._support.threads import core_count, in_threads
from bapps.evaluation.candidates import Candidate, Metrics, named_candidates
from bapps.evaluation.scores import Floats
from bapps.photos.aligning import common_parts, match
from bapps.photos.photo import Photo
from bapps.photos.reading import FULL_WHITE, check_white, open_photo

_MOST_READERS = 4
"""Each holds a few decoded pairs, which may be large."""
_NO_MEMORY = re.compile(
    r"allocate memory|out of memory|insufficient memory|bad_alloc|could not create a primitive$",
    re.IGNORECASE,
)


class FilePair(NamedTuple):
    name: str
    truth: Path
    output: Path


class ImagePair(NamedTuple):
    """Two H×W×3 images: of `uint8`, or of floats on [0, 1] if either file has 16 bits."""

    files: FilePair
    truth: np.ndarray
    output: np.ndarray


def metrics_for_files(
    metrics: Metrics, value_range: ValueRange | None, higher_is_closer: bool, device: str | None
) -> list[Candidate]:
    chosen = named_candidates(metrics, higher_is_closer, device)
    if value_range is not None and all(each.is_ours or each.value_range for each in chosen):
        names = ", ".join(each.name for each in chosen)
        raise BappsError(
            "--value-range (value_range in Python) is the range that a function of your own "
            f"expects, and has no effect on {names}. The white of 16-bit files is set by --white"
        )
    return [each.within(value_range) for each in chosen]


def read_pairs(
    pairs: Sequence[FilePair], *, crop: bool, white: int | None, shave: int = 0
) -> Iterator[ImagePair]:
    """Decode and align the pairs in order, and then say what had to be allowed for."""
    check_white(white)
    if not isinstance(shave, int | np.integer) or shave < 0:
        raise BappsError(f"--shave takes a number of pixels from 0 up, not {shave!r}")
    open_file = functools.partial(_open, white=white)
    open_truth = functools.lru_cache(1)(open_file)  # Neighbours often share their truth.

    def read(files: FilePair) -> tuple[ImagePair, tuple[str, ...], bool]:
        with _within_memory(f"read {files.output}"):
            truth, output = open_truth(files.truth), open_file(files.output)
            try:
                found = match(truth, output, crop)
            except BappsError as error:
                raise BappsError(f"{files.output} {error}") from None
            photos = [_shaved(photo, shave, files) for photo in common_parts([found])]
            as_floats = truth.has_16_bits or output.has_16_bits
            pair = ImagePair(files, *(photo.pixels(as_floats=as_floats) for photo in photos))
        return pair, found.allowances, (truth.peak, output.peak) != (None, None)

    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    has_16_bits, readers = False, min(_MOST_READERS, core_count())
    for pair, allowances, pair_has_16_bits in in_threads(read, pairs, readers):
        counts.update(allowances)
        examples = dict.fromkeys(allowances, pair.files.name) | examples
        has_16_bits |= pair_has_16_bits
        yield pair
    if white is not None and not has_16_bits:
        raise BappsError("--white is for files of 16 bits, and has no effect on these")
    for words, count in counts.items():
        note(f"allowed for {words}: {count:,} of {len(pairs):,} pairs, such as {examples[words]}")


def grouped(
    pairs: Iterable[ImagePair], most_pixels: int, alike: Callable[[np.ndarray, np.ndarray], bool]
) -> Iterator[list[ImagePair]]:
    """Runs of neighbouring pairs whose truths are `alike`, of up to so many pixels in all."""
    group: list[ImagePair] = []
    for pair in pairs:
        has_room = (len(group) + 1) * pair.truth[..., 0].size <= most_pixels
        if group and not (has_room and alike(pair.truth, group[0].truth)):
            yield group
            group = []
        group.append(pair)
    yield group


def as_batch(images: Sequence[np.ndarray]) -> Tensor:
    """N×3×H×W. A single image is not copied."""
    stacked = images[0][None] if len(images) == 1 else np.stack(images)
    return torch.from_numpy(stacked).permute(0, 3, 1, 2)


def measure_pairs(metric: Candidate, pairs: Sequence[FilePair], images: Sequence[Tensor]) -> Floats:
    """A distance for each pair. `images` are truths and outputs, or one truth and its outputs."""
    values = metric.distances(*images).ravel()
    if np.isnan(values).any():
        raise BappsError(f"{metric.name} gave NaN on {pairs[int(np.isnan(values).argmax())].name}")
    return values


@contextmanager
def naming_failures(metric: Candidate, pair: ImagePair) -> Iterator[None]:
    """Say on which file a metric was refused, or ran out of memory."""
    height, width = pair.truth.shape[:2]
    try:
        with _within_memory(f"run {metric.name} on {width}×{height} pixels"):
            yield
    except BappsError as error:
        raise BappsError(f"{pair.files.truth}: {error}") from error


@contextmanager
def _within_memory(task: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, cv2.error) as error:
        # On the CPU, torch and its libraries have no error type of their own for this.
        if not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        raise BappsError(
            f"too little memory to {task}: use smaller images, or a machine with more"
        ) from None


def _open(path: Path, white: int | None) -> Photo:
    photo = open_photo(path, white or FULL_WHITE)  # With a white, it keeps all 16 bits.
    if white is None and photo.is_underfilled:
        bits = next(depth for depth in (8, 10, 12, 14) if (photo.peak or 0) < 2**depth)
        raise BappsError(
            f"{path} has 16 bits, but its values end at {photo.peak}: it may hold {bits}-bit data, "
            f"or be very dark. State its white, with --white {2**bits - 1} or --white {FULL_WHITE} "
            "(white= in Python)"
        )
    return photo


def _shaved(photo: Photo, border: int, files: FilePair) -> Photo:
    if 2 * border >= min(photo.size):
        size = f"{photo.width}×{photo.height}"
        raise BappsError(f"--shave {border} leaves nothing of {files.truth}, which is {size}")
    return photo.cropped((border, border, photo.width - border, photo.height - border))
