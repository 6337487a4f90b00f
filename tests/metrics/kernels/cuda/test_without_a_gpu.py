"""The CUDA kernels under Triton's interpreter, and through its compiler.

Triton chooses between the two when it is imported, so each gets a process of its own.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bapps

ROOT = Path(__file__).parents[4]
# A consumer card gives a block 99 kB.
MOST_SHARED_MEMORY = 101_376


def python(*arguments, **environment):
    given = {"cwd": ROOT, "env": os.environ | environment, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-m", *arguments], **given)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_kernel_agrees_with_float64():
    pytest.importorskip("triton", "3.8", "older interpreters fail on the newest NumPy")
    printed = python("pytest", "-q", "tests/metrics/test_cuda.py", TRITON_INTERPRET="1")
    assert int(re.search(r"(\d+) passed", printed)[1]) > 30


@pytest.mark.parametrize("card", ["80", "86", "90", "120"])
def test_every_kernel_compiles_once_for_all_sizes_and_fits_a_consumer_card(card, tmp_path):
    pytest.importorskip("triton")
    settings = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    first, second = json.loads(python("tests.metrics.kernels.cuda.compiling", card, **settings))
    folder = Path(bapps.__file__).parent / "metrics" / "kernels" / "cuda"
    source = "".join(path.read_text("utf-8") for path in folder.glob("*.py"))
    defined = set(re.findall(r"^def (\w+)", source, re.MULTILINE))
    launched = defined & set(re.findall(r"(\w+)\[[^\n]*\]\(", source))
    assert {name for name, _ in first} == launched
    assert max(shared for _, shared in first) <= MOST_SHARED_MEMORY
    assert not second
