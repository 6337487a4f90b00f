"""Official folders and archives made of random patches, and the reference loader's reading."""

import io
import tarfile

import numpy as np
from PIL import Image

from bapps.store.folder import Store


def write_subset(folder, rows=3, *, jnd=False, votes=5, seed=0):
    """Write a subset as the official files are made. Returns its native patches and labels."""
    random = np.random.default_rng(seed)
    enlarging = np.array([round(i * 63 / 255) for i in range(256)])
    made = {}
    for column in ("p0", "p1") if jnd else ("ref", "p0", "p1"):
        (folder / column).mkdir(parents=True, exist_ok=True)
        made[column] = random.integers(0, 256, (rows, 64, 64, 3), np.uint8)
        for row, patch in enumerate(made[column]):
            stored = Image.fromarray(patch[enlarging][:, enlarging])
            stored.save(folder / column / f"{row:06d}.png", compress_level=1)
    labels = folder / ("same" if jnd else "judge")
    labels.mkdir(exist_ok=True)
    made["label"] = (random.integers(0, votes + 1, rows) / votes).astype(np.float32)
    for row, value in enumerate(made["label"]):
        np.save(labels / f"{row:06d}.npy", [value])
    return made


def write_archive(path, root, extra=()):
    """Pack a folder's files in a shuffled order. `extra` holds further (TarInfo, bytes)."""
    files = sorted(file for file in root.rglob("*") if file.is_file())
    np.random.default_rng(1).shuffle(files)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for file in files:
            archive.add(file, file.relative_to(root))
        for member, data in extra:
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def contents(root, subset, labels=None):
    """A stored subset's patch columns, with `id`, `label`, `votes` and `provenance`."""
    rows = Store(root).rows(subset, labels)
    every = np.arange(len(rows))
    return rows.pixels(every) | {
        "id": rows.ids(every),
        "label": rows.table["label"],
        "votes": rows.table["votes"],
        "provenance": rows.provenance(every),
    }


def snapshot(root):
    """Every file's bytes. The lock file is left out: it holds nothing."""
    files = (path for path in root.rglob("*") if path.is_file() and path.name != ".bapps-lock")
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}
