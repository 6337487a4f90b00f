"""Run every benchmark, or the named ones, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

modules = sorted(Path(__file__).parent.glob("[!_]*.py"))
for name in sys.argv[1:] or [m.stem for m in modules if "\ndef main(" in m.read_text("utf-8")]:
    if status := subprocess.call([sys.executable, "-m", f"benchmarks.{name}"]):
        sys.exit(status)
