"""The whole `paper` manifest from the Kodak photos and two videos, and each command on it."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import BAPPS, KODAK, needed, run, table

VIDEOS = Path("/usr/share/doc/opencv-doc/examples/data")


def main() -> None:
    needed(KODAK), needed(VIDEOS, "opencv-doc")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "paper"
        sources = (
            "--photos",
            KODAK,
            "--videos",
            VIDEOS / "vtest.avi",
            "--videos",
            VIDEOS / "tree.avi",
        )
        commands = {
            "build paper --no-validate": ("build", "paper", "-o", out, *sources, "--no-validate"),
            "verify": ("verify", out),
            "report": ("report", out, "-o", Path(folder) / "report.html"),
            "info --json": ("info", out, "--json"),
            "--help": ("--help",),
        }
        costs = {label: run(*BAPPS, *command) for label, command in commands.items()}
        info = json.loads(costs["info --json"].output)
        rows = sum(info["subsets"].values())
        table(
            f"The paper's size: {rows:,} rows, {info['bytes'] / 1e9:.2f} GB",
            ["Command", "Seconds", "Peak MB"],
            [[f"`bapps {label}`", cost.seconds, cost.peak_mb] for label, cost in costs.items()],
        )


if __name__ == "__main__":
    main()
