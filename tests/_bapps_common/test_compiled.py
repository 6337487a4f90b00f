import importlib
import shutil
import sys
import threading
import time

import numba
import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

from _bapps_common import compiled

LOOPS = """
from _bapps_common.compiled import compiled
from own_loops.constants import FACTOR

@compiled
def scaled(value):
    return value * FACTOR

@compiled
def total(values):
    result = 0.0
    for at in range(len(values)):
        result += scaled(values[at])
    return result
"""
VALUES = np.arange(10.0)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("BAPPS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/compiled"


@pytest.fixture
def start(tmp_path, monkeypatch, cache):
    """Import the loops anew, as another process would."""
    package = tmp_path / "own_loops"
    package.mkdir()
    (package / "sums.py").write_text(LOOPS)
    (package / ".#sums.py").symlink_to("an editor's lock")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def start(factor=2):
        (package / "constants.py").write_text(f"FACTOR = {factor}")
        compiled._hash_of_sources.cache_clear()
        for name in ("own_loops", "own_loops.sums", "own_loops.constants"):
            sys.modules.pop(name, None)
        return importlib.import_module("own_loops.sums").total

    return start


def was_loaded(loop):
    return bool(loop._dispatcher.stats.cache_hits)


def test_a_loop_is_compiled_once_and_again_after_a_change_in_another_file(start):
    first, second, changed = start(), start(), start(factor=3)
    assert [first(VALUES), second(VALUES), changed(VALUES)] == [90, 90, 135]
    assert [was_loaded(loop) for loop in (first, second, changed)] == [False, True, False]


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda code: code[: len(code) // 2],
        lambda code: code[:900] + bytes([code[900] ^ 1]) + code[901:],
    ],
    ids=["emptied", "cut", "one bit"],
)
def test_a_damaged_file_is_compiled_again_and_replaced(start, cache, damage):
    start()(VALUES)
    for path in cache.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    again, later = start(), start()
    assert [again(VALUES), later(VALUES)] == [90, 90]
    assert [was_loaded(again), was_loaded(later)] == [False, True]


def test_the_code_for_another_layout_or_dtype_is_never_run(start, cache):
    start()(VALUES)
    [contiguous] = cache.glob("total-*")
    others = [np.arange(20.0)[::2], np.arange(10, dtype=np.float32)]
    assert [start()(values) for values in others] == [180, 90]
    for path in set(cache.glob("total-*")) - {contiguous}:
        shutil.copy(contiguous, path)
    assert [start()(values) for values in others] == [180, 90]


def test_the_code_for_another_cpu_is_never_run(start, monkeypatch):
    start()(VALUES)
    codegen = type(numba.core.registry.cpu_target.target_context.codegen())
    monkeypatch.setattr(codegen, "magic_tuple", lambda _: ("x86_64", "another", "+avx2"))
    loop = start()
    assert loop(VALUES) == 90
    assert not was_loaded(loop)


def test_code_from_a_debugging_run_is_not_kept_for_others(start, monkeypatch):
    with monkeypatch.context() as debugging:
        debugging.setattr(numba.config, "BOUNDSCHECK", 1)
        start()(VALUES)
    loop = start()
    assert loop(VALUES) == 90
    assert not was_loaded(loop)


def test_a_thread_that_waits_for_the_compiler_does_not_block_the_one_that_has_it(start):
    waiting, compiling = start(), start()
    thread = threading.Thread(target=waiting, args=(VALUES,), daemon=True)
    results = []

    def compile_while_the_other_waits():
        with global_compiler_lock:
            thread.start()
            time.sleep(0.05)
            results.append(compiling(VALUES))

    first = threading.Thread(target=compile_while_the_other_waits, daemon=True)
    first.start()
    first.join(60)
    assert results == [90]
    thread.join()


def test_a_loop_runs_where_its_code_cannot_be_kept(start, cache):
    cache.parent.write_text("a file, where the folder should be")
    assert start()(VALUES) == 90


def test_the_users_own_numba_code_keeps_its_cache_folder(start):
    before = numba.config.CACHE_DIR
    start()(VALUES)
    assert before == numba.config.CACHE_DIR


def test_switching_numba_off_holds_for_the_users_loops_only(start, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    loop = start()
    assert loop(VALUES) == 90
    assert loop._dispatcher.signatures
    assert numba.njit(was_loaded) is was_loaded
