"""Work on every core, for jobs whose time goes to libraries that release the GIL.

Unlike processes, threads start at once and need no `__main__` guard in the caller's script.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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
    pending: deque[Future[Result]] = deque()
    threads = ThreadPoolExecutor(workers)
    try:
        for job in jobs:
            pending.append(threads.submit(work, job))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)
