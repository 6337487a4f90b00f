"""Making an output comparable with its ground truth.

Many tools drop a file's orientation, colour profile or transparency. Some apply it first, and
others ignore it. So whatever only one file of a pair has is tried in each way, and the reading in
which the two are nearest counts. The place of a trimmed output is found alike. Pixels are
compared as integers, so that every machine decides the same.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bapps._support.errors import BappsError
from bapps.photos.colour import BLACK, WHITE, Colour
from bapps.photos.photo import Box, Photo

MOST_TRIMMED = 64
"""Pixels by which a side may differ. Beyond that, or a quarter of the side, it is another scale."""
_MIDDLE_SIDE = 256


class Match(NamedTuple):
    """One way to read a pair. The output's top left corner lies at `x`, `y` in the truth."""

    truth: Photo
    output: Photo
    x: int
    y: int
    allowances: tuple[str, ...] = ()
    """What this reading allows for, in words."""

    @property
    def backgrounds(self) -> tuple[Colour | None, Colour | None]:
        return self.truth.convert.background, self.output.convert.background

    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """The same sparse grid of pixels from both."""
        truth, output = (photo.sampled().astype(np.int32) for photo in common_parts([self]))
        return truth, output

    def allowing(self, words: str, **photos: Photo) -> "Match":
        return self._replace(allowances=(*self.allowances, words), **photos)  # type: ignore[arg-type]


