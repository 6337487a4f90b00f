"""`bapps build` beside an albumentations script, on small and on 12 MP photos.

Whole commands are timed, start-up included, without validation. Sides take turns, and the best time
counts. The 12 MP mosaics are quality-90 JPEGs of Kodak crops at their own resolution, so they are
as dense as a sharp photo. Every other one is stored sideways, with an EXIF orientation. The
enlarged CLIC photos are about as dense as a soft one.
"""

import argparse
import functools
import io
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from bapps.building.sources.decoding import WORKING_SIDE
from bapps.photos.reading import decode
from benchmarks.harness import BAPPS, KODAK, SHARED, Cost, needed, race, run, table

P3_PICTURE = Path("/usr/share/libjxl-testdata/external/wide-gamut-tests/P3-sRGB-red.png")
CLIC = SHARED / "data" / "clic"
PAPER_ROWS_A_PHOTO = 30


def mosaics(
    folder: Path, count: int, tile: int, grid: tuple[int, int], profile: bytes | None
) -> Path:
    photos = [np.asarray(Image.open(path)) for path in sorted(KODAK.glob("*.png"))]
    rng = np.random.default_rng(0)

    def crop() -> np.ndarray:
        photo = photos[rng.integers(len(photos))]
        top, left = (rng.integers(side - tile) for side in photo.shape[:2])
        return photo[top : top + tile, left : left + tile]

    folder.mkdir()
    for number in range(count):
        pixels = np.vstack([np.hstack([crop() for _ in range(grid[0])]) for _ in range(grid[1])])
        exif = Image.Exif()
        exif[0x0112] = 6 if number % 2 else 1
        Image.fromarray(pixels).save(
            folder / f"{number}.jpg", quality=90, exif=exif, icc_profile=profile
        )
    return folder


def enlarged(folder: Path, count: int) -> Path:
    """Different parts of the CLIC photos, at 12 MP."""
    paths, rng = sorted(CLIC.iterdir()), np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        photo = Image.open(paths[number % len(paths)])
        left, top = (int(rng.integers(side // 2)) for side in photo.size)
        box = left, top, left + photo.width // 2, top + photo.height // 2
        grain = rng.integers(0, 8, (3000, 4000, 1), np.uint8)
        pixels = np.asarray(photo.resize((4000, 3000), Image.Resampling.BILINEAR, box))
        Image.fromarray(pixels.clip(max=248) + grain).save(folder / f"{number}.jpg", quality=90)
    return folder


def ours(work: Path, photos: Path, rows: int, command: tuple[str, ...] = BAPPS) -> Cost:
    """Train and val in the paper's proportion, so that the split by scene is paid for."""
    counts = {"train": rows - rows // 6, "val": rows // 6}
    tables = (
        f'[subsets."2afc/{split}/t"]\nrows = {count}\ndistortion = "traditional"'
        for split, count in counts.items()
    )
    (work / "manifest.toml").write_text("\n".join(tables))
    shutil.rmtree(work / "out", ignore_errors=True)
    options = "--photos", photos, "--workers", 2, "--no-validate"
    return run(*command, "build", work / "manifest.toml", "-o", work / "out", *options)


def peer(work: Path, photos: Path, rows: int, patches: str) -> Cost:
    shutil.rmtree(work / "out", ignore_errors=True)
    script = sys.executable, "-m", "benchmarks.albumentations_build"
    return run(*script, photos, work / "out", rows, 2, patches)


def compare(
    work: Path, cases: dict[str, tuple[Path, int]], earlier: str | None, repeats: int
) -> None:
    sides = {
        "bapps": ours,
        "albumentations, the same work": functools.partial(peer, patches="detailed"),
        "albumentations, any box at full size": functools.partial(peer, patches="uniform"),
    }
    if earlier:
        sides["The earlier bapps"] = functools.partial(ours, command=(earlier,))
    lines = []
    for label, (photos, rows) in cases.items():
        rounds = [[side(work, photos, rows) for side in sides.values()] for _ in range(repeats)]
        mine, *others = map(min, zip(*rounds, strict=True))
        ratios = [
            f"{other.seconds / mine.seconds:.2f}× ({other.peak_mb:.0f} MB)" for other in others
        ]
        lines.append([label, rows, f"{rows / mine.seconds:,.0f} ({mine.peak_mb:.0f} MB)", *ratios])
    title = (
        "Traditional triplets on two processes: our rows a second, and how many times the others'"
    )
    table(title, ["Photos", "Rows", *sides], lines)


def decoding(folders: dict[str, Path]) -> None:
    """The floor of a build from large JPEGs: even at an eighth, every bit of a file is decoded."""
    lines = []
    for label, folder in folders.items():
        data = (folder / "0.jpg").read_bytes()
        ways = {
            "whole": lambda data=data: Image.open(io.BytesIO(data)).load(),
            "reduced": functools.partial(decode, data, ".jpg", WORKING_SIDE),
        }
        times = race(ways, clock=time.process_time)
        lines.append([label, len(data) / 1e6, *(1000 * seconds for seconds in times.values())])
    table("Decoding one 12 MP JPEG", ["Photo", "MB", "Whole, ms", "At an eighth, ms"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", help="the `bapps` command of an earlier release, to time too")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    needed(KODAK), needed(CLIC)
    profile = Image.open(needed(P3_PICTURE, "libjxl-testdata")).info["icc_profile"]
    with tempfile.TemporaryDirectory() as folder:
        work, count = Path(folder), 120
        rows = count * PAPER_ROWS_A_PHOTO
        cases = {
            "Kodak": (KODAK, 4_800),
            "Kodak, ten times the rows": (KODAK, 48_000),
            "120 mosaics of 12 MP": (mosaics(work / "plain", count, 500, (8, 6), None), rows),
            "The same in Display P3": (mosaics(work / "p3", count, 500, (8, 6), profile), rows),
            "120 enlarged to 12 MP": (enlarged(work / "enlarged", count), rows),
        }
        compare(work, cases, options.earlier, options.repeats)
        decoding({"Mosaic": work / "plain", "Enlarged": work / "enlarged"})


if __name__ == "__main__":
    main()
