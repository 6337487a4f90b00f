"""Where tasks run: in local processes or on a Dask cluster, with networks on which device."""

import gc
import importlib
import json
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
from dataclasses import dataclass, replace
from typing import TypeVar

import cv2
import loky
import numpy as np
import psutil
import threadpoolctl

from bapps._support.errors import BappsError, require
from bapps._support.threads import core_count
from bapps.store.record import Record
from generators.modules.placement import Host, Line, Placement, chosen_device

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_SECONDS = 20
_POLL_SECONDS = 0.02
_TORCH_OPERATORS = ("module", "spandrel", "vae")
_DEVICES_OF_EACH_WORKER = {"cpu"}
"""Devices on which each worker runs its own copy of a network. It is shared on any other."""
_may_fork = ContextVar("may_fork", default=False)


@dataclass
class Workers:
    executor: Executor
    count: Callable[[], int]
    host: Host | None = None
    """Lets local workers have their networks run in this process."""
    placement: Placement = Placement()  # noqa: RUF009  (it is a tuple)

    def with_networks(self, record: Record, device: str | None) -> "Workers":
        """These workers, with networks on `device`. On a GPU, local workers share one copy."""
        specs = json.dumps([design.distortion for design in record.designs.values()])
        in_host = (
            self.host is not None
            and any(f'"name": "{name}"' in specs for name in _TORCH_OPERATORS)
            and chosen_device(device).type not in _DEVICES_OF_EACH_WORKER
        )
        return replace(self, placement=Placement(device, in_host))

    def each(
        self, items: Iterable[Item], call_for: Callable[[Item], Callable[[], Result]]
    ) -> Iterator[tuple[Item, Result]]:
        """Run each item's call in a worker, and yield the results as they come.

        Only a few calls wait at a time, however many items there are.
        """
        running: dict[Future, Item] = {}

        def finished() -> Iterator[tuple[Item, Result]]:
            while self.host and self.placement.in_host and not any(map(Future.done, running)):
                self.host.serve(_POLL_SECONDS)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

        for item in items:
            running[self.executor.submit(self.placement.run, call_for(item))] = item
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
    # A fork of a process that has loaded torch can hang, and cannot use a GPU.
    forks = _may_fork.get() and sys.platform == "linux" and "torch" not in sys.modules
    context = multiprocessing.get_context("fork") if forks else loky.backend.get_context()
    host = Host(context)
    # Unlike the standard pool, loky's needs no `__main__` guard and can send a notebook's classes.
    pool = loky.ProcessPoolExecutor(
        processes, context=context, initializer=_start, initargs=(os.getpid(), host.line)
    )
    try:
        with _holding_ctrl_c(), host.line.pipe:
            pool.submit(int)  # All workers start now, while the photos are being read.
        yield Workers(pool, lambda: processes, host)
    except BrokenExecutor as error:
        raise ChildProcessError(
            "a worker was killed, perhaps for lack of memory; the same command resumes, and "
            "fewer --workers need less"
        ) from error
    finally:
        pool.shutdown(kill_workers=True)
        host.pipe.close()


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


def checked_device(device: str | None) -> str | None:
    """Refuse a device that is not there. Asking loads torch, which most builds can do without."""
    if device not in (None, "cpu"):
        from bapps._support.devices import choose_device

        choose_device(device)
    return device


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


def _start(parent: int, line: Line) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the parent ends its workers.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    line.connect()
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
