"""Frame interpolation: each method maps two neighbouring frames to the one between them.

`repeat`, `blend` and `blocks` give the same bytes everywhere. Optical flow repeats on one machine,
but OpenCV computes it in floating point, so its last bits, and with them a few pixels, depend on
the CPU.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import cv2
import numpy as np

from distortions import SpecError, exact
from distortions.images import Pixels, checked

Flow = Callable[[np.ndarray, np.ndarray], np.ndarray]
SMALLEST_SIDE = 32
"""DIS needs room for its patches on the coarsest level of its pyramid."""
_BLOCK = 16
_MOVES = np.array(list(product((0, 1, -1, 2, -2, 3, -3, 5, -5, 8, -8, 12, -12), repeat=2)))
"""How far, down and across, a block may move in half the time between the frames."""
_MOVE_COST = _BLOCK**2 // 4
"""Added to a match's error for each pixel moved, so that noise does not move a flat block."""


def repeat(before: Pixels, after: Pixels) -> Pixels:
    """The earlier frame: sharp, but whatever moves is in the wrong place."""
    _check(before, after)
    return before.copy()


def blend(before: Pixels, after: Pixels) -> Pixels:
    """The mean of the frames: whatever moves is seen twice."""
    _check(before, after)
    return ((before.astype(np.uint16) + after + 1) >> 1).astype(np.uint8)


def along_blocks(before: Pixels, after: Pixels) -> Pixels:
    """Block matching, as in a television: outlines break where neighbouring blocks disagree.

    Each block takes the move for which the earlier frame, a move back, best matches the later
    one, a move on.
    """
    _check(before, after)
    height, width = before.shape[:2]
    rim, below, beside = int(_MOVES.max()), -height % _BLOCK, -width % _BLOCK
    first, second = (
        cv2.copyMakeBorder(frame, rim, rim + below, rim, rim + beside, cv2.BORDER_REPLICATE)
        for frame in (before, after)
    )
    first_luma, second_luma = exact.luma(first), exact.luma(second)

    def moved(luma: np.ndarray, down: int, across: int) -> np.ndarray:
        return luma[rim + down :, rim + across :][: height + below, : width + beside]

    errors = []
    for move in _MOVES:
        difference = cv2.absdiff(moved(first_luma, *-move), moved(second_luma, *move))
        # These running sums may wrap around in a huge frame; their differences are still right.
        corners = cv2.integral(difference)[::_BLOCK, ::_BLOCK]
        errors.append(np.diff(np.diff(corners, axis=0), axis=1) + _MOVE_COST * np.abs(move).sum())
    best = _MOVES.T.astype(np.int16)[:, np.argmin(errors, axis=0)]
    down, across = best.repeat(_BLOCK, axis=1).repeat(_BLOCK, axis=2)[:, :height, :width]
    rows, columns = np.ogrid[rim : rim + height, rim : rim + width]
    return blend(first[rows - down, columns - across], second[rows + down, columns + across])


def along_flow(flow: Flow, before: Pixels, after: Pixels) -> Pixels:
    """Move each frame half way along its flow to the other, and blend them."""
    _check(before, after)
    if min(before.shape[:2]) < SMALLEST_SIDE:
        raise SpecError(f"optical flow needs frames of at least {SMALLEST_SIDE} px a side")
    first, second = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (before, after))
    return blend(_half_way(before, flow(first, second)), _half_way(after, flow(second, first)))


def _half_way(frame: Pixels, flow: np.ndarray) -> Pixels:
    """Flow is known where a pixel starts, not where it lands: find the start by one iteration."""

    def pulled(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        how = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
        return cv2.remap(values, offsets, None, how, borderMode=cv2.BORDER_REPLICATE)

    back = flow * np.float32(-0.5)
    return pulled(frame, pulled(back, back))


def _check(before: Pixels, after: Pixels) -> None:
    if checked(before).shape != checked(after).shape:
        raise SpecError(f"the frames differ in size: {before.shape[:2]} and {after.shape[:2]}")


def _farneback(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    start = np.zeros((*first.shape, 2), np.float32)
    return cv2.calcOpticalFlowFarneback(
        first,
        second,
        start,
        pyr_scale=0.5,
        levels=4,
        winsize=15,
        iterations=2,
        poly_n=5,
        poly_sigma=1.1,
        flags=0,
    )


def _dis(preset: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return cv2.DISOpticalFlow.create(preset).calc(first, second, None)  # type: ignore[call-overload]


METHODS: dict[str, Callable[[Pixels, Pixels], Pixels]] = {
    "repeat": repeat,
    "blend": blend,
    "blocks": along_blocks,
    "farneback": partial(along_flow, _farneback),
    "dis": partial(along_flow, partial(_dis, cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)),
    "dis_fast": partial(along_flow, partial(_dis, cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)),
}
# These compute in floating point, so their bytes depend on the CPU's vector instructions.
OPTICAL_FLOW = {"farneback", "dis", "dis_fast"}
