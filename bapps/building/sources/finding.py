"""Finding the sources that a request points to, and the files that a record needs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps.building.request import Request
from bapps.building.sources.hashing import Scan
from bapps.photos.finding import sample_photos
from bapps.store.record import Record, Source

_MOST_NAMED = 10


class Offer(NamedTuple):
    """A source that was found, and the pools that may take it. Those of one split will."""

    source: Source
    pools: list[str]


def gather(request: Request, record: Record, scan: Scan) -> list[Offer]:
    """Every source on offer. Subsets of interpolation that have no video leave the request."""
    offers = _photos(request, record, scan)
    for subset, (truth, methods, crop) in request.outputs.items():
        found = scan.outputs(truth, methods, record.designs[subset].size, crop)
        offers += [Offer(source, [subset]) for source in found]
    sharing: dict[tuple[Path, ...], list[str]] = defaultdict(list)
    for subset, design in request.record.designs.items():
        places = request.videos.get(subset) or request.videos.get(None)
        if design.interpolation and places:
            sharing[tuple(places)].append(subset)
        elif design.interpolation and request.rows.get(subset) and not record.rows(subset):
            note(f"{subset} is left out, since no video was given: see --videos.")
            del request.rows[subset]
    for clips, subsets in sharing.items():
        size = max(record.designs[subset].size for subset in subsets)
        offers += [Offer(source, subsets) for source in scan.moments(clips, size)]
    if not request.rows:
        raise BappsError("there is nothing to build without --videos")
    return offers


def _photos(request: Request, record: Record, scan: Scan) -> list[Offer]:
    sizes = {name: d.size for name, d in request.record.designs.items() if d.distortion is not None}
    size, splits = max(sizes.values(), default=1), list(record.splits)
    if sizes.keys() & request.rows and not request.photos:
        note("No photos were given, so the sample photos of scikit-image are used.")
        samples = sample_photos()
        return [Offer(photo, splits) for photo in scan.photos(samples[0].parent, size, samples)]
    offers = []
    for split, folders in request.photos.items():
        for folder in folders:
            photos = scan.photos(folder, size)
            if not photos:
                raise BappsError(f"there are no usable photos in {folder}{scan.first_skipped()}")
            offers += [Offer(photo, [split] if split else splits) for photo in photos]
    return offers


def find_again(record: Record, photos: Sequence[Path], videos: Sequence[Path]) -> Scan:
    """Look for a record's files in these places, or else among the sample photos."""
    scan = Scan(record.max_side)
    for folder in photos:
        scan.photos(folder, 1)
    if not photos:
        scan.photos(sample_photos()[0].parent, 1, sample_photos())
    scan.moments(videos, 1)
    return scan


def check_present(sources: Iterable[Source], scan: Scan, need: str) -> None:
    """Name the files of these sources that the scan did not find, under any name."""
    missing = {
        sha256: source.name + (f" ({role})" if role else "")
        for source in sources
        for role, sha256 in [("", source.sha256), *source.others.items()]
        if source.unusable is None and sha256 not in scan.paths
    }
    if missing:
        names = list(missing.values())
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        raise BappsError(
            f"{len(names)} of the dataset's photos or videos are missing or changed: "
            f"{', '.join(names[:_MOST_NAMED])}{more}. Give their folders with --photos or "
            f"--videos, since {need}"
        )
