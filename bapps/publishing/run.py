"""Publishing a dataset: look at the repository, export, and commit what differs."""

from dataclasses import dataclass

from rich.filesize import decimal

from bapps._support.cache import cache_entry
from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.staging import scratch_folder
from bapps.loading.opening import DatasetLike, open_store
from bapps.publishing.card import CARD_FILE
from bapps.publishing.changes import SPARE_CARD_FILE, Changes, LocalFile, Remote
from bapps.publishing.hub import FAILURES, Repository, explain
from bapps.publishing.ledger import Ledger
from bapps.publishing.staging import stage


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
        files = stage(store, folder, repo, settings, workers)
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
        note(f"{explain(error)}; listing the files as for a new repository")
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
