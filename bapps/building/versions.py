"""The libraries that a dataset's bytes depend on."""

import contextlib
from importlib.metadata import PackageNotFoundError, version

import distortions
from bapps.store.record import Record


def library_versions() -> dict[str, str]:
    versions = distortions.codec_versions()
    for package in ("bapps", "pillow-heif", "rawpy", "simplejpeg"):
        with contextlib.suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def version_changes(record: Record) -> str:
    """The likely causes of pixels that differ from a record's."""
    from generators.interpolation import OPTICAL_FLOW

    now = library_versions()
    changes = {
        f"{library} was {then}, and is {now[library]}"
        for added in record.rounds
        for library, then in added.libraries.items()
        if now.get(library, then) != then
    }
    causes = sorted(changes) or ["no recorded library has changed, so check any plugin"]
    for name, design in record.designs.items():
        if OPTICAL_FLOW.intersection(design.interpolation or ()):
            causes.append(f"{name} uses optical flow, whose pixels can differ on another CPU")
    return "; ".join(causes)
