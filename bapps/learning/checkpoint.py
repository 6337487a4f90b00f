"""What a run keeps on disk until it ends, so that the same command resumes it after a kill."""

import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bapps._support.console import note, progress
from bapps._support.documents import read_json
from bapps._support.errors import BappsError
from bapps._support.files import write_text
from bapps._support.staging import check_empty, locked_folder
from bapps.metrics.metric_file import FORMAT_VERSION, Record, read_header
from bapps.store.rows import Positions, Rows

ROWS_AT_A_TIME = 50


class Hopeless(BappsError):
    """Resuming the run would fail in the same way."""


def read_record(path: str | os.PathLike[str]) -> Record:
    """Read how a metric was trained: its backbone, data, labels, settings and learning curve."""
    return read_header(path)


def finished(output: Path, run: Record) -> Record | None:
    """Return the record of `output` if this very run wrote it. Any other file there is refused."""
    if not output.exists():
        return None
    try:
        record = read_record(output)
    except (BappsError, OSError):
        record = {}
    if _differences(run, record):
        raise BappsError(f"{output} exists, and is not from this run: give another name")
    note(f"{output} is already trained")
    return record


@contextmanager
def workspace(output: Path, run: Record) -> Iterator[Path]:
    """Yield the run's own folder beside `output`. It stays only if the run is worth resuming."""
    folder = output.with_name(output.name + ".unfinished")
    description = folder / "run.json"
    run = run | {"format_version": FORMAT_VERSION}
    if not description.exists():
        check_empty(folder)
    try:
        with locked_folder(folder, f"another bapps command is writing {output}: wait for it"):
            if not description.exists():
                write_text(description, json.dumps(run))
            if changed := _differences(run, read_json(description)):
                raise BappsError(
                    f"{folder} holds an unfinished run with other {', '.join(changed)}: "
                    "repeat that command to finish it, or delete the folder"
                )
            yield folder
    except Hopeless:
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)


def _differences(run: Record, stored: Record) -> list[str]:
    return [key for key, value in json.loads(json.dumps(run)).items() if stored.get(key) != value]


def triplets(rows: Rows, positions: Positions, device: torch.device) -> list[Tensor]:
    """Read the references and both sides, each as N×3×H×W."""
    columns = rows.pixels(positions).values()
    return [torch.from_numpy(patches).to(device).permute(0, 3, 1, 2) for patches in columns]


class RowCache:
    """A float32 array for each row, computed once and kept in a file.

    Rows are read and not mapped, so memory stays flat however many there are.
    """

    def __init__(
        self,
        path: Path,
        rows: Rows,
        compute: Callable[[list[Tensor]], Tensor],
        device: torch.device,
    ) -> None:
        self.path, self.device, count = path, device, len(rows)
        with torch.no_grad():
            self._shape = compute(triplets(rows, [0], device)).shape[1:]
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
                for start in range(done, count, ROWS_AT_A_TIME):
                    positions = np.arange(start, min(start + ROWS_AT_A_TIME, count))
                    values = compute(triplets(rows, positions, device))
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
