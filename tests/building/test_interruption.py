"""Real signals to real builds."""

import contextlib
import random
import resource
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import bapps
from bapps.store.folder import Store

SCALE = 160  # Enough rows that a build is still running when a test interrupts it.


@pytest.fixture(scope="module")
def unbroken(manifest, photos, tmp_path_factory):
    return bapps.build(manifest, tmp_path_factory.mktemp("whole"), photos=photos, scale=SCALE).index


@pytest.fixture
def arguments(manifest, photos, tmp_path):
    options = "--scale", SCALE, "--workers", 2, "--no-validate"
    return "build", manifest, "-o", tmp_path / "out", "--photos", photos, *options


@contextlib.contextmanager
def started(*command, **options):
    process = psutil.Popen(
        [sys.executable, "-m", *map(str, command)],
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        text=True,
        # A shell's background job ignores Ctrl-C, and the build would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **{"stderr": subprocess.PIPE} | options,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def receipts(root):
    return len(list(root.glob(".bapps-work/*/*.json")))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_build(build):
    build.kill()


def kill_worker(build):
    build.children()[-1].kill()


def press_ctrl_c(build):
    for process in [build, *build.children()]:
        process.send_signal(signal.SIGINT)


@pytest.mark.parametrize("interrupt", [kill_build, kill_worker, press_ctrl_c])
def test_an_interrupted_build_resumes(interrupt, arguments, unbroken, tmp_path, cli):
    root, moments = tmp_path / "out", random.Random(interrupt.__name__)
    for least in (0, moments.randint(3, 6)):
        with started("bapps", *arguments) as build:
            wait_until(lambda: receipts(root) >= least and len(build.children()) >= 2)  # noqa: B023
            time.sleep(moments.uniform(0, 0.05 if least else 0.5))
            family = build.children(recursive=True)
            interrupt(build)
            assert build.wait() != 0
            wait_until(lambda: all(map(is_gone, family)))  # noqa: B023
            assert interrupt is kill_build or "Traceback" not in build.stderr.read()
        with pytest.raises(bapps.BappsError, match=r"unfinished|no folder"):
            Store(root)
    assert "seed was 0" in cli(*arguments, "--seed", 1, fails=True).stderr
    assert "unfinished build" in cli("import", tmp_path, "-o", root, fails=True).stderr
    finished = receipts(root)
    earlier = {path: path.stat().st_mtime_ns for path in root.rglob("*.h5")}
    cli(*arguments)
    assert sum(path.stat().st_mtime_ns == then for path, then in earlier.items()) >= finished >= 3
    assert Store(root).index == unbroken
    assert not [*root.rglob("*.partial"), *root.glob(".bapps-work")]


def test_a_second_build_is_refused_while_one_runs(arguments, unbroken, tmp_path, cli):
    with started("bapps", *arguments) as first:
        wait_until(lambda: receipts(tmp_path / "out"))
        first.suspend()
        assert "another bapps command is writing" in cli(*arguments, fails=True).stderr
        first.resume()
        assert first.wait() == 0
    assert Store(tmp_path / "out").index == unbroken


def test_writes_that_fail_midway_are_reported_and_resumed(arguments, unbroken, tmp_path, cli):
    def limit_files():  # As on a full disk, a write stops short.
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    message = cli(*arguments, fails=True, preexec_fn=limit_files).stderr.splitlines()[-1]
    assert "File too large" in message
    assert "resumes" in message
    cli(*arguments)
    assert Store(tmp_path / "out").index == unbroken


def test_a_cluster_that_loses_a_worker_gives_the_local_dataset(arguments, unbroken, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    worker = "dask", "worker", address, "--nthreads", 1, "--no-nanny", *local
    quiet = {"stderr": subprocess.DEVNULL, "cwd": Path(tmp_path)}
    with (
        started("dask", "scheduler", "--port", port, *local, **quiet),
        started(*worker, **quiet) as victim,
        started(*worker, **quiet),
    ):
        from distributed import Client

        with Client(address, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        with started("bapps", *arguments, "--scheduler", address) as build:
            wait_until(lambda: receipts(tmp_path / "out") >= 2)
            victim.kill()
            assert not (tmp_path / "out" / "index.json").exists()
            assert build.wait() == 0, build.stderr.read()
    assert Store(tmp_path / "out").index == unbroken
