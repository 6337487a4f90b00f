"""Finding the photos that show one scene, without comparing every two.

All photos' codes are sorted several times, each time with other bits leading, and only neighbours
in a sorted list are compared (Charikar, 2002). Two photos with codes in common are then checked.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from bapps._support.groups import Groups
from bapps.photos.landmarks import TURNS, codes_of, reordered_bits, turned_codes
from bapps.photos.signatures import SIDE, Signature

_SORTS = 8
_SORTS_OF_TURNED = 2
"""A turned photo is nearly always a plain copy, whose codes are easy to find."""
_NEIGHBOURS = 2
_MOST_BITS_APART = 12
_LEAST_LANDMARKS_IN_COMMON = 2
_MOST_FAILED_CHECKS = 8
"""For each photo. This bounds the work on a collection in which everything looks alike."""


def group_by_scene(signatures: Sequence[str]) -> list[int]:
    """A number for each signature, equal for those of one scene. Their order does not matter."""
    texts = sorted(set(signatures))
    photos = [Signature.from_text(text) for text in texts]
    scenes = Groups()
    for first, second in _overlapping_tiles(photos):
        scenes.join(first, second)
    failures: Counter[int] = Counter()
    for first, second, turn in _candidates(photos):
        has_tries = min(failures[first], failures[second]) < _MOST_FAILED_CHECKS
        if has_tries and scenes.least(first) != scenes.least(second):
            if photos[first].shows_same_scene(photos[second], turn):
                scenes.join(first, second)
            else:
                failures.update((first, second))
    numbers = {text: scenes.least(position) for position, text in enumerate(texts)}
    return [numbers[text] for text in signatures]


def _overlapping_tiles(photos: Sequence[Signature]) -> Iterator[tuple[int, int]]:
    """Two photos, of which the second's miniature begins with the last lines of the first's.

    Tiles that are cut from one picture overlap like this, also where they are too smooth to have
    landmarks, if their stride is a whole number of the miniature's pixels.
    """
    for order in ("C", "F"):  # Row by row, then column by column.
        texts = [photo.miniature.tobytes(order) for photo in photos]
        by_start = {text[: 2 * SIDE]: position for position, text in enumerate(texts)}
        for first, text in enumerate(texts):
            for end in (text[line * SIDE :] for line in range(1, SIDE - 1)):
                second = by_start.get(end[: 2 * SIDE])
                # Flat parts and stripes are equal in unrelated pictures too.
                is_match = second is not None and texts[second].startswith(end)
                if is_match and len(set(end)) > 2 and end[SIDE:] != end[:-SIDE]:
                    yield first, by_start[end[: 2 * SIDE]]


def _candidates(photos: Sequence[Signature]) -> Iterator[tuple[int, int, int]]:
    """Two photos and the second's turn, with the likeliest first."""
    if len(photos) < 2:
        return
    none = np.empty(0, np.uint64)
    wholes = [codes_of(photo.miniature) for photo in photos]
    parts = [none if photo.landmarks is None else photo.landmarks["code"] for photo in photos]
    for codes, least in ((wholes, 1), (parts, _LEAST_LANDMARKS_IN_COMMON)):
        owners = np.repeat(np.arange(len(photos)), [len(each) for each in codes])
        every, found = np.concatenate(codes), []
        for turn in TURNS:
            first, second = owners[_near_pairs(every, turn)]
            pairs, counts = np.unique(first * len(photos) + second, return_counts=True)
            likely = counts >= least
            found += [
                (-count, *divmod(pair, len(photos)), turn)
                for pair, count in zip(pairs[likely].tolist(), counts[likely].tolist(), strict=True)
            ]
        yield from ((first, second, turn) for _, first, second, turn in sorted(found))


def _near_pairs(codes: np.ndarray, turn: int) -> np.ndarray:
    """2×N positions of codes that differ in few bits, once the second is turned."""
    count = len(codes)
    every = np.concatenate([codes, turned_codes(codes, turn)]) if turn else codes
    # A code's position replaces its last bits, so that one plain sort gives the order.
    position_mask = np.uint64(2 ** len(every).bit_length() - 1)
    found = []
    for sort in range(_SORTS_OF_TURNED if turn else _SORTS):
        keys = reordered_bits(every, _bit_order(sort)) & ~position_mask
        order = (np.sort(keys | np.arange(len(every), dtype=np.uint64)) & position_mask).astype(int)
        in_order = every[order]
        for step in range(1, _NEIGHBOURS + 1):
            apart = np.bitwise_count(in_order[:-step] ^ in_order[step:])
            near = np.flatnonzero(apart <= _MOST_BITS_APART)
            first, second = np.sort([order[near], order[near + step]], axis=0)
            wanted = (first < count) & (second >= count) if turn else slice(None)
            found.append(first[wanted] * count + second[wanted] % count)
    # Without the counts, NumPy would use a hash table, which for millions is far slower.
    pairs, _ = np.unique(np.concatenate(found), return_counts=True)
    return np.array(np.divmod(pairs, max(1, count)))


def _bit_order(sort: int) -> np.ndarray:
    """A shuffle that mostly puts low frequencies in the leading bits, since they are steadiest."""
    frequency = np.add(*np.indices((8, 8))).ravel()
    chance = np.frombuffer(hashlib.sha512(bytes([sort])).digest(), np.uint8)
    return np.argsort(-(3 * frequency + chance % 23), kind="stable")
