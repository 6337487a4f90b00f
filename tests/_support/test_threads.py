import itertools
import subprocess
import sys
import threading
import time

import pytest

from bapps._support.threads import in_threads, share


@pytest.mark.parametrize("count", [0, 1, 5, 1000])
def test_every_job_is_done_once(count):
    seen = []
    share(seen.append, range(count), 3)
    assert sorted(seen) == list(range(count))
    assert list(in_threads(str, range(count), 3)) == list(map(str, range(count)))


def test_an_error_in_another_thread_reaches_the_caller():
    caller, both = threading.current_thread(), threading.Barrier(2, timeout=60)

    def work(_):
        both.wait()
        if threading.current_thread() is not caller:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        share(work, range(2), 2)


def test_as_many_jobs_run_at_once_as_there_are_workers():
    together, running, counts = threading.Barrier(3, timeout=60), set(), []
    begun = itertools.count()

    def work(job):
        running.add(job)
        counts.append(len(running))
        if next(begun) < 3:  # Later jobs begin in any order, so three may never meet.
            together.wait()
        time.sleep(0.002)
        running.remove(job)

    list(in_threads(work, range(30), 3))
    assert max(counts) == 3


def test_nothing_runs_far_ahead_or_after_the_caller_has_stopped():
    begun, ended = [], []
    results = in_threads(lambda job: (begun.append(job), ended.append(job)), itertools.count(), 2)
    next(results)
    results.close()
    assert 1 <= len(begun) == len(ended) <= 5


def test_nested_work_ends_when_it_fills_the_pool():
    def inner(_):
        return sum(in_threads(int, "123", 2))

    assert list(in_threads(inner, range(400), 200)) == [6] * 400


LATE = """
import atexit, os, threading, torch, bapps
from bapps._support.threads import in_threads
torch.set_num_threads(2)
mini, images = bapps.metric("mini"), torch.randint(256, (2, 4, 3, 32, 32)).byte()

def measure(when):
    values = [bapps.metric("fsim")(*images).sum(), mini(*images).sum()]
    print(when, *map(float, values), *in_threads(int, "12", 2), flush=True)

def outliving():
    threading.main_thread().join()
    measure("thread")
    if not os.fork():
        measure("fork")
        os._exit(0)
    os.wait()

threading.Thread(target=outliving).start()
atexit.register(measure, "exit")
"""


def test_a_first_call_works_after_the_main_thread_has_ended():
    done = subprocess.run([sys.executable, "-c", LATE], capture_output=True, text=True)
    found = dict(line.split(maxsplit=1) for line in done.stdout.splitlines())
    assert {"thread", "exit"} <= found.keys(), done.stderr  # Python 3.12 refuses so late a fork
    assert len(set(found.values())) == 1
