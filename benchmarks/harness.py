"""Timing, memory and tables, shared by every benchmark."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

SHARED = Path(os.environ.get("BAPPS_TEST_DATA", Path(__file__).parents[2] / "shared"))
KODAK = SHARED / "data" / "kodak"
BAPPS = (sys.executable, "-m", "bapps")
# A peer's threads spin for a while after it returns, which would slow whoever comes next.
SETTLING_SECONDS = 0.03

os.environ.setdefault("BAPPS_WEIGHTS", str(SHARED / "weights"))
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
# The `lpips` package loads its own weights in a way that new versions of torch refuse.
os.environ.setdefault("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")


def needed(path: Path, debian_package: str | None = None) -> Path:
    """Return the path of other people's data, or stop and say how to get it."""
    if not path.exists():
        remedy = f"install Debian's {debian_package}" if debian_package else "set BAPPS_TEST_DATA"
        sys.exit(f"This benchmark needs {path}: {remedy} (see docs/development.md).")
    return path


def race(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 3,
    clock: Callable[[], float] = time.perf_counter,
    pause: float = 0,
) -> dict[str, float]:
    """Return each contender's best time. They take turns, so that drift hits all alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, work in contenders.items():
            time.sleep(pause)
            start = clock()
            work()
            best[name] = min(best[name], clock() - start)
    return best


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    """Keep one core busy with another process."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def run(*command: object) -> Cost:
    """Run a command to its end. Memory is the peak resident sum over its process tree."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen([str(part) for part in command], stdout=output, stderr=errors)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                root = psutil.Process(process.pid)
                tree = [root, *root.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in tree))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{errors.read()}")
        return Cost(seconds, peak / 1e6, output.read())


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, as docs/benchmarks.md holds it."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)


def growth(
    title: str, measure: Callable[..., Mapping[str, Cost]], amounts: Sequence[int], *settings: int
) -> None:
    """Tabulate what `measure(folder, amount, *settings)` finds for each amount."""
    results = []
    for amount in amounts:
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(Path(folder), amount, *settings))
    header = [f"{amount:,}: {unit}" for amount in amounts for unit in ("seconds", "peak MB")]
    lines = ([name, *(x for costs in results for x in costs[name][:2])] for name in results[0])
    table(title, ["", *header], lines)
