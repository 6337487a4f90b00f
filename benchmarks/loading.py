"""Shuffled loading beside the reference loader's way: three PNG files and a `.npy` a row.

Every loader gives batches of 50 as floats on [-1, 1], from a warm page cache and on one thread,
unless its line says otherwise. Sides take turns; the best of three counts.
"""

import functools
import itertools
import tempfile
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import bapps
from bapps.store.views import enlarge
from benchmarks.harness import KODAK, race, table

SUBSET = "2afc/val/traditional"
COLUMNS = "ref", "p0", "p1"
PNG_ROWS = 500


class PngTriplets(Dataset):
    """The steps of the reference loader: open, resize, to a tensor, normalise."""

    def __init__(self, folder: Path, size: int) -> None:
        self.folder = folder
        steps = (
            transforms.Resize(size),
            transforms.ToTensor(),
            transforms.Normalize([0.5] * 3, [0.5] * 3),
        )
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return PNG_ROWS

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        row = {
            c: self.transform(Image.open(self.folder / f"{c}{index}.png").convert("RGB"))
            for c in COLUMNS
        }
        return row | {
            "judge": torch.FloatTensor(np.load(self.folder / f"{index}.npy").reshape(1, 1, 1))
        }


def png_loader(dataset: Dataset, folder: Path, stored: int, **options: int) -> DataLoader:
    patches = dataset.rows.pixels(np.arange(PNG_ROWS))
    if not folder.exists():
        folder.mkdir()
        for index, column in itertools.product(range(PNG_ROWS), COLUMNS):
            Image.fromarray(enlarge(patches[column][index], stored)).save(
                folder / f"{column}{index}.png"
            )
            np.save(folder / f"{index}.npy", np.float32([0.5]))
    return DataLoader(PngTriplets(folder, dataset.rows.shape.width), 50, shuffle=True, **options)


def rates(loaders: dict[str, Iterable], rows: dict[str, int]) -> dict[str, float]:
    def epoch(loader: Iterable) -> None:
        for _ in loader:
            pass

    seconds = race({name: functools.partial(epoch, loader) for name, loader in loaders.items()})
    return {name: rows[name] / seconds[name] for name in loaders}


def measure(work: Path, rows: int, size: int) -> None:
    manifest, root = work / "manifest.toml", work / f"{rows}x{size}"
    manifest.write_text(
        f'size = {size}\n[subsets."{SUBSET}"]\nrows = {rows}\ndistortion = "traditional"'
    )
    bapps.build(manifest, root, photos=KODAK)
    floats, workers = (
        bapps.load(root, value_range=(-1, 1)),
        {"num_workers": 2, "persistent_workers": True},
    )
    peers = {f"Reference loader, {size} px files": png_loader(floats, work / f"png{size}", size)}
    if size == 64:
        peers["Reference loader, 256 px files"] = png_loader(floats, work / "png256", 256)
        peers["Reference loader, 256 px files, 2 workers"] = png_loader(
            floats, work / "png256", 256, **workers
        )
    ours = {
        "`ds.loader`": floats.loader(50, shuffle=True),
        "`ds.loader`, as `uint8`": bapps.load(root).loader(50, shuffle=True),
        "`ds.loader`, 2 workers": floats.loader(50, shuffle=True, **workers),
        "`DataLoader(ds)`": DataLoader(floats, 50, shuffle=True),
    }
    counts = dict.fromkeys(peers, PNG_ROWS) | dict.fromkeys(ours, rows)
    measured = rates(peers | ours, counts)
    singles = list(peers)[:2]
    table(
        f"Shuffled loading: {rows:,} triplets of {size} px",
        ["Loader", "Triplets/s", *(f"Against {name.split(', ')[1]}" for name in singles)],
        [
            [name, rate, *(f"{rate / measured[peer]:.1f}×" for peer in singles)]
            for name, rate in measured.items()
        ],
    )


def main() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder:
        for rows, size in (4_720, 64), (47_200, 64), (2_000, 224):
            measure(Path(folder), rows, size)


if __name__ == "__main__":
    main()
