"""`bapps.write`: rows that a program holds as arrays."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path
from bapps._support.parts import in_parts
from bapps.formats.catalog import PROVENANCE, Catalog, label_part
from bapps.formats.importing import Imported
from bapps.formats.merging import merging
from bapps.formats.reader import Incoming
from bapps.formats.resampling import MOST_SIZE
from bapps.store.index import Shape, Subset
from bapps.store.labels import HUMAN, MODEL_PREFIX, Labels, read_labels
from bapps.store.rows import Rows
from bapps.store.served import ServedRow, model_label_sets, trace
from bapps.store.subsets import Kind, check_name, kind_of, row_name
from bapps.store.views import NATIVE

_WRITTEN = "arrays given to bapps.write"
_OLD_SUBSET = re.compile(f"^({'|'.join(Kind)})/[^/]+/[^/]+/")
"""How the id of a row from `bapps.load` begins."""
_OF_THE_PHOTO = {"photo", "photo_sha256", "frame", "scene"}
"""The provenance that still holds for a loaded row whose pixels were changed."""
_EIGHT_BIT_MODES = {"RGB", "RGBA", "RGBX", "L", "LA", "1", "P", "PA", "YCbCr", "HSV", "CMYK", "LAB"}


def write(
    out: AnyPath, subset: str, rows: Iterable[Mapping[str, Any]], *, labels: str | None = None
) -> Imported:
    """Store rows of your own as a subset of a new or existing dataset.

    Args:
        out: A new or empty folder, or a dataset to add to.
        subset: A name such as `2afc/val/mine`. It starts with the kind of row, `2afc` or `jnd`.
        rows: Any iterable of dicts; it is read once, a row at a time. Each has the patches `ref`,
            `p0` and `p1` (JND has no `ref`): `uint8` H×W×3 arrays, 3×H×W tensors or Pillow images,
            all of one size. A row may also have its label `judge` or `same`, the `votes` behind
            that, an `id`, and a `provenance` dict. Rows from `bapps.load` keep their label set,
            votes, provenance and view.
        labels: The label set for the labels; by default people's. If a model made them, say
            `model:NAME`.

    Returns:
        The dataset. Writing the same rows again changes nothing, and writing them with more rows
        adds those. Other pixels under the same ids are refused.

    Example:
        >>> noise = np.random.default_rng(0).integers(0, 256, (5, 3, 64, 64, 3), np.uint8)
        >>> rows = ({"ref": ref, "p0": p0, "p1": p1} for ref, p0, p1 in noise)
        >>> len(bapps.load(bapps.write("mine", "2afc/val/noise", rows)))
        5
    """
    check_name(subset)
    with merging(as_path(out)) as merge:
        collector = _Collector(merge.context.catalog, subset, labels)
        for number, row in enumerate(rows):
            try:
                collector.add(number, row)
            except BappsError as error:
                raise BappsError(f"row {number}: {error}") from None
        merge.add(subset, collector.incoming())
        merge.commit()
        return Imported(merge.draft.root, merge.outcomes)


class _Collector:
    """Checks rows, and puts them in the catalogue."""

    def __init__(self, catalog: Catalog, subset: str, label_set: str | None) -> None:
        self._catalog, self._subset, self._label_set = catalog, subset, label_set
        self._kind = kind_of(subset)
        self._names: list[str] = []
        self._shape: Shape | None = None
        self._views: set[str] = set()
        self._loaded: dict[Rows, list[tuple[str, int, bool]]] = defaultdict(list)
        """The rows that inherit a provenance: name, position, and whether the pixels are intact."""
        self._judges: dict[str, set[tuple[Rows, str] | None]] = defaultdict(set)
        """By label set: the rows and subset that each label is an exact copy from, or None."""
        self._as_the_model_said: list[bool] = []
        """For each loaded, model-labelled row that goes to people's labels: is its label intact?"""

    def add(self, number: int, row: Mapping[str, Any]) -> None:
        kind = self._kind
        if not isinstance(row, Mapping) or not row.keys() >= set(kind.columns):
            raise BappsError(f"a row of {self._subset} is a dict with {', '.join(kind.columns)}")
        keys = {*kind.columns, kind.label, "votes", "id", PROVENANCE}
        if surplus := row.keys() - keys:
            raise BappsError(unknown(f"key of a {kind} row", min(map(str, surplus)), keys))
        name = _OLD_SUBSET.sub("", str(row.get("id", row_name(number))), count=1)
        if not name:
            raise BappsError("the id is empty")
        patches = [self._patch(column, row[column]) for column in kind.columns]
        for column, patch in zip(kind.columns, patches, strict=True):
            image = self._catalog.keep(patch.tobytes(), once=True)
            self._catalog.add(self._subset, name, column, image, f"row {number}")
        self._names.append(name)

        loaded = next(filter(None, (trace(row[column]) for column in kind.columns)), None)
        is_intact, view = False, NATIVE
        if loaded and loaded.rows.shape == self._shape:
            stored = loaded.rows.read(loaded.rows.addresses[loaded.position])
            is_intact = np.array_equal(stored, patches)
            view = loaded.rows.index.subsets[loaded.subset].view
        self._views.add(view)
        if row.get(PROVENANCE):
            self._catalog.add(self._subset, name, PROVENANCE, _as_json(row[PROVENANCE]))
        elif loaded:
            self._loaded[loaded.rows].append((name, loaded.position, is_intact))
        labelled = trace(row.get(kind.label)) or loaded
        self._add_label(name, row, labelled, is_intact and labelled == loaded)

    def incoming(self) -> Incoming:
        if (shape := self._shape) is None:
            raise BappsError("there are no rows to write")
        if self._as_the_model_said and all(self._as_the_model_said):
            raise BappsError(
                f"these labels are a model's, and {self._label_set!r} would pass them off as "
                f"people's: leave `labels` out, or start the name with {MODEL_PREFIX!r}"
            )
        self._inherit_provenance()

        def decode(data: bytes, _: str) -> np.ndarray:
            return np.frombuffer(data, np.uint8).reshape(*shape, 3)

        entry = Subset(size=shape, view=" and ".join(sorted(self._views)), source=_WRITTEN)
        labels = {label_set: self._labels(label_set) for label_set in self._judges}
        return Incoming(self._subset, self._names, entry, decode, labels)

    def _patch(self, column: str, image: Any) -> np.ndarray:
        is_tensor = hasattr(image, "detach")
        if isinstance(image, Image.Image):
            image = _as_rgb(column, image)
        patch = np.asarray(image.detach().cpu() if is_tensor else image)
        if patch.ndim == 3 and len(patch) == 3 and (is_tensor or patch.shape[2] != 3):
            patch = patch.transpose(1, 2, 0)
        if patch.dtype != np.uint8:
            raise BappsError(f"{column} is {patch.dtype}: round it to uint8, from 0 to 255")
        if patch.shape[2:] != (3,) or not patch.size or max(patch.shape) > MOST_SIZE:
            raise BappsError(
                f"{column} has the shape {patch.shape}: a patch is RGB, H×W×3 or 3×H×W, with sides "
                f"of up to {MOST_SIZE} px"
            )
        shape = Shape(*patch.shape[:2])
        self._shape = self._shape or shape
        if shape != self._shape:
            raise BappsError(
                f"{column} is {shape}, but the first patch is {self._shape}: resize or crop them "
                "to one size, or write each size to its own subset"
            )
        return patch

    def _add_label(
        self, name: str, row: Mapping[str, Any], loaded: ServedRow | None, is_intact: bool
    ) -> None:
        value, votes = _number(row, self._kind.label), _number(row, "votes")
        if not (math.isnan(votes) or (0 <= votes < 2**31 and votes.is_integer())):
            raise BappsError(f"votes is {votes:g}, not a number of people")
        if math.isnan(value):
            return
        label_set, judges, theirs = self._label_set, None, None
        if loaded is None:
            theirs = model_label_sets.get("/".join(str(row.get("id")).split("/")[:3]))
        elif not np.isnan((record := loaded.rows.table[loaded.position])["label"]):
            theirs, is_copy = loaded.rows.label_set, record["label"] == np.float32(value)
            if is_copy:
                label_set = label_set or theirs
                votes = record["votes"] if math.isnan(votes) else votes
                judges = (loaded.rows, loaded.subset) if is_intact else None
            if _is_model(theirs) and not _is_model(label_set):
                self._as_the_model_said.append(is_copy)
        if _is_model(theirs) and label_set is None:
            raise BappsError(
                f"it was loaded with the labels {theirs!r}, but its label was changed or copied: "
                f"say whose that is, with labels={theirs!r} or labels={HUMAN!r}"
            )
        label_set, count = label_set or HUMAN, 0 if math.isnan(votes) else int(votes)
        self._judges[label_set].add(judges)
        self._catalog.add(self._subset, name, label_part(label_set), value, votes=count)

    def _labels(self, label_set: str) -> Labels:
        """A label set. It keeps its credit if all of it is an exact copy from one source."""
        labels = self._catalog.labels(self._subset, label_part(label_set), _WRITTEN)
        files = [
            judges and read_labels(judges[0].root, judges[0].label_set, judges[1])
            for judges in self._judges[label_set]
        ]
        if (first := files[0]) and all(file and file.source == first.source for file in files):
            return replace(labels, source=first.source, choice=first.choice)
        return labels

    def _inherit_provenance(self) -> None:
        for rows, heirs in self._loaded.items():
            for part in in_parts(heirs, 10_000):
                found = rows.provenance([position for _, position, _ in part])
                for (name, _, is_intact), provenance in zip(part, found, strict=True):
                    kept = {k: v for k, v in provenance.items() if is_intact or k in _OF_THE_PHOTO}
                    self._catalog.add(self._subset, name, PROVENANCE, json.dumps(kept))


def _is_model(label_set: str | None) -> bool:
    return label_set is not None and label_set.startswith(MODEL_PREFIX)


def _as_rgb(column: str, image: Image.Image) -> Image.Image:
    if image.mode not in _EIGHT_BIT_MODES:
        raise BappsError(f"{column} is an image of mode {image.mode}: convert it to 8-bit RGB")
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        raise BappsError(f"{column} is partly transparent: lay it over a background")
    return image.convert("RGB")


def _as_json(provenance: Any) -> str:
    try:
        return json.dumps(dict(provenance))
    except (TypeError, ValueError) as error:
        raise BappsError(f"provenance must be a dict that is fit for JSON ({error})") from None


def _number(row: Mapping[str, Any], key: str) -> float:
    """NaN if the row lacks it."""
    try:
        return math.nan if row.get(key) is None else float(np.asarray(row[key]).item())
    except (TypeError, ValueError):
        raise BappsError(f"{key} must be a number, not {row[key]!r:.50}") from None
