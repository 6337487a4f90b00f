"""The remaining commands and `datasets`, on an input and on ten times as much.

Rows come from the `extended` mixture of operators and scikit-image's photos. Each line is a whole
process, start-up included, run once. The bare lines only decode the same files, on one thread.
"""

import shutil
import sys
from pathlib import Path

from benchmarks.harness import BAPPS, KODAK, Cost, growth, run

ITERATE = """import datasets, sys
for row in datasets.load_dataset(sys.argv[1], split="val", streaming=True): pass"""
DECODE = """import pathlib, sys, PIL.Image
for path in pathlib.Path(sys.argv[1]).iterdir(): PIL.Image.open(path).load()"""


def on_rows(work: Path, rows: int, size: int) -> dict[str, Cost]:
    manifest, out, parquet = work / "manifest.toml", work / "out", work / "parquet"
    subset = f'[subsets."2afc/val/extended"]\nrows = {rows}\ndistortion = "extended"'
    manifest.write_text(f"size = {size}\n{subset}")
    commands = {
        "build": (manifest, "-o", out, "--no-validate"),
        "verify --replay": (out,),
        "label -m l2": (out,),
        "eval -m ssim --labels model:l2": (out,),
        "export --format parquet": (out, "-o", parquet),
    }
    costs = {f"`{name}`": run(*BAPPS, *name.split(), *rest) for name, rest in commands.items()}
    costs["`datasets`, streaming"] = run(sys.executable, "-c", ITERATE, parquet)
    costs["`import` of that export"] = run(*BAPPS, "import", parquet, "-o", work / "again")
    return costs


def on_files(work: Path, count: int) -> dict[str, Cost]:
    photos, sources = work / "photos", sorted(KODAK.glob("*.png"))
    photos.mkdir()
    for number in range(count):
        shutil.copy(sources[number % len(sources)], photos / f"{number}.png")
    return {
        "`distort -d jpeg`": run(*BAPPS, "distort", photos, "-d", "jpeg", "-o", work / "jpeg"),
        "`distance -m ssim`": run(*BAPPS, "distance", photos, work / "jpeg", "-m", "ssim"),
        "Bare decoding of one folder": run(sys.executable, "-c", DECODE, photos),
    }


def main() -> None:
    growth("Triplets of 64 px", on_rows, (2_000, 20_000), 64)
    growth("Triplets of 224 px", on_rows, (100, 1_000), 224)
    growth("Photos of 768×512", on_files, (24, 240))


if __name__ == "__main__":
    main()
