"""Publishing a dataset: look at the repository, export, and commit what differs."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rich.filesize import decimal

from bapps._support.cache import cache_entry
from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.own_folders import INDEX_FILE, MANIFEST_FILE
from bapps._support.staging import scratch_folder
from bapps.formats.hub_errors import FAILURES, Failure
from bapps.loading.opening import DatasetLike, open_store
from bapps.publishing.card import CARD_FILE
from bapps.publishing.changes import SPARE_CARD_FILE, Changes, Content, Ledger, LocalFile, Remote
from bapps.publishing.exporting import write_export
from bapps.publishing.hub import Repository
from bapps.store.folder import Store
from bapps.store.labels import label_path, label_sets

MOST_FILES = 100_000
MOST_FILES_A_FOLDER = 10_000
_ABSOLUTE_PATH = re.compile(r"""(?:^|[\s("'=])((?:~?/[^\s/]+/|[A-Za-z]:[\\/]|\\\\\w)\S*)""")


@dataclass(frozen=True, repr=False)
class Upload:
    """What `publish` sent, or would send."""

    url: str
    public: bool
    dry_run: bool
    changes: Changes

    def __repr__(self) -> str:
        send, delete = self.changes.send, self.changes.delete
        where = f"{self.url} ({'public' if self.public else 'private'})"
        if not send and not delete:
            return f"{where} is up to date"
        size = decimal(sum(file.content.size for file in send.values()))
        totals = f"{len(send):,} files ({size}), {len(self.changes.unchanged):,} unchanged"
        if not self.dry_run:
            return f"Sent {totals}, {len(delete):,} deleted\nPublished {where}"
        lines = [f"send   {decimal(file.content.size):>10}  {path}" for path, file in send.items()]
        lines += [f"delete {'':>10}  {path}" for path in delete]
        return "\n".join([*lines, f"Would send {totals}, to {where}", "Dry run: nothing was sent"])


def publish(
    source: DatasetLike,
    repo: str,
    *,
    public: bool = False,
    license: str | None = None,
    hdf5: bool | None = None,
    dry_run: bool = False,
    workers: int | None = None,
) -> Upload:
    """Upload a dataset to the Hugging Face Hub. Only what changed since last time is sent.

    Args:
        source: A dataset, in any form that `load` takes.
        repo: The dataset repository, as `user/name`. It is created if need be.
        public: Create the repository as public, make it so, or agree that it already is.
        license: One of the Hub's licence identifiers. By default, the one stated last time.
        hdf5: Whether the HDF5 shards go too. By default, as last time.
        dry_run: Only work out what would be sent and deleted.
        workers: How many threads encode. By default one for each core.

    Returns:
        The repository's `url`, and the `changes`: the files sent, deleted and left alone.

    Example:
        >>> bapps.publish("data", "user/name", dry_run=True).changes.send  # doctest: +SKIP
    """
    repository = Repository(repo)
    store = open_store(source)
    remote = _glance(repository) if dry_run else repository.patiently(repository.look)
    settings = Ledger(
        license=(license or "").strip().lower() or remote.ledger.license,
        hdf5=remote.ledger.hdf5 if hdf5 is None else hdf5,
    )
    _check_visibility(repo, remote, public, settings)
    if not remote.exists and not dry_run:
        # Before the export, so that a wrong token is heard of at once.
        repository.patiently(lambda: repository.create(public))
    # The export goes into the cache, since the temporary folder is often held in memory.
    with (
        cache_entry("publishing", repository.url) as entry,
        scratch_folder(entry / "export") as folder,
    ):
        files = _stage(store, folder, repo, settings, workers)
        changes = Changes.between(files, remote)
        if CARD_FILE in changes.left_alone:
            note(
                f"{CARD_FILE} holds someone's own text and is left alone: the card is "
                f"{SPARE_CARD_FILE}, whose licence and configs count once copied to {CARD_FILE}"
            )
        if not dry_run:
            message = f"Publish dataset {store.selected_index().fingerprint[:12]}"
            repository.patiently(lambda: _send(repository, files, public, settings, message))
    return Upload(repository.url, public, dry_run, changes)


def _glance(repository: Repository) -> Remote:
    try:
        return repository.look()
    except FAILURES as error:
        note(f"{Failure(error)}; listing the files as for a new repository")
        return Remote()


def _check_visibility(repo: str, remote: Remote, public: bool, settings: Ledger) -> None:
    if not remote.private and not public:
        raise BappsError(f"{repo} is public: add --public to publish there, or use another name")
    if public and not settings.license:
        raise BappsError(
            "a public dataset needs a licence that its photos allow: state one, "
            "as in --license cc-by-4.0"
        )
    if public and remote.private and (others := remote.foreign()):
        raise BappsError(
            f"{repo} is private, and holds files that bapps did not write, such as {others[0]}: "
            "make it public in its settings on the Hub, or leave out --public"
        )


def _send(
    repository: Repository,
    files: dict[str, LocalFile],
    public: bool,
    settings: Ledger,
    message: str,
) -> None:
    """Start from what the repository holds now: a commit whose answer was lost may have landed."""
    remote = repository.look()
    _check_visibility(repository.name, remote, public, settings)
    ledger = settings.model_copy(update={"files": remote.ledger.files})
    head = remote.head
    for commit in Changes.between(files, remote).commits(remote, ledger):
        head = repository.commit(commit, head, message)
    if public and remote.private:
        repository.make_public()


def _stage(
    store: Store, folder: Path, repo: str, settings: Ledger, workers: int | None
) -> dict[str, LocalFile]:
    """Export into `folder`, and return the files to publish by their paths in the repository."""
    hdf5 = _hdf5_files(store) if settings.hdf5 else []
    paths = {f"hdf5/{name}": store.root / name for name in hdf5}
    _check_limits(list(paths))
    exported = write_export(
        store, folder, "parquet", workers, repo=repo, license=settings.license, hdf5=settings.hdf5
    )
    paths |= {name: folder / name for name in exported.paths()}
    if settings.hdf5:
        paths[f"hdf5/{INDEX_FILE}"] = folder / MANIFEST_FILE
        paths |= {f"hdf5/{name}": folder / name for name in exported.weights}
    for description in sorted(folder.glob("*.json")):
        _check_private(description)
    return {name: LocalFile(path, Content.of(path)) for name, path in sorted(paths.items())}


def _hdf5_files(store: Store) -> list[str]:
    if store.selection:
        raise BappsError("shards hold rows that the selection does not: publish it with hdf5=False")
    labels = (
        label_path(store.root, label_set, subset).relative_to(store.root).as_posix()
        for subset in store.index.subsets
        for label_set in label_sets(store.root, subset)
    )
    return [*store.index.shard_paths(), *labels]


def _check_limits(paths: list[str]) -> None:
    folders = Counter(PurePosixPath(path).parent for path in paths)
    if len(paths) > MOST_FILES or max(folders.values(), default=0) > MOST_FILES_A_FOLDER:
        raise BappsError(
            f"the Hub takes {MOST_FILES:,} files a repository and {MOST_FILES_A_FOLDER:,} a "
            "folder, and this dataset has too many shards: publish it with --no-hdf5"
        )


def _check_private(description: Path) -> None:
    """A user's own words, such as the source of some labels, may give away a path."""
    for text in _strings(json.loads(description.read_bytes())):
        if found := _ABSOLUTE_PATH.search(text):
            raise BappsError(
                f"{description.name} would give away the path {found[1]}, in {text[:200]!r}: "
                "make those rows or labels again without it"
            )


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
