"""Frame interpolation: each method maps two neighbouring frames to the one between them.

Blending gives the same bytes everywhere. Optical flow repeats on one machine, but OpenCV computes
it in floating point, so its last bits, and with them a few pixels, depend on the CPU.
"""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from distortions.images import Pixels, checked

Flow = Callable[[np.ndarray, np.ndarray], np.ndarray]
SMALLEST_SIDE = 32
"""DIS needs room for its patches on the coarsest level of its pyramid."""


def blend(before: Pixels, after: Pixels) -> Pixels:
    """The mean of the frames: whatever moves is seen twice."""
    _check(before, after)
    return ((before.astype(np.uint16) + after + 1) >> 1).astype(np.uint8)


def along_flow(flow: Flow, before: Pixels, after: Pixels) -> Pixels:
    """Move each frame half way along its flow to the other, and blend them."""
    _check(before, after)
    if min(before.shape[:2]) < SMALLEST_SIDE:
        raise ValueError(f"optical flow needs frames of at least {SMALLEST_SIDE} px a side")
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
        raise ValueError(f"the frames differ in size: {before.shape[:2]} and {after.shape[:2]}")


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
    "blend": blend,
    "farneback": partial(along_flow, _farneback),
    "dis": partial(along_flow, partial(_dis, cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)),
    "dis_fast": partial(along_flow, partial(_dis, cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)),
}
