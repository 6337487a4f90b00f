"""Moved to `export_record`."""

from bapps.store.export_record import shareable_record

__all__ = ["shareable_record"]
