"""`bapps build` beside an albumentations script, and how it scales.

Whole commands are timed, start-up included, without validation. Sides take turns; the best of two
counts. The 12 MP photos are quality-90 JPEG mosaics of Kodak crops at their own resolution, so
they have a photo's detail. Every other one is stored sideways, with an EXIF orientation.
"""

import io
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import BAPPS, KODAK, Cost, race, run, table

P3_PICTURE = Path("/usr/share/libjxl-testdata/external/wide-gamut-tests/P3-sRGB-red.png")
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


def ours(
    work: Path, photos: Path, rows: int, workers: int = 2, size: int = 64, margin: int = 80
) -> Cost:
    """Train and val in the paper's proportion, so that the search for copies is paid for."""
    manifest = work / "manifest.toml"
    counts = {"train": rows - rows // 6, "val": rows // 6}
    tables = (
        f'[subsets."2afc/{s}/t"]\nrows = {n}\ndistortion = "traditional"\nmargin = {margin}\n'
        for s, n in counts.items()
    )
    manifest.write_text(f"size = {size}\n" + "".join(tables))
    shutil.rmtree(work / "out", ignore_errors=True)
    options = "--photos", photos, "--workers", workers, "--no-validate"
    return run(*BAPPS, "build", manifest, "-o", work / "out", *options)


def peer(work: Path, photos: Path, rows: int, workers: int = 2) -> Cost:
    shutil.rmtree(work / "out", ignore_errors=True)
    return run(
        sys.executable, "-m", "benchmarks.albumentations_build", photos, work / "out", rows, workers
    )


def versus(work: Path, label: str, photos: Path, rows: int, margin: int = 80) -> list[object]:
    times = [
        (ours(work, photos, rows, margin=margin).seconds, peer(work, photos, rows).seconds)
        for _ in range(2)
    ]
    mine, theirs = np.min(times, axis=0).tolist()
    return [label, rows, rows / mine, rows / theirs, f"{theirs / mine:.2f}×"]


def decoding_seconds(photos: Path) -> float:
    files = [path.read_bytes() for path in sorted(photos.iterdir())[:6]]
    decode = {"": lambda: [Image.open(io.BytesIO(data)).load() for data in files]}
    return race(decode, clock=time.process_time)[""] / len(files)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        work, count = Path(folder), 120
        tagged = mosaics(
            work / "p3", count, 500, (8, 6), Image.open(P3_PICTURE).info["icc_profile"]
        )
        plain = mosaics(work / "plain", count, 500, (8, 6), None)
        rows = count * PAPER_ROWS_A_PHOTO
        table(
            "Traditional triplets, two processes",
            ["Photos", "Rows", "bapps, rows/s", "albumentations + h5py, rows/s", "Ratio"],
            [
                versus(work, "Kodak", KODAK, 4_800),
                versus(work, "Kodak", KODAK, 48_000),
                versus(work, "Kodak, with the peer's 8 px of context", KODAK, 48_000, margin=8),
                versus(work, "120 of 12 MP, Display P3", tagged, rows),
                versus(work, "120 of 12 MP, no profile", plain, rows),
            ],
        )

        few = mosaics(work / "few", 300, 128, (4, 3), None)
        many = mosaics(work / "many", 3_000, 128, (4, 3), None)
        cases = {
            "24 photos, 4,800 rows": (KODAK, 4_800),
            "24 photos, 48,000 rows": (KODAK, 48_000),
            "24 photos, 48,000 rows, one worker": (KODAK, 48_000, 1),
            "300 photos, 9,000 rows": (few, 9_000),
            "3,000 photos, 90,000 rows": (many, 90_000),
            "120 photos of 12 MP, 3,600 rows": (tagged, rows),
            "120 photos of 12 MP, 3,600 rows, one worker": (tagged, rows, 1),
            "24 photos, 4,800 rows of 224 px": (KODAK, 4_800, 2, 224),
        }
        costs = {label: min(ours(work, *case), ours(work, *case)) for label, case in cases.items()}
        lines = [[label, cost.seconds, cost.peak_mb] for label, cost in costs.items()]
        table("Scaling of the traditional build", ["Work", "Seconds", "Peak MB"], lines)
        alone = costs["120 photos of 12 MP, 3,600 rows, one worker"].seconds
        share = decoding_seconds(tagged) * count / alone
        print(f"\nDecoding each 12 MP photo once is {share:.0%} of its one-worker build.")


if __name__ == "__main__":
    main()
