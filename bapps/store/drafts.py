"""A dataset's folder while one command writes to it."""

import contextlib
import filecmp
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bapps._support.errors import BappsError
from bapps._support.files import PARTIAL, atomic
from bapps._support.own_folders import INDEX_FILE, WORK_FOLDER, is_store
from bapps._support.staging import check_empty, locked_folder
from bapps.store import integrity, ownership
from bapps.store.folder import Store
from bapps.store.index import WEIGHTS_FOLDER, Index, read_index, write_index
from bapps.store.labels import label_sets, read_labels


class Draft:
    """Add to `index`, then `commit`. Until then, readers see the dataset as it was."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.work = root / WORK_FOLDER
        """For what a resumed run needs. `commit` removes it."""
        self.plan_file = self.work / "plan.json"
        """Present while a build is unfinished."""
        self.index = read_index(root / INDEX_FILE) if (root / INDEX_FILE).exists() else Index()
        self._earlier = self.index.shard_paths()

    @property
    def store(self) -> Store:
        """The dataset as it would be after `commit`."""
        return Store(self.root, self.index)

    def keep_weights(self, file: Path, name: str) -> None:
        """Copy a network's weights into the dataset, under a name that starts with their hash."""
        kept = f"{WEIGHTS_FOLDER}/{name}"
        if not (self.root / kept).exists():
            ownership.note(self.root, kept)
        elif filecmp.cmp(file, self.root / kept, shallow=False):
            return
        with atomic(self.root / kept) as partial:
            shutil.copyfile(file, partial)

    def commit(self) -> None:
        self.index.subsets = dict(sorted(self.index.subsets.items()))
        write_index(self.root / INDEX_FILE, self.index)
        shards = [shard for subset in self.index.subsets.values() for shard in subset.shards]
        integrity.trust(self.root, [shard for shard in shards if shard.path not in self._earlier])
        written = {path for path in ownership.noted(self.root) if path.startswith("shards/")}
        self._finish(removing=(written | self._earlier) - self.index.shard_paths())
        self._bind_labels()

    def abandon(self) -> None:
        """Go back to the dataset as it was, or to an empty folder."""
        self._finish(removing=ownership.noted(self.root) - self._earlier)

    def _finish(self, removing: set[str]) -> None:
        for path in removing:
            # Windows cannot delete a file that a reader has mapped. Nothing names it any more.
            with contextlib.suppress(OSError):
                (self.root / path).unlink(missing_ok=True)
                for parent in Path(path).parents[:-1]:
                    (self.root / parent).rmdir()  # Raises at the first folder in use.
        shutil.rmtree(self.work)

    def _bind_labels(self) -> None:
        """Bind version 1 label files to their pixels, and others to shards that were regrouped."""
        for name, subset in self.index.subsets.items():
            for label_set in label_sets(self.root, name):
                # Labels that are damaged, or of other pixels, stay as they are for `verify`.
                with contextlib.suppress(BappsError):
                    labels = read_labels(self.root, label_set, name)
                    if labels and not labels.are_known_for(subset):
                        self.store.write_labels(label_set, name, labels)


def check_writable(root: Path) -> None:
    """Refuse a place that holds anything but a dataset."""
    if (root / INDEX_FILE).exists():
        read_index(root / INDEX_FILE)
    elif not is_store(root):
        check_empty(root)


@contextmanager
def claim(root: Path) -> Iterator[Draft]:
    """Become the one writer of a new, empty or dataset folder."""
    check_writable(root)
    with locked_folder(root.absolute()) as folder:
        (folder / WORK_FOLDER).mkdir(exist_ok=True)
        try:
            for path in ownership.noted(folder):
                if path.endswith(PARTIAL):  # What a killed command left.
                    (folder / path).unlink(missing_ok=True)
            yield Draft(folder)
        finally:
            with contextlib.suppress(OSError):  # The folder stays if a run can resume from it.
                (folder / WORK_FOLDER).rmdir()