def why_sizes_differ(truth: Sequence[int], output: Sequence[int], crop: bool) -> str | None:
    """Why an output of this width and height cannot be compared with its truth, if it cannot."""
    if tuple(truth) == tuple(output):
        return None
    sizes = "is {}×{}, but its truth is {}×{}".format(*output, *truth)
    if any(abs(a - b) > min(MOST_TRIMMED, a // 4) for a, b in zip(truth, output, strict=True)):
        return f"{sizes}, which is more than a trimmed border: resize it"
    fix = "to compare what they share, add --crop (crop=True in Python, crop = true in a manifest)"
    return None if crop else f"{sizes}: {fix}"


def match(truth: Photo, output: Photo, crop: bool) -> Match:
    """The reading in which two photos are nearest. In a tie, the files are taken at their word."""
    readings = [
        laid
        for placed in _placings(truth, output, crop)
        for coloured in _profiles(placed)
        for laid in _backgrounds(coloured)
    ]
    if len(readings) == 1:
        return readings[0]
    gaps = [(np.abs(np.subtract(*each.samples())).mean(), each) for each in readings]
    least, best = min(gaps, key=lambda entry: entry[0])
    # Where readings on one background are about as near, the middle of the picture decides. The
    # rows of stored datasets were aligned by it alone, and must come out the same.
    close = [
        (gap, r) for gap, r in gaps if gap <= 1.5 * least and r.backgrounds == best.backgrounds
    ]
    return min(close, key=lambda entry: (_gap_in_the_middle(entry[1]), entry[0]))[1]


def align(truth: Photo, outputs: Sequence[Photo], crop: bool) -> list[Photo]:
    """Return the truth and its outputs, cut to the part that all have, and read alike."""
    matches = [match(truth, output, crop) for output in outputs]
    # The truth keeps its own reading if any output matched that, and else takes the first match's.
    if all(each.truth.convert != truth.convert for each in matches):
        truth = matches[0].truth
    return common_parts([_with_truth(each, truth) for each in matches])


def common_parts(matches: Sequence[Match]) -> list[Photo]:
    """The truth that these matches share, and their outputs, cut to the part that all have."""
    placed = [(matches[0].truth, 0, 0), *((each.output, each.x, each.y) for each in matches)]
    left, top = max(x for _, x, _ in placed), max(y for _, _, y in placed)
    right = min(x + photo.width for photo, x, _ in placed)
    bottom = min(y + photo.height for photo, _, y in placed)
    return [photo.cropped(_moved((left, top, right, bottom), x, y)) for photo, x, y in placed]


def _gap_in_the_middle(pair: Match) -> float:
    """The mean difference in a window that both have, wherever the output lies."""
    spans = []
    for ours, theirs in zip(pair.truth.size, pair.output.size, strict=True):
        shift = int((ours - theirs) / 2)
        start, stop = max(0, shift), min(ours, theirs, theirs + shift)
        margin = max(0, (stop - start - _MIDDLE_SIDE) // 2)
        spans.append((start + margin, stop - margin))
    window = spans[0][0], spans[1][0], spans[0][1], spans[1][1]
    wanted = pair.truth.cut(window).astype(np.int32)
    return float(np.abs(pair.output.cut(_moved(window, pair.x, pair.y)) - wanted).mean())


def _placings(truth: Photo, output: Photo, crop: bool) -> list[Match]:
    """The output in each orientation that it may have, in the truth's corner or in its middle.

    The corner is where cropping to a multiple of the scale leaves it, and the middle where shaving
    a border does.
    """
    turns = [Match(truth, output, 0, 0)]
    if output.orientation != truth.orientation:
        turned = output.turned(truth.orientation)
        turns.append(turns[0].allowing("a lost orientation", output=turned))
    elif output.orientation != 1:  # A tool may turn the pixels upright, and copy the tag as well.
        turns.append(turns[0].allowing("an orientation applied twice", output=output.turned(1)))
    placings = []
    for turn in turns:
        if not why_sizes_differ(truth.size, turn.output.size, crop):
            spare = truth.width - turn.output.width, truth.height - turn.output.height
            places = sorted({(0, 0), (int(spare[0] / 2), int(spare[1] / 2))})
            placings += [turn._replace(x=x, y=y) for x, y in places]
    if not placings:
        nearest = min((turn.output.size for turn in turns), key=lambda s: abs(s[0] - truth.width))
        raise BappsError(why_sizes_differ(truth.size, nearest, crop))
    return placings


def _profiles(pair: Match) -> Iterator[Match]:
    """Where only one has a colour profile: the other is in sRGB, or in that colour space."""
    yield pair
    photos = {"truth": pair.truth, "output": pair.output}
    for tagged, untagged in (("truth", "output"), ("output", "truth")):
        has, lacks = photos[tagged].convert, photos[untagged].convert
        if has.changes_colours and not lacks.changes_colours:
            if lacks.suits(has):
                changed = {untagged: photos[untagged].read_with(profile=has.profile)}
            else:  # A grey or CMYK profile cannot be lent to RGB, so both do without it.
                changed = {tagged: photos[tagged].read_with(profile=None)}
            yield pair.allowing("a lost colour profile", **changed)


def _backgrounds(pair: Match) -> Iterator[Match]:
    """Where only one is transparent: the other was laid over a colour, or shows what was hidden."""
    if pair.truth.is_transparent == pair.output.is_transparent:
        yield pair
        return
    side, photo = ("truth", pair.truth) if pair.truth.is_transparent else ("output", pair.output)

    def over(background: Colour | None, words: str) -> Match:
        laid = {side: photo.read_with(background=background)}
        return pair.allowing(f"lost transparency, {words}", **laid)

    yield (white := over(WHITE, "laid over white"))
    yield (black := over(BLACK, "laid over black"))
    yield over(None, "with the hidden colours showing")
    (on_white, flat), (on_black, _) = (
        each.samples()[:: 1 if side == "truth" else -1] for each in (white, black)
    )
    if colour := _other_background(on_white, on_black, flat):
        yield over(colour, "laid over #{:02x}{:02x}{:02x}".format(*colour))


def _other_background(
    on_white: np.ndarray, on_black: np.ndarray, flat: np.ndarray
) -> Colour | None:
    """The colour that the opaque image, `flat`, has where its partner is fully transparent.

    It is None if that colour is as near to black or white as the picture's other errors explain.
    Then it is an error of the output, which must be measured and not hidden.
    """
    clearness = (on_white - on_black)[..., 0]
    if not (clearness == 255).any():
        return None
    seen = np.sort(flat[clearness == 255], axis=0)
    red, green, blue = seen[len(seen) // 2].tolist()
    errors = np.abs(flat - on_white)[clearness == clearness.min()]
    is_its_own = min(max(red, green, blue), 255 - min(red, green, blue)) > 8 + 4 * errors.mean()
    return (red, green, blue) if is_its_own else None


def _with_truth(pair: Match, truth: Photo) -> Match:
    """Restate a match for another reading of its truth, such as another background.

    The output becomes that truth plus its own errors, so that all outputs can share one reference.
    """
    if pair.truth.convert == truth.convert:
        return pair
    (own, output), (wanted, _) = common_parts([pair]), common_parts([pair._replace(truth=truth)])
    moved = output.pixels().astype(np.int16) + wanted.pixels() - own.pixels()
    output = Photo.of(moved.clip(0, 255).astype(np.uint8))
    return Match(truth, output, max(0, pair.x), max(0, pair.y))


def _moved(box: Box, x: int, y: int) -> Box:
    return box[0] - x, box[1] - y, box[2] - x, box[3] - y
