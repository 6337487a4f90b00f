"""Import, Parquet export and `to_hf`: speed, and memory at ten times the rows.

Rows are traditional triplets built from the Kodak photos.

Export: each contender is a fresh process on all cores, timed from after its imports. The peer is
`Dataset.from_generator(num_proc=cores).to_parquet`, with the same columns, fed by the same
reader. Ours also writes the card and hashes its files. The bare line only encodes the
patches as PNG, with our encoder and on all cores.

Import: whole commands, on 256 px files. The trees repeat 500 exported rows through hard links,
which the archives store as separate files, in shuffled order.

Memory is the peak resident sum over the process tree.

Name a part to run it alone: `export_speed` (half a minute on two cores), `importing` or
`export_memory` (about three minutes each; the last needs 7 GB of disk).
"""

import os
import random
import shutil
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import loky

from bapps.store.folder import Store
from benchmarks.harness import BAPPS, KODAK, SHARED, run, table

SUBSET = "2afc/val/traditional"
CORES = loky.cpu_count()
EXPORTED_ROWS = 5_000
DISTINCT_ROWS = 500
IMPORTED_ROWS = (2_000, 20_000)
MANY_ROWS = 100_000


def build(out: Path, rows: int, distortion: str = "traditional") -> Path:
    manifest = out.with_suffix(".toml")
    subset = f'[subsets."{SUBSET}"]\nrows = {rows}\ndistortion = "{distortion}"\n'
    manifest.write_text("splits = { val = 1 }\n" + subset)
    run(*BAPPS, "build", manifest, "--photos", KODAK, "-o", out, "--no-validate")
    return out


def our_export(root: str, out: str) -> float:
    import bapps.publishing.exporting

    start = time.perf_counter()
    bapps.export(root, out)
    return time.perf_counter() - start


def peer_rows(root: str, starts: list[int]):
    from PIL import Image

    rows = Store(root).rows()
    for start in starts:
        span = range(start, min(start + 500, len(rows)))
        pixels = rows.pixels(span)
        for row, (name, facts) in enumerate(
            zip(rows.ids(span), rows.provenance_json(span), strict=True)
        ):
            images = {column: Image.fromarray(patches[row]) for column, patches in pixels.items()}
            yield {"id": name, **images, "provenance": facts}


def peer_export(root: str, out: str) -> float:
    import datasets

    text, image = datasets.Value("string"), datasets.Image()
    features = datasets.Features(id=text, ref=image, p0=image, p1=image, provenance=text)
    start = time.perf_counter()
    arguments = {"root": root, "starts": list(range(0, len(Store(root).rows()), 500))}
    dataset = datasets.Dataset.from_generator(
        peer_rows, features, cache_dir=f"{out}-cache", gen_kwargs=arguments, num_proc=CORES
    )
    dataset.to_parquet(f"{out}/rows.parquet")
    return time.perf_counter() - start


def bare_encoding(root: str, out: str) -> float:
    from bapps._support.parts import in_parts
    from bapps._support.threads import in_threads
    from bapps.formats.encoding import encode_png

    rows = Store(root).rows()
    stacks = [s for span in in_parts(range(len(rows)), 100) for s in rows.pixels(span).values()]
    start = time.perf_counter()
    sum(in_threads(lambda stack: sum(len(encode_png(patch)) for patch in stack), stacks))
    return time.perf_counter() - start


def to_hf(root: str, out: str) -> float:
    from bapps.formats.hf import to_hf

    start = time.perf_counter()
    assert to_hf(Store(root).rows())[-1]["ref"].size == (64, 64)
    return time.perf_counter() - start


def in_a_process(job, root: Path) -> tuple[float, float, float]:
    """Seconds, peak memory and the size of the Parquet files, in MB."""
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        cost = run(sys.executable, "-m", __spec__.name, job.__name__, root, f"{scratch}/out")
        written = sum(path.stat().st_size for path in Path(scratch).rglob("*.parquet"))
    return float(cost.output), cost.peak_mb, written / 1e6


