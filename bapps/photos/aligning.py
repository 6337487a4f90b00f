"""Making outputs comparable with their ground truth: a lost colour profile, a trimmed border.

Where a file can be read in two ways, the reading nearer to the truth counts. That is decided in
integers, so that every machine decides alike.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from bapps.photos.photo import Box, Photo

MOST_TRIMMED = 64
"""Pixels by which a side may differ. Beyond that, or a quarter of the side, it is another scale."""
_WINDOW = 256


def why_sizes_differ(truth: Sequence[int], output: Sequence[int], crop: bool) -> str | None:
    """Why an output of this width and height cannot be compared with its truth, if it cannot."""
    if tuple(truth) == tuple(output):
        return None
    sizes = "is {}×{}, but its truth is {}×{}".format(*output, *truth)
    if any(abs(a - b) > min(MOST_TRIMMED, a // 4) for a, b in zip(truth, output, strict=True)):
        return f"{sizes}, which is more than a trimmed border: resize it"
    fix = "to compare what they share, add --crop (crop=True in Python, crop = true in a manifest)"
    return None if crop else f"{sizes}: {fix}"


def align(truth: Photo, outputs: Sequence[Photo]) -> list[Photo]:
    """Return the truth and its outputs, cut to the part that all have, and in the same colours.

    An output of another size starts at the truth's top left corner, as after cropping to a multiple
    of the scale, or lies in its middle, as after shaving a border. One without a colour profile is
    in sRGB, or in the truth's colour space.
    """
    placed = [(truth, 0, 0), *(_place(truth, output) for output in outputs)]
    left, top = max(x for _, x, _ in placed), max(y for _, _, y in placed)
    right = min(x + photo.width for photo, x, _ in placed)
    bottom = min(y + photo.height for photo, _, y in placed)
    return [photo.cropped(_moved((left, top, right, bottom), x, y)) for photo, x, y in placed]


def _place(truth: Photo, output: Photo) -> tuple[Photo, int, int]:
    """The likeliest reading of an output, and where its top left corner lies in the truth."""
    middle = int((truth.width - output.width) / 2), int((truth.height - output.height) / 2)
    readings = [output, *filter(None, [output.with_profile_of(truth)])]
    options = [(r, x, y) for r, (x, y) in itertools.product(readings, sorted({(0, 0), middle}))]
    if len(options) == 1:
        return options[0]
    # A window in the middle of the part that both have, wherever the output lies.
    spans = []
    for ours, theirs, shift in zip(truth.size, output.size, middle, strict=True):
        start, stop = max(0, shift), min(ours, theirs, theirs + shift)
        margin = max(0, (stop - start - _WINDOW) // 2)
        spans.append((start + margin, stop - margin))
    window = spans[0][0], spans[1][0], spans[0][1], spans[1][1]
    wanted = truth.cut(window).astype(np.int64)
    return min(options, key=lambda o: np.abs(o[0].cut(_moved(window, *o[1:])) - wanted).sum())


def _moved(box: Box, x: int, y: int) -> Box:
    return box[0] - x, box[1] - y, box[2] - x, box[3] - y
