"""Where tasks run: in local processes or on a Dask cluster, with networks on which device."""

import gc
import importlib
import json
import math
import multiprocessing
import operator
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import cv2
import loky
import numpy as np
import psutil
import threadpoolctl

from bapps._support.errors import BappsError, require
from bapps._support.threads import core_count
from bapps.store.record import Record
from generators.modules.placement import Placement, chosen_device, hosting

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_SECONDS = 20
_TORCH_OPERATORS = ("module", "spandrel", "vae")
_DEVICES_OF_EACH_WORKER = {"cpu"}
"""There every worker runs a copy on one thread, so the number of workers changes no pixel."""
_may_fork = ContextVar("may_fork", default=False)


@dataclass
class Workers:
    executor: Executor
    count: Callable[[], int]
    run: Callable[[Callable[[], Any]], Any] = operator.call
    """Makes each call, in the worker."""

    def each(
        self, items: Iterable[Item], call_for: Callable[[Item], Callable[[], Result]]
    ) -> Iterator[tuple[Item, Result]]:
        """Run each item's call in a worker, and yield the results as they come.

        Only a few calls wait at a time, however many items there are.
        """
        running: dict[Future, Item] = {}

        def finished() -> Iterator[tuple[Item, Result]]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

        for item in items:
            running[self.executor.submit(self.run, call_for(item))] = item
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
def cluster_workers(address: str, device: str | None) -> Iterator[Workers]:
    distributed = require("distributed", "cluster", "--scheduler")
    with distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False) as client:
        try:
            executor, run = client.get_executor(pure=False), Placement(device).run
            yield Workers(executor, lambda: sum(client.nthreads().values()), run)
        except distributed.KilledWorker as error:
            raise ChildProcessError(
                "one task killed several workers, perhaps for lack of memory; the same command "
                "resumes"
            ) from error


@contextmanager
def sharing_networks(workers: Workers, record: Record, device: str | None) -> Iterator[Workers]:
    """Local workers whose networks run on `device`. On a GPU they share this process's copy."""
    specs = json.dumps([design.distortion for design in record.designs.values()])
    uses_torch = any(f'"name": "{name}"' in specs for name in _TORCH_OPERATORS)
    if uses_torch and chosen_device(device).type not in _DEVICES_OF_EACH_WORKER:
        with hosting(device) as placement:
            yield replace(workers, run=placement.run)
    else:
        yield replace(workers, run=Placement(device).run)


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
    # Loaded now, while the photos are being hashed, and so that the limits below reach its BLAS.
    importlib.import_module("bapps.building.worker")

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
