"""Keeping the copies of a photo within one split."""

from bapps.photos.likeness import Gallery
from bapps.store.record import Record


class OtherSplits:
    """Finds out whether a picture already serves a split other than the given one."""

    def __init__(self, record: Record, split: str) -> None:
        self._known = [
            (p.split, s) for p, s in record.sources() if p.split != split and s.signature
        ]
        self._gallery = Gallery([source.signature or "" for _, source in self._known])

    def objection(self, signature: str) -> str | None:
        position = self._gallery.find(signature)
        if position is None:
            return None
        split, source = self._known[position]
        return f"a copy of {source.name}, which serves {split}"
