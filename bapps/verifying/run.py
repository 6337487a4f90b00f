"""`bapps.verify`."""

from collections.abc import Sequence
from pathlib import Path

from bapps._support.errors import BappsError
from bapps._support.files import AnyPaths, as_paths
from bapps.loading.opening import DatasetLike, open_store
from bapps.store.folder import Store
from bapps.verifying.files import check_labels, check_shards, check_votes, check_weights
from bapps.verifying.leakage import check_splits
from bapps.verifying.result import Verification


def verify(
    source: DatasetLike,
    *,
    replay: bool = False,
    photos: AnyPaths = (),
    videos: AnyPaths = (),
    plugins: AnyPaths = (),
    workers: int | None = None,
    device: str | None = None,
) -> Verification:
    """Check a dataset's shards, weights, labels, votes and splits. Nothing is changed.

    Args:
        source: A dataset. Of a selection, the subsets that it touches are checked whole.
        replay: Also compute every generated row again from its recipe. This needs the photos.
        photos: The folders that the dataset was built from. With them, scenes can be compared
            across the splits of an export, or of a dataset of format version 1.
        videos: Likewise, its videos or folders of frames.
        plugins: Python files that define its operators, for a replay.
        workers: How many processes; by default one a core.
        device: Where floating-point networks run in a replay; by default on a GPU if there is one.

    Returns:
        The faults, what was found sound, and what could not be checked. It is false if there is a
        fault, so a script can `assert` it.

    Example:
        >>> result = bapps.verify("data")
        >>> result.faults
        []
        >>> result
        72 rows, fingerprint ...
        sound: every shard has the hash, the shapes and the rows that the index gives
        ...
    """
    if (plugins or device) and not replay:
        given_alone = "plugins are" if plugins else "a device is"
        raise BappsError(f"{given_alone} only of use for a replay: add --replay")
    given = open_store(source)
    on_disk = Store(given.root)  # The folder may have grown, or been repaired, since it was opened.
    store = _with_subsets(on_disk, [s for s in on_disk.index.subsets if s in given.index.subsets])
    result = Verification(sum(map(store.count, store.index.subsets)), store.index.fingerprint)
    readable = _with_subsets(store, check_shards(store, result))
    check_weights(store, result)
    if readable.index.subsets.keys() != store.index.subsets.keys():
        result.unchecked.append("the labels, votes and splits of subsets with a damaged shard")
    else:
        check_votes(store, result)
    check_labels(readable, result)
    if replay or photos or videos:
        places = as_paths(photos), as_paths(videos), as_paths(plugins)
        _check_with_photos(readable, result, *places, replay=replay, workers=workers, device=device)
    else:
        check_splits(readable, result)
    return result


def _with_subsets(store: Store, names: Sequence[str]) -> Store:
    subsets = {name: store.index.subsets[name] for name in names}
    return Store(store.root, store.index.model_copy(update={"subsets": subsets}))


def _check_with_photos(
    store: Store,
    result: Verification,
    photos: Sequence[Path],
    videos: Sequence[Path],
    plugins: Sequence[Path],
    *,
    replay: bool,
    workers: int | None,
    device: str | None,
) -> None:
    from bapps.building.executors import checked_device, local_workers
    from bapps.building.plugins import UserCode, load_plugins, use_weights_of
    from bapps.building.replay import replay_rows
    from bapps.building.sources.examining import Examiner
    from bapps.building.sources.finding import find_again
    from generators.modules.placement import Placement

    record = store.index.record
    if record is None:
        raise BappsError(f"{store.root} has only imported rows, which have no photos or recipes")
    with Placement(checked_device(device)).applied():  # A plugin may try its networks.
        load_plugins(plugins)
    scan = find_again(record, photos, videos)
    with local_workers(workers) as running:
        Examiner(record, scan, running).complete_signatures()
        check_splits(store, result)
        if replay:
            use_weights_of(store.root)
            code = UserCode(store.root, record, running.with_networks(record, device))
            faults = replay_rows(store.root, store.index, record, scan, code)
            result.add("every generated row replays from its recipe", faults)
    if replay and (others := sorted(store.index.subsets.keys() - record.designs.keys())):
        result.unchecked.append(f"a replay of {', '.join(others)}, whose rows were imported")
