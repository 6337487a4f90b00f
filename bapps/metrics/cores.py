"""Sharing a metric's compiled loops among as many threads as torch may use.

Each thread takes the next job when it is free, and sleeps when none is left. So a core that another
process keeps busy does fewer jobs, where torch's own threads would all wait for it.
"""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")

# Enough for the threads to finish together, and few enough that handing them out costs little.
JOBS_PER_THREAD = 4

_this_thread = threading.local()


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Threads that last, since a job may take less time than starting one. A fork gets its own."""
    return ThreadPoolExecutor(os.cpu_count(), "bapps-metric")


def thread_count() -> int:
    """The threads that `share` would use. Work that is itself being shared gets one."""
    return 1 if getattr(_this_thread, "is_sharing", False) else torch.get_num_threads()


def share(work: Callable[[Item], object], jobs: Sequence[Item]) -> None:
    """Call `work` on every job, in any order. It should spend its time outside the GIL."""
    remaining = iter(jobs)
    threads = min(thread_count(), len(jobs))
    if threads < 2:
        for job in remaining:
            work(job)
        return

    def take_jobs() -> None:
        _this_thread.is_sharing = True
        try:
            for job in remaining:
                work(job)
        finally:
            _this_thread.is_sharing = False

    helpers = [_helpers(os.getpid()).submit(take_jobs) for _ in range(threads - 1)]
    try:
        take_jobs()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def spans(count: int, parts: int) -> list[tuple[int, int]]:
    """Cut `range(count)` into at most `parts` nearly equal `(start, stop)` pairs."""
    parts = max(1, min(parts, count))
    return [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def share_range(loop: Callable[..., object], count: int, *arguments: object) -> None:
    """Call `loop(*arguments, start, stop)` on spans that together cover `range(count)`."""
    threads = thread_count()
    if threads == 1:
        loop(*arguments, 0, count)
    else:
        share(lambda span: loop(*arguments, *span), spans(count, JOBS_PER_THREAD * threads))
