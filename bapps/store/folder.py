"""A finished dataset's folder, opened to read its rows and to label them."""

import copy
from typing import TYPE_CHECKING, Self

from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path
from bapps._support.own_folders import INDEX_FILE, is_store
from bapps.store.index import Index, Shard, read_index
from bapps.store.subsets import Patterns, select

if TYPE_CHECKING:
    import numpy as np

    from bapps.store.labels import Labels
    from bapps.store.rows import Rows


class Store:
    """A dataset on disk. `bapps.build` returns one, and any function that takes a dataset takes it.

    A store can stand for a selection of the dataset's rows. `index` then lists only the subsets
    that the selection touches, `count` gives their selected rows, and `rows` reads only those.
    """

    def __init__(self, root: AnyPath, index: Index | None = None) -> None:
        self.root = as_path(root).absolute()
        if not self.root.is_dir():
            raise BappsError(f"there is no folder {root}")
        if not is_store(self.root):
            raise BappsError(f"{root} is not a bapps dataset: make one with `build` or `import`")
        if index is None and not (self.root / INDEX_FILE).is_file():
            raise BappsError(f"{root} is unfinished: run the command that began it again")
        self.index = index or read_index(self.root / INDEX_FILE)
        self.selection: dict[str, np.ndarray] = {}
        """The names of the selected rows, for each subset that is not taken whole."""
        self._selection_digests: dict[str, str] = {}
        self.label_set: str | None = None
        """The labels that `rows` serves unless told otherwise. None stands for people's."""

    def __fspath__(self) -> str:
        return str(self.root)

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}: {self.count(name):,} rows" for name in self.index.subsets)
        return f"Store({str(self.root)!r}, {counts})"

    @classmethod
    def of(cls, rows: "Rows") -> Self:
        """The store that stands for these rows, and serves their labels."""
        index, selection = copy.copy(rows.index), {}
        index.subsets = {}
        for subset, part in rows.by_subset().items():
            index.subsets[subset] = rows.index.subsets[subset]
            if len(names := part.distinct_names()) < index.subsets[subset].rows:
                selection[subset] = names
        store = cls(rows.root, index)
        store.selection, store.label_set = selection, rows.named_label_set
        return store

    def subsets(self, patterns: Patterns = "*") -> list[str]:
        return select(self.index.subsets, patterns)

    def only(self, patterns: Patterns) -> Self:
        """The store that stands for the matching subsets."""
        part = copy.copy(self)
        subsets = {name: self.index.subsets[name] for name in self.subsets(patterns)}
        part.index = self.index.model_copy(update={"subsets": subsets})
        return part

    def count(self, subset: str, among: "np.ndarray | None" = None) -> int:
        """How many rows `rows` gives for a subset, or how many of the names `among` it gives."""
        if (names := self.selection.get(subset)) is None:
            return self.index.subsets[subset].rows if among is None else len(among)
        return len(names if among is None else set(names.tolist()) & set(among.tolist()))

    def selected_index(self) -> Index:
        """The index that a dataset of just the selected rows would have.

        One entry that names no real file stands for the shards of a subset that is not whole.
        """
        subsets = dict(self.index.subsets)
        for name in self.selection.keys() & subsets.keys():
            if name not in self._selection_digests:  # It takes reading all of their pixels.
                self._selection_digests[name] = self.unlabelled(name).digest()
            rows, whole, digest = self.count(name), subsets[name], self._selection_digests[name]
            size = sum(shard.bytes for shard in whole.shards) * rows // whole.rows
            entry = Shard(path="shards/selection", rows=rows, bytes=size, xxh128="", digest=digest)
            subsets[name] = whole.model_copy(update={"shards": [entry]})
        return self.index.model_copy(update={"subsets": subsets})

    def rows(self, patterns: Patterns = "*", labels: str | None = None) -> "Rows":
        """The rows of the matching subsets, with the named labels or else people's."""
        return self.unlabelled(patterns).with_labels(labels or self.label_set)

    def unlabelled(self, patterns: Patterns = "*") -> "Rows":
        """The rows of the matching subsets, without a look at any label file."""
        from bapps.store.rows import Rows

        return Rows(self.root, self.index, self.subsets(patterns)).among(self.selection)

    def write_labels(self, label_set: str, subset: str, labels: "Labels") -> None:
        """Replace a subset's labels in one step, bound to the pixels that this store holds."""
        from bapps.store.labels import write_labels
        from bapps.store.rows import Rows

        rows = Rows(self.root, self.index, [subset])
        rows.checked_labels(label_set, subset)  # Labels of other pixels are never overwritten.
        write_labels(self.root, label_set, subset, rows.bound(labels))
