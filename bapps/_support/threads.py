"""Work on every core, for jobs whose time goes to libraries that release the GIL.

Unlike processes, threads start at once and need no `__main__` guard in the caller's script. One
pool serves the whole program. A caller does any job that no thread of the pool has begun, so
nested use cannot deadlock, and work goes on after the main thread has ended and closed the pool.
"""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def core_count() -> int:
    """The cores that this process may use, within any limit of its container."""
    import loky

    return loky.cpu_count()


def in_threads(
    work: Callable[[Item], Result], jobs: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """Like `map`. It takes jobs only a little ahead of the caller, so memory stays flat."""
    workers = workers or core_count()
    turns, is_stopped = threading.Semaphore(workers), False
    pending: deque[tuple[Item, Future]] = deque()

    def in_turn(job: Item) -> Result:
        with turns:
            if is_stopped:
                raise CancelledError
            return work(job)

    def oldest() -> Result:
        job, future = pending[0]
        result = in_turn(job) if future.cancel() else future.result()
        pending.popleft()
        return result

    try:
        for job in jobs:
            pending.append((job, _submit(in_turn, job)))
            if len(pending) > 2 * workers:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        is_stopped = True
        _finish([future for _, future in pending])


def share(work: Callable[[Item], object], jobs: Sequence[Item], workers: int) -> None:
    """Call `work` on every job, in any order, on the calling thread and `workers - 1` others.

    Each takes the next job when it is free. So a core that another process keeps busy does fewer.
    """
    remaining = iter(jobs)

    def take_jobs() -> None:
        for job in remaining:
            work(job)

    helpers = [_submit(take_jobs) for _ in range(min(workers, len(jobs)) - 1)]
    try:
        take_jobs()
    finally:
        begun = _finish(helpers)
    for helper in begun:
        helper.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Its threads last, since a job may be shorter than starting one. A fork has its own pool."""
    return ThreadPoolExecutor(32 + 4 * (os.cpu_count() or 1), "bapps")


def _submit(work: Callable[..., Result], *arguments: object) -> Future[Result]:
    try:
        return _pool(os.getpid()).submit(work, *arguments)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return Future()  # which no thread will begin


def _finish(futures: Sequence[Future]) -> list[Future]:
    """Cancel those that have not begun. Wait for the others, and return them."""
    begun = [future for future in futures if not future.cancel()]
    for future in begun:
        future.exception()
    return begun
