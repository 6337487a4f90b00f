"""`bapps download`: fetching the official archives, and importing them."""

from pathlib import Path

from bapps._support.cache import cache_entry
from bapps._support.downloading import fetch
from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path
from bapps._support.own_folders import INDEX_FILE
from bapps.formats.archive import SUFFIXES, DamagedArchive
from bapps.formats.importing import Imported, import_dataset
from bapps.formats.official import ASSUMED_SOURCE, OFFICIAL_SOURCE, VOTES
from bapps.formats.resampling import Resampling
from bapps.store import integrity
from bapps.store.drafts import check_writable
from bapps.store.index import GENERATED, Index, read_index
from bapps.store.labels import HUMAN, label_sets

OFFICIAL_URL = "https://perceptual-similarity.s3.us-west-2.amazonaws.com/dataset"
PARTS = {
    "val": ("twoafc_val.tar.gz", "2afc/val/"),
    "jnd": ("jnd.tar.gz", "jnd/val/"),
    "train": ("twoafc_train.tar.gz", "2afc/train/"),
}
"""Each part's archive, and how the names of its subsets start."""


def download(
    part: str,
    out: AnyPath,
    *,
    url: str | None = None,
    size: int | None = None,
    resample: str | None = None,
    workers: int | None = None,
) -> Imported:
    """Download the original BAPPS, and import it.

    Args:
        part: `val` (1.1 GB), `train` (5.3 GB), `jnd` (0.2 GB) or `all`.
        out: A new or empty folder, or a dataset to add to. A part that it has is not fetched.
        url: A mirror: the address of the folder that holds the archives, or of one archive.
        size: The side of a patch; by default 64.
        resample: `bilinear`, the default, gives the pixels that published scores use.
        workers: How many threads decode. By default one for each core.

    Returns:
        The dataset. Its `outcomes` say what became of each subset.

    Example:
        >>> original = bapps.download("val", "original")  # doctest: +SKIP
    """
    out, url = as_path(out), url or OFFICIAL_URL
    if part not in (*PARTS, "all"):
        raise BappsError(unknown("part", part, [*PARTS, "all"]))
    if not url.startswith(("http://", "https://")):
        raise BappsError(f"{url} is not an http(s) address: for a file, run `bapps import`")
    is_archive = url.partition("?")[0].lower().endswith(SUFFIXES)
    resampling = Resampling(size, resample)
    check_writable(out)
    outcomes: dict[str, str] = {}
    wanted = list(PARTS.values()) if part == "all" else [PARTS[part]]
    if is_archive and part == "all":
        wanted = [("bapps.tar.gz", "")]  # Some mirrors keep all parts in one archive.
    for file, prefix in wanted:
        subsets = [subset for subset in VOTES if subset.startswith(prefix)]
        if _has_already(out, subsets, resampling):
            outcomes |= dict.fromkeys(subsets, "unchanged")
            continue
        address = url if is_archive else f"{url.rstrip('/')}/{file}"
        with cache_entry("downloads", address) as folder:
            archive = folder / file
            if not archive.exists():
                _fetch(address, archive)
            try:
                outcomes |= import_dataset(
                    archive,
                    out,
                    size=size,
                    resample=resample,
                    only=f"{prefix}*" if is_archive else "*",
                    workers=workers,
                ).outcomes
            except DamagedArchive:
                archive.unlink()
                raise BappsError(f"{address} gave a damaged archive, or something else") from None
            archive.unlink()
    return Imported(out, outcomes)


def _has_already(out: Path, subsets: list[str], resampling: Resampling) -> bool:
    """Whether the download can be spared. One that could only be refused is refused now."""
    index = read_index(out / INDEX_FILE) if (out / INDEX_FILE).exists() else Index()
    present = {name: index.subsets[name] for name in subsets if name in index.subsets}
    for name, subset in present.items():
        is_wanted = (subset.size, subset.view) == (resampling.side, resampling.official_view)
        if not is_wanted or subset.source == GENERATED:
            raise BappsError(
                f"{out} already has a different {name} ({subset.source}, {subset.shape}, "
                f"{subset.view}): download into another folder"
            )
    return len(present) == len(subsets) and all(
        subset.source in (OFFICIAL_SOURCE, ASSUMED_SOURCE)
        and HUMAN in label_sets(out, name)
        and not integrity.faults(out, subset.shards)
        for name, subset in present.items()
    )


def _fetch(address: str, archive: Path) -> None:
    try:
        fetch(address, archive)
    except BappsError as error:
        raise BappsError(
            f"{error}: run the command again to go on. If the files have moved, name a mirror with "
            "--url, or fetch them yourself and run `bapps import`"
        ) from error
