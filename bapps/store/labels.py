"""Label sets. Each keeps a file per subset, `labels/<set>/<subset>.h5`, apart from the pixels."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from bapps._support.errors import BappsError, check_version
from bapps._support.files import atomic
from bapps.store.index import Subset
from bapps.store.shards import open_hdf5, writing_hdf5
from bapps.store.subsets import folder_of

FORMAT_VERSION = 2
HUMAN = "human"
"""The label set that is served when none is named."""
MODEL_PREFIX = "model:"


@dataclass(frozen=True)
class Labels:
    """The labels of some or all rows of one subset."""

    names: np.ndarray
    """Row names, as UTF-8 bytes."""
    values: np.ndarray
    """The share who chose p1 (2AFC) or said "same" (JND)."""
    votes: np.ndarray
    """How many people judged each row; 0 where that is unknown, or a model did."""
    source: str
    """Who or what judged, in words. It is published, and only the same source may overwrite."""
    choice: dict[str, Any] | None = None
    """How the labelled rows were chosen, unless they are all rows or a random sample of them."""
    pixels: np.ndarray | None = None
    """Each row's hash, from `Rows.hashes`. It is filled in on writing; version 1 files lack it."""
    shards: frozenset[str] = frozenset()
    """The digests of the shards that those hashes were taken from."""

    def are_known_for(self, subset: Subset) -> bool:
        """Whether the subset still has all of those shards, so that no row need be hashed."""
        return bool(self.shards) and self.shards <= {shard.digest for shard in subset.shards}


def is_by_model(label_set: str | None) -> bool:
    return label_set is not None and label_set.startswith(MODEL_PREFIX)


def origin_of(label_set: str) -> str:
    """`human` or `model-labelled`: how to call a label set wherever it shows."""
    return "model-labelled" if is_by_model(label_set) else "human"


def describe_labels(label_set: str) -> str:
    """A label set's name, with its origin unless the name says that."""
    origin = origin_of(label_set)
    return label_set if label_set == origin else f"{label_set} ({origin})"


def label_sets(root: Path, subset: str) -> list[str]:
    names = (unquote(folder.name) for folder in (root / "labels").glob("*"))
    return sorted(name for name in names if label_path(root, name, subset).is_file())


def read_labels(root: Path, label_set: str, subset: str) -> Labels | None:
    path = label_path(root, label_set, subset)
    if not path.is_file():
        return None
    try:
        with open_hdf5(path) as file:
            check_version(path, file.attrs["format_version"], FORMAT_VERSION)
            names, values, votes = (file[column][()] for column in ("name", "value", "votes"))
            source = file.attrs["source"]
            if file.attrs["format_version"] == 1:
                return Labels(names, values, votes, source)
            choice, pixels = json.loads(file["choice"][()]), file["pixels"][()].astype(str)
            shards = frozenset(file["shards"][()].astype(str).tolist())
            return Labels(names, values, votes, source, choice, pixels, shards)
    except (OSError, KeyError) as error:
        raise BappsError(f"the label file {path} is damaged: {error}") from error


def write_labels(root: Path, label_set: str, subset: str, labels: Labels) -> None:
    """Write what `Store.write_labels` has bound to pixels. No rows at all removes the file."""
    assert labels.pixels is not None
    path = label_path(root, label_set, subset)
    present = read_labels(root, label_set, subset)
    if present is not None and present.source != labels.source:
        raise BappsError(
            f"{subset} already has the labels {label_set!r} from {present.source}: "
            "give the new ones another name"
        )
    if fault := label_fault(labels):
        raise BappsError(f"labels of {subset}: {fault}")
    if not len(labels.names):
        path.unlink(missing_ok=True)
        return
    with atomic(path) as partial, writing_hdf5(partial, path) as file:
        file.attrs.update(
            format_version=FORMAT_VERSION, origin=origin_of(label_set), source=labels.source
        )
        file.create_dataset("name", data=labels.names, fletcher32=True)
        file.create_dataset("value", data=labels.values, dtype=np.float32, fletcher32=True)
        file.create_dataset("votes", data=labels.votes, dtype=np.int32, fletcher32=True)
        file.create_dataset("pixels", data=labels.pixels.astype(bytes), fletcher32=True)
        file.create_dataset("shards", data=np.array(sorted(labels.shards), bytes), fletcher32=True)
        file["choice"] = json.dumps(labels.choice)


def label_fault(labels: Labels) -> str | None:
    if not len(labels.names) == len(labels.values) == len(labels.votes):
        return "names, values and votes differ in number"
    if len(np.unique(labels.names)) != len(labels.names):
        return "a row is labelled twice"
    if (labels.votes < 0).any():
        return f"row {labels.names[labels.votes.argmin()].decode()} has {labels.votes.min()} votes"
    if len(outside := np.flatnonzero(~((labels.values >= 0) & (labels.values <= 1)))):
        row = outside[0]
        return f"row {labels.names[row].decode()} has {labels.values[row]}, not a share from 0 to 1"
    return None


def label_path(root: Path, label_set: str, subset: str) -> Path:
    if not label_set.strip("."):
        raise BappsError(f"{label_set!r} cannot name a label set")
    return root / "labels" / quote(label_set, safe="") / f"{folder_of(subset)}.h5"