def export_speed(scratch: Path) -> None:
    root = build(scratch / "exported", EXPORTED_ROWS)
    jobs = {"bapps": our_export, "datasets": peer_export, "bare PNG encoding": bare_encoding}
    rounds = [{name: in_a_process(job, root) for name, job in jobs.items()} for _ in range(2)]
    best = {name: min(costs[name] for costs in rounds) for name in jobs}
    table(
        f"Parquet export of {EXPORTED_ROWS:,} triplets on {CORES} cores",
        ["", "rows/s", "time against ours", "MB written"],
        [
            [name, EXPORTED_ROWS / seconds, seconds / best["bapps"][0], written or ""]
            for name, (seconds, _, written) in best.items()
        ],
    )


def export_memory(scratch: Path) -> None:
    lines = []
    for rows in (MANY_ROWS // 10, MANY_ROWS):
        root = build(scratch / f"many-{rows}", rows, "gaussian_blur")
        for name, job in {"Parquet export": our_export, "to_hf": to_hf}.items():
            seconds, peak, _ = in_a_process(job, root)
            lines.append([name, rows, rows / seconds, peak])
        shutil.rmtree(root)
    table("Export at ten times the rows", ["", "rows", "rows/s", "peak MB"], sorted(lines))


def official_tree(exported: Path, tree: Path, rows: int) -> tuple[Path, Path]:
    """A folder and an archive of this many labelled rows."""
    import numpy as np

    files = []
    for part in ("ref", "p0", "p1", "judge"):
        (tree / SUBSET / part).mkdir(parents=True)
        for row in range(rows):
            file = tree / SUBSET / part / f"{row:06d}.{'npy' if part == 'judge' else 'png'}"
            if part == "judge":
                np.save(file, [row % 6 / 5])
            else:
                os.link(exported / SUBSET / part / f"{row % DISTINCT_ROWS:06d}.png", file)
            files.append(file)
    random.Random(0).shuffle(files)
    archive = tree.with_suffix(".tar.gz")
    # Level 0, which is quick to write: PNG files hardly compress anyway.
    with tarfile.open(archive, "w:gz", compresslevel=0, format=tarfile.GNU_FORMAT) as tar:
        tar.dereference = True
        for file in files:
            tar.add(file, file.relative_to(tree / "2afc"))
    return tree, archive


def importing(scratch: Path) -> None:
    exported = scratch / "folders"
    run(*BAPPS, "export", build(scratch / "few", DISTINCT_ROWS), "--format=folders", "-o", exported)
    lines = []
    for rows in IMPORTED_ROWS:
        tree, archive = official_tree(exported, scratch / f"tree-{rows}", rows)
        runs = [("folder", tree, CORES), (".tar.gz", archive, CORES)]
        for name, source, workers in [("folder", tree, 1)] * (rows == IMPORTED_ROWS[0]) + runs:
            cost = run(*BAPPS, "import", source, "-o", scratch / "imported", "--workers", workers)
            lines.append([name, rows, workers, rows / cost.seconds, cost.peak_mb])
            shutil.rmtree(scratch / "imported")
    table("Import of official triplets", ["source", "rows", "threads", "rows/s", "peak MB"], lines)


def table_import(scratch: Path) -> None:
    """A table whose 25,801 rows share 100 images of 298 px: 20.6 GB of pixels, row by row."""
    data, lines = scratch / "data", []
    commands = {
        data: ["import", SHARED / "data/materials/materials.csv"],
        scratch / "parquet": ["export", data, "--format=parquet"],
        scratch / "folders": ["export", data, "--format=folders"],
    }
    for out, command in commands.items():
        cost = run(*BAPPS, *command, "-o", out)
        sizes = {path.stat().st_ino: path.stat().st_size for path in out.rglob("*")}
        lines.append([out.name, cost.seconds, cost.peak_mb, sum(sizes.values()) / 1e6])
    table("The materials table, imported and exported", ["", "seconds", "peak MB", "MB"], lines)


def main() -> None:
    """Run every part, or those named on the command line."""
    parts = {part.__name__: part for part in (export_speed, importing, table_import, export_memory)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["BAPPS_CACHE"] = f"{scratch}/cache"
            parts[name](Path(scratch))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (our_export, peer_export, bare_encoding, to_hf)}
    if len(sys.argv) == 4 and sys.argv[1] in jobs:
        print(jobs[sys.argv[1]](*sys.argv[2:]))
    else:
        main()
