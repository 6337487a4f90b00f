"""`bapps info`: what a dataset holds."""

from typing import Any

from bapps._support.console import aligned
from bapps.loading.opening import DatasetLike, open_store
from bapps.store.folder import Store
from bapps.store.index import Shape
from bapps.store.labels import describe_labels, label_sets, origin_of, read_labels

_MOST_SKIPPED_SHOWN = 20


class Summary(dict[str, Any]):
    """The dict that `bapps info --json` prints. It shows itself as that command's table."""

    def __repr__(self) -> str:
        lines = [["subset", "rows", "pixels", "labels"]]
        for name, rows in self["subsets"].items():
            sets = [_describe(entry) for entry in self["labels"] if entry["subset"] == name]
            pixels = f"{Shape.of(self['sizes'][name])}, {self['views'][name]}"
            lines.append([name, f"{rows:,}", pixels, "; ".join(sets) or "none"])
        parts = [
            aligned(lines),
            f"{sum(self['subsets'].values()):,} rows, {self['bytes'] / 1e6:,.1f} MB",
            f"fingerprint {self['fingerprint']}",
            *(f"skipped {s['path']}: {s['reason']}" for s in self["skipped"][:_MOST_SKIPPED_SHOWN]),
        ]
        if (more := len(self["skipped"]) - _MOST_SKIPPED_SHOWN) > 0:
            parts.append(f"skipped {more:,} more: `bapps info --json` lists them all")
        return "\n".join(parts)


def info(source: DatasetLike) -> Summary:
    """Tell what a dataset holds.

    Args:
        source: A dataset, in any form that `load` takes.

    Returns:
        A dict that prints as a table. `subsets` has each subset's rows, `views` its view, `sizes`
        its side or else its height and width, and `labels` its label sets. `fingerprint`
        identifies all row ids and pixels, and `skipped` lists the files left out, and why.

    Example:
        >>> bapps.info("data")["subsets"]
        {'2afc/train/mix': 24, '2afc/val/mix': 24, 'jnd/val/mix': 24}
    """
    store = open_store(source)
    index = store.selected_index()
    return Summary(
        fingerprint=index.fingerprint,
        format_version=index.format_version,
        subsets={name: subset.rows for name, subset in index.subsets.items()},
        sizes={name: subset.size for name, subset in index.subsets.items()},
        views={name: subset.view for name, subset in index.subsets.items()},
        labels=[entry for name in index.subsets for entry in _labels_of(store, name)],
        bytes=sum(shard.bytes for subset in index.subsets.values() for shard in subset.shards),
        libraries=index.libraries,
        skipped=[skipped.model_dump() for skipped in index.skipped],
    )


def _labels_of(store: Store, subset: str) -> list[dict[str, Any]]:
    return [
        {
            "subset": subset,
            "name": name,
            "origin": origin_of(name),
            "source": labels.source,
            "rows": store.count(subset, among=labels.names),
        }
        for name in label_sets(store.root, subset)
        if (labels := read_labels(store.root, name, subset))
    ]


def _describe(entry: dict[str, Any]) -> str:
    return f"{describe_labels(entry['name'])}: {entry['rows']:,} rows"
