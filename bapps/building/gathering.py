"""Finding the sources that a request points to, and the files that a record needs."""

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps.building.request import Request
from bapps.building.scanning import Scan
from bapps.photos.finding import sample_photos
from bapps.store.record import Record, Source

_MOST_NAMED = 10


def gather(request: Request, record: Record, scan: Scan) -> dict[str | None, list[Source]]:
    """The sources on offer, by pool. Photos that are yet to be divided are under None."""
    found: dict[str | None, list[Source]] = {}
    sizes = {name: d.size for name, d in request.record.designs.items() if d.distortion is not None}
    size = max(sizes.values(), default=1)
    if sizes.keys() & request.rows and not request.photos:
        note("No photos were given, so the sample photos of scikit-image are used.")
        samples = sample_photos()
        found[None] = scan.photos(samples[0].parent, size, samples)
    for split, folders in request.photos.items():
        for folder in folders:
            photos = scan.photos(folder, size)
            if not photos:
                raise BappsError(f"there are no usable photos in {folder}{scan.first_skipped()}")
            found.setdefault(split, []).extend(photos)
    for subset, (truth, methods) in request.outputs.items():
        found[subset] = scan.outputs(truth, methods, record.designs[subset].size)
    for subset, design in request.record.designs.items():
        places = request.videos.get(subset) or request.videos.get(None)
        if design.interpolation and places:
            found[subset] = scan.moments(places, design.size)
        elif design.interpolation and request.rows.get(subset) and not record.rows(subset):
            note(f"{subset} is left out, since no video was given: see --videos.")
            del request.rows[subset]
    if not request.rows:
        raise BappsError("there is nothing to build without --videos")
    return found


def check_present(record: Record, pools: set[str], scan: Scan) -> None:
    """Name the files of these pools that the scan did not find, under any name."""
    missing = {
        sha256: source.name + (f" ({role})" if role else "")
        for name in sorted(pools)
        for source in record.pools[name].sources
        for role, sha256 in [("", source.sha256), *source.others.items()]
        if source.unusable is None and sha256 not in scan.paths
    }
    if missing:
        names = list(missing.values())
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        raise BappsError(
            f"{len(names)} of the dataset's photos or videos are missing or changed: "
            f"{', '.join(names[:_MOST_NAMED])}{more}; give their folders with --photos or --videos"
        )
