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


class FoundSource(NamedTuple):
    """A source, and the pools that it could join. It joins only those of the split that it gets."""

    source: Source
    pools: list[str]


def find_sources(request: Request, record: Record, scan: Scan) -> list[FoundSource]:
    """Every source in the request's folders. Interpolation without a video leaves the request."""
    found = _photos(request, record, scan)
    for subset, outputs in request.outputs.items():
        sources = scan.outputs(outputs, record.designs[subset].size)
        found += [FoundSource(source, [subset]) for source in sources]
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
        found += [FoundSource(source, subsets) for source in scan.moments(clips, size)]
    if not request.rows:
        raise BappsError("there is nothing to build without --videos")
    return found


def _photos(request: Request, record: Record, scan: Scan) -> list[FoundSource]:
    sizes = {name: d.size for name, d in request.record.designs.items() if d.distortion is not None}
    size, splits = max(sizes.values(), default=1), list(record.splits)
    if sizes.keys() & request.rows and not request.photos:
        note("No photos were given, so the sample photos of scikit-image are used.")
        samples = sample_photos()
        return [
            FoundSource(photo, splits) for photo in scan.photos(samples[0].parent, size, samples)
        ]
    found = []
    for split, folders in request.photos.items():
        for folder in folders:
            photos = scan.photos(folder, size)
            if not photos:
                raise BappsError(f"there are no usable photos in {folder}{scan.first_skipped()}")
            found += [FoundSource(photo, [split] if split else splits) for photo in photos]
    return found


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
