"""Where tasks run: local processes, or a Dask cluster."""

import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import cv2
import loky
import numpy as np
import psutil
import threadpoolctl

from bapps._support.errors import BappsError, require
from bapps._support.threads import core_count

Item = TypeVar("Item")

_CONNECT_SECONDS = 20
_may_fork = ContextVar("may_fork", default=False)


@dataclass
class Workers:
    executor: Executor
    count: Callable[[], int]

    def each(
        self, items: Iterable[Item], submit: Callable[[Executor, Item], Future]
    ) -> Iterator[tuple[Item, Future]]:
        """Yield each item as it ends. Only a few wait at a time, however many there are."""
        running: dict[Future, Item] = {}

        def finished() -> Iterator[tuple[Item, Future]]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future

        for item in items:
            running[submit(self.executor, item)] = item
            if len(running) > 2 * max(1, self.count()):
                yield from finished()
        while running:
            yield from finished()


@contextmanager
def forking() -> Iterator[None]:
    """Let local workers start as forks, which saves loading everything again.

    That is safe only while no library has started threads, so only the command line asks for it.
    """
    token, threads = _may_fork.set(True), cv2.getNumThreads()
    cv2.setNumThreads(1)  # A fork would wait for ever on threads that OpenCV had started.
    try:
        yield
    finally:
        _may_fork.reset(token)
        cv2.setNumThreads(threads)


@contextmanager
def local_workers(count: int | None) -> Iterator[Workers]:
    if count is not None and count < 1:
        raise BappsError(f"the number of workers must be 1 or more, not {count}")
    processes = count or core_count()
    # Unlike the standard pool, loky's needs no `__main__` guard and can send a notebook's classes.
    forks = _may_fork.get() and sys.platform == "linux" and "torch" not in sys.modules
    context = multiprocessing.get_context("fork") if forks else None
    pool = loky.ProcessPoolExecutor(
        processes, context=context, initializer=_start, initargs=(os.getpid(),)
    )
    try:
        with _holding_ctrl_c():
            pool.submit(int)  # Workers start now, while the photos are being read.
        yield Workers(pool, lambda: processes)
    except BrokenExecutor as error:
        raise ChildProcessError(
            "a worker was killed, perhaps for lack of memory; the same command resumes, and "
            "fewer --workers need less"
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    distributed = require("distributed", "cluster", "--scheduler")
    with distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False) as client:
        try:
            yield Workers(client.get_executor(pure=False), lambda: sum(client.nthreads().values()))
        except distributed.KilledWorker as error:
            raise ChildProcessError(
                "one task killed several workers, perhaps for lack of memory; the same command "
                "resumes"
            ) from error


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """Block Ctrl-C. Workers inherit that, so none is interrupted while it is still starting."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the parent ends its workers.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    import bapps.building.worker  # noqa: F401

    os.environ["OMP_NUM_THREADS"] = "1"  # For torch, should an operator load it.
    threadpoolctl.threadpool_limits(1)
    cv2.setNumThreads(1)
    # loky takes a growth of 300 MB for a leak and restarts the worker, which reloads any model.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    gc.freeze()
    # Once it has freed a block this large, glibc keeps each batch's memory for the next.
    np.empty(30 * 2**20, np.uint8)


def _end_with(parent: int) -> None:
    """A parent that is killed outright cannot end its workers, so they watch it."""
    try:
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    finally:
        os._exit(1)
