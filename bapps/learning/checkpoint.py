"""What a run keeps on disk until it ends, so that the same command resumes it after a kill."""

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bapps._support.console import note, progress
from bapps._support.documents import read_json
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path, write_text
from bapps._support.parts import in_parts
from bapps._support.staging import check_empty, locked_folder
from bapps.learning.triplets import Triplets
from bapps.metrics import FeatureDistance
from bapps.metrics.metric_file import FORMAT_VERSION, Shape, probe_values, read_header
from bapps.metrics.own_backbones import OwnBackbone
from bapps.metrics.trained_on import Header

ROWS_AT_A_TIME = 50


class Unresumable(BappsError):
    """Resuming the run would fail in the same way."""


def read_record(path: AnyPath) -> Header:
    """Read how a metric was trained.

    Args:
        path: A file that `train`, `distil` or `kmeans` wrote.

    Returns:
        A dict with its `backbone`, `mode`, `data`, `labels`, `settings` and learning `curve`.

    Example:
        >>> trained = bapps.train("data", "mine.safetensors", backbone="mini", labels="model:ssim")
        >>> bapps.learning.checkpoint.read_record("mine.safetensors")["labels"]
        {'set': 'model:ssim', 'origin': 'model-labelled'}
    """
    return read_header(as_path(path))


@dataclass(frozen=True, repr=False)
class Trained:
    """What `train` and `distil` return. It serves as the metric file's path, and as its record."""

    path: Path
    record: Header
    backbone: OwnBackbone | None = None
    """The user's own backbone, if the file needs one: `bapps.metric` takes it from here."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __getitem__(self, key: str) -> Any:
        return self.record[key]

    def __repr__(self) -> str:
        if fidelity := self.record.get("fidelity"):
            return "\n".join(
                f"{self.path} on {subset}: rank correlation {found['rank_correlation']:.3f}, "
                f"same side in {found['same_side']:.1%} of {found['rows']:,} triplets"
                for subset, found in fidelity.items()
            )
        before, after = (self["curve"][epoch]["score"] for epoch in (0, -1))
        rows = f"{self['data']['held_out']['rows']:,} held-out {self['labels']['origin']} rows"
        return f"{self.path}: 2AFC went from {before:.1%} to {after:.1%} on {rows}"


def identity(metric: FeatureDistance, shape: Shape) -> str:
    """Hash a metric's weights, and its values: a user's code may change while its weights stay."""
    # Three digits, since the last ones differ between devices.
    digest = hashlib.sha256(str([f"{value:.3g}" for value in probe_values(metric, shape)]).encode())
    for tensor in metric.state_dict().values():
        digest.update(tensor.cpu().float().contiguous().numpy().data)
    return digest.hexdigest()


def finished(out: Path, run: Header) -> Header | None:
    """Return the record of `out` if this very run wrote it. Any other file there is refused."""
    if not out.exists():
        return None
    try:
        record = read_record(out)
    except (BappsError, OSError):
        record = {}
    if _differences(run, record):
        raise BappsError(f"{out} exists, and is not from this run: give another name")
    note(f"{out} is already trained")
    return record


@contextmanager
def workspace(out: Path, run: Header) -> Iterator[Path]:
    """Yield the run's own folder beside `out`. It stays only if the run is worth resuming."""
    folder = out.with_name(out.name + ".unfinished")
    description = folder / "run.json"
    run = run | {"format_version": FORMAT_VERSION}
    if not description.exists():
        check_empty(folder)
    try:
        with locked_folder(folder, f"another bapps command is writing {out}: wait for it"):
            if not description.exists():
                write_text(description, json.dumps(run))
            if changed := _differences(run, read_json(description)):
                raise BappsError(
                    f"{folder} holds an unfinished run with other {', '.join(changed)}: "
                    "repeat that command to finish it, or delete the folder. A backbone that "
                    "starts from random weights needs the same seed"
                )
            yield folder
    except Unresumable:
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)


def _differences(run: Header, stored: Header) -> list[str]:
    return [key for key, value in json.loads(json.dumps(run)).items() if stored.get(key) != value]


class RowCache:
    """A float32 array for each row, computed once and kept in a file.

    Rows are read and not mapped, so memory stays flat however many there are.
    """

    def __init__(
        self,
        path: Path,
        rows: Triplets,
        compute: Callable[[list[Tensor]], Tensor],
        device: torch.device,
    ) -> None:
        self.path, self.device, count = path, device, len(rows)
        with torch.no_grad():
            self._shape = compute(rows.read([0], device)).shape[1:]
            self._row_bytes = 4 * math.prod(self._shape)
            with (
                path.open("ab") as file,
                progress(f"Features of {count:,} rows", count) as advance,
            ):
                # Whole batches only: a row's last bits can depend on the batch that it is in.
                done = file.tell() // self._row_bytes
                done -= done % ROWS_AT_A_TIME if done < count else 0
                file.truncate(done * self._row_bytes)
                advance(done)
                for positions in in_parts(np.arange(done, count), ROWS_AT_A_TIME):
                    values = compute(rows.read(positions, device))
                    file.write(values.float().cpu().numpy().tobytes())
                    advance(len(positions))

    def __getitem__(self, positions: np.ndarray) -> Tensor:
        values = np.empty((len(positions), *self._shape), np.float32)
        with self.path.open("rb", buffering=0) as file:
            for row, position in zip(values, positions.tolist(), strict=True):
                file.seek(position * self._row_bytes)
                if file.readinto(row) != self._row_bytes:
                    raise BappsError(f"{self.path} was cut short: run the command again")
        return torch.from_numpy(values).to(self.device)
