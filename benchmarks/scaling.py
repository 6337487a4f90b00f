"""The share of a metric's call that more cores cannot shorten, which two cores can show.

Each call divides its work as for 16 threads, and wakes them, but one thread does all the jobs.
Serial time is all time outside work that has a job for every thread, and inside it the time that
holds the GIL. Another thread finds that by asking for the GIL at random moments. Linux only.
"""

import random
import resource
import threading
import time
from collections.abc import Callable, Sequence
from unittest import mock

import torch

import bapps
from bapps._support import threads
from benchmarks.harness import table
from benchmarks.metrics import crops

THREADS, SECONDS = 16, 1.5
# The metric, the number of rows, their side in pixels, and the images in a row.
CASES = (
    ("lpips-alex", 256, 64, 3),
    ("lpips-alex", 2, 512, 2),
    ("lpips-vgg", 32, 64, 3),
    ("fsim", 128, 64, 2),
)


class Stopwatch:
    """Stands in for `threads.share`."""

    def __init__(self) -> None:
        self.wake, self.is_sharing, self.is_done = threads.share, False, False
        self.shared_seconds, self.had_to_wait = 0.0, [False]

    def share(self, work: Callable[[object], object], jobs: Sequence[object], workers: int) -> None:
        self.wake(lambda _: None, jobs, workers)
        self.is_sharing, start = len(jobs) >= workers, time.perf_counter()
        for job in jobs:
            work(job)
        self.shared_seconds += self.is_sharing * (time.perf_counter() - start)
        self.is_sharing = False

    def ask_for_the_gil(self) -> None:
        """A sleep blocks a thread once. It blocks again if the GIL is taken when it wakes."""
        while not self.is_done:
            was_sharing, before = self.is_sharing, _blockings()
            time.sleep(random.uniform(1e-4, 5e-4))
            if was_sharing and self.is_sharing:
                self.had_to_wait.append(_blockings() - before > 1)


def _blockings() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def serial_shares(call: Callable[[], object]) -> tuple[float, float, float]:
    """Return a call's seconds, its share on one thread, and its further share under the GIL."""
    watch = Stopwatch()
    with (
        mock.patch.object(torch, "get_num_threads", lambda: THREADS),
        mock.patch.object(threads, "share", watch.share),
    ):
        call()
        call()
        asker = threading.Thread(target=watch.ask_for_the_gil)
        asker.start()
        watch.shared_seconds, calls, start = 0.0, 0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < SECONDS:
            call()
            calls += 1
        watch.is_done = True
        asker.join()
    shared = watch.shared_seconds / seconds
    return seconds / calls, 1 - shared, shared * sum(watch.had_to_wait) / len(watch.had_to_wait)


def main() -> None:
    torch.set_num_threads(1)
    lines = []
    for name, count, size, images in CASES:
        metric, sides = bapps.metric(name, (0, 1)), crops(count, size)[:images]
        for kind, given in (("uint8", sides), ("floats", sides / 255)):
            seconds, *shares = serial_shares(lambda: metric.compare(*given))  # noqa: B023
            work = f"{count} {'pairs' if images == 2 else 'triplets'} of {size} px, {kind}"
            percents = [f"{share:.1%}" for share in (*shares, sum(shares))]
            lines.append([name, work, 1000 * seconds, *percents])
    header = ["Metric", "Work", "ms on one core", "On one thread", "Under the GIL", "Serial"]
    table(f"The serial share of a call that is divided for {THREADS} threads", header, lines)


if __name__ == "__main__":
    main()
