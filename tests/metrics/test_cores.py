import threading

import pytest
import torch

from bapps.metrics.cores import share, share_range, thread_count


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


@pytest.mark.parametrize("count", [0, 1, 5, 1000])
def test_every_number_is_covered_once(count):
    seen = []
    share_range(lambda start, stop: seen.extend(range(start, stop)), count)
    assert sorted(seen) == list(range(count))


def test_shared_work_is_not_shared_again():
    counts = []
    share(lambda _: counts.append(thread_count()), range(4))
    assert (counts, thread_count()) == ([1] * 4, 3)


def test_an_error_in_another_thread_reaches_the_caller():
    caller, both = threading.current_thread(), threading.Barrier(2, timeout=60)

    def work(_):
        both.wait()
        if threading.current_thread() is not caller:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        share(work, range(2))
