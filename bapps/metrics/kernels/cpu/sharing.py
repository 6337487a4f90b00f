"""Dividing a kernel's work among as many threads as torch may use."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from _bapps_common.compiled import compiled
from bapps._support import threads

# Enough for the threads to finish together, and few enough that handing them out costs little.
JOBS_PER_THREAD = 4

Arrays = tuple[np.ndarray, ...]
Numbers = Any
"""A step's integers. Its loop gets them as an array."""


class Step(NamedTuple):
    """A part of a network's pass: `loop(arrays, numbers, job, jobs)`, for each of its jobs.

    The arrays are up to four, each contiguous float32 with four axes.
    """

    loop: Callable[[Arrays, Numbers, int, int], None]
    jobs: int
    arrays: Arrays
    numbers: Sequence[int] = ()


def thread_count() -> int:
    return torch.get_num_threads()


def jobs_for(count: int) -> int:
    """Into how many jobs to cut so many lines or pixels."""
    return min(count, JOBS_PER_THREAD * thread_count())


@compiled
def span(count: int, job: int, jobs: int) -> tuple[int, int]:
    """The start and the stop of one job's part of `range(count)`."""
    return count * job // jobs, count * (job + 1) // jobs


def share(work: Callable[[Any], object], jobs: Sequence[object]) -> None:
    """Call `work` on every job, in any order. It should spend its time outside the GIL."""
    threads.share(work, jobs, thread_count())


def share_range(
    loop: Callable[..., object], count: int, *arguments: object, jobs: int | None = None
) -> None:
    """Call `loop(*arguments, start, stop)` on spans that together cover `range(count)`."""
    parts = 1 if thread_count() == 1 else max(1, jobs_for(count) if jobs is None else jobs)
    share(lambda job: loop(*arguments, *span.py_func(count, job, parts)), range(parts))
