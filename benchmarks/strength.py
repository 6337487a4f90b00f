"""How strong each subset of `paper` is, and what its references show, beside real BAPPS.

Distances are LPIPS-Alex in the published view. All of a folder's photos serve one split. A quantile
is marked with * if it is more than 20% and .006 from the real one; a gap, if more than 0.12.
"""

import argparse
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import bapps
from bapps.building.manifest import shipped_manifests
from bapps.reporting.reference import METRIC, QUANTILES, real_strength
from bapps.store import views
from benchmarks.harness import SHARED, needed, table

PHOTOS = {
    "kodak": SHARED / "data" / "kodak",
    "cid22": SHARED / "data" / "cid22",
    "clic": SHARED / "data" / "clic",
    "mate": Path("/usr/share/backgrounds/mate/nature"),
}
VIDEOS = [
    Path("/usr/share/doc/opencv-doc/examples/data") / name for name in ("vtest.avi", "tree.avi")
]
SUBSETS = ["traditional", "cnn", "superres", "deblur", "color", "frameinterp"]
FAINT = 0.01


def build(out: Path, names: list[str], options: argparse.Namespace, **sources: object) -> Path:
    """The named validation subsets of `paper`, with fewer rows."""
    paper = tomllib.loads(shipped_manifests()["paper"].read_text("utf-8"))["subsets"]
    subsets = {f"2afc/val/{n}": paper[f"2afc/val/{n}"] | {"rows": options.rows} for n in names}
    manifest = {"seed": options.seed, "patches": options.patches, "subsets": subsets}
    bapps.build(manifest, out, workers=options.workers, **sources)
    return out


def triplets(source: Path, name: str) -> np.ndarray:
    """The reference and both sides, as 3×N×H×W×3."""
    batch = bapps.load(source, f"2afc/val/{name}")[:]
    return np.stack([batch[column].permute(0, 2, 3, 1) for column in ("ref", "p0", "p1")])


def distances(patches: np.ndarray) -> np.ndarray:
    """N×2."""
    metric = bapps.metric(METRIC)
    viewed = np.array([[views.published(patch) for patch in column] for column in patches])
    batches = torch.from_numpy(viewed).permute(0, 1, 4, 2, 3).split(100, dim=1)
    with torch.no_grad():
        parts = [torch.stack([metric(ref, p0), metric(ref, p1)], 1) for ref, p0, p1 in batches]
    return torch.cat(parts).numpy()


def figures(name: str, patches: np.ndarray) -> list[str]:
    found, real = distances(patches), real_strength(f"2afc/val/{name}")
    cells = [
        marked(f"{ours:.3f}", abs(ours - theirs) > max(0.2 * theirs, 0.006))
        for ours, theirs in zip(np.quantile(found, QUANTILES), real.quantiles, strict=True)
    ]
    gap = np.median(np.abs(np.diff(np.log(found + FAINT))))
    grey = patches[0].mean(axis=3)
    detail = np.mean([np.abs(np.diff(grey, axis=axis)).mean((1, 2)) for axis in (1, 2)], axis=0)
    return [
        *cells[1:],
        marked(f"{gap:.2f}", abs(gap - real.gap) > 0.12),
        f"{(found.max(axis=1) < FAINT).mean():.1%}",
        f"{(grey.std((1, 2)) < 5).mean():.1%}",
        ", ".join(f"{value:.1f}" for value in np.quantile(detail, (0.1, 0.5, 0.9))),
    ]


def marked(text: str, is_off: bool) -> str:
    return f"{text}*" if is_off else text


def save_sheet(patches: np.ndarray, path: Path) -> None:
    """The first 100 rows, each as p0, reference and p1."""
    rows = np.concatenate(patches[[1, 0, 2], :100], axis=2)
    rows = np.pad(rows, ((0, -len(rows) % 5), (2, 2), (4, 4), (0, 0)), constant_values=255)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.vstack([np.hstack(line) for line in np.split(rows, len(rows) // 5)])).save(
        path
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", nargs="+", default=list(PHOTOS), help="names, or folders")
    parser.add_argument("--videos", nargs="+", default=VIDEOS)
    parser.add_argument("--only", nargs="+", default=SUBSETS, choices=SUBSETS)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--patches", default="detailed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--sheets", type=Path, help="a folder for pictures of the first rows")
    options = parser.parse_args()

    for name in PHOTOS.keys() & options.photos:
        needed(PHOTOS[name], "mate-backgrounds" if name == "mate" else None)
    if "frameinterp" in options.only and options.videos == VIDEOS:
        needed(VIDEOS[0], "opencv-doc")
    lines = {name: [] for name in options.only}
    of_photos = [name for name in options.only if name != "frameinterp"]
    builds = [(p, of_photos, {"photos": PHOTOS.get(p, p)}) for p in options.photos if of_photos]
    if "frameinterp" in options.only:
        builds.append(("videos", ["frameinterp"], {"videos": options.videos}))
    for label, names, sources in builds:
        with tempfile.TemporaryDirectory() as folder:
            source = build(Path(folder) / "out", names, options, **sources)
            for name in names:
                patches = triplets(source, name)
                lines[name].append([f"`{name}`", Path(label).name, *figures(name, patches)])
                if options.sheets:
                    save_sheet(patches, options.sheets / f"{name}-{Path(label).name}.png")

    rows = []
    for name, ours in lines.items():
        real = real_strength(f"2afc/val/{name}")
        quantiles = [f"{value:.3f}" for value in real.quantiles[1:]]
        rows += [[f"`{name}`", "real BAPPS", *quantiles, f"{real.gap:.2f}", "", "", ""], *ours]
    header = ["Subset", "Photos", "25%", "50%", "75%", "90%", "Gap", "Both under .01", "Blank"]
    table(f"Strength, in {options.rows:,} rows", [*header, "Detail: 10%, 50%, 90%"], rows)


if __name__ == "__main__":
    main()
