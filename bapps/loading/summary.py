"""What `bapps info` says of a dataset."""

from typing import Any

from rich.table import Column, Table

from bapps._support.console import results
from bapps.loading.opening import DatasetLike, open_store
from bapps.store.folder import Store
from bapps.store.labels import label_sets, origin_of, read_labels

_MOST_SKIPPED_SHOWN = 20


def info(source: DatasetLike) -> dict[str, Any]:
    return summarise(open_store(source))


def summarise(store: Store) -> dict[str, Any]:
    index = store.index
    return {
        "fingerprint": index.fingerprint,
        "format_version": index.format_version,
        "subsets": {name: subset.rows for name, subset in index.subsets.items()},
        "views": {name: subset.view for name, subset in index.subsets.items()},
        "labels": [entry for name in index.subsets for entry in _labels_of(store, name)],
        "bytes": sum(shard.bytes for subset in index.subsets.values() for shard in subset.shards),
        "libraries": index.libraries,
        "skipped": [skipped.model_dump() for skipped in index.skipped],
    }


def print_summary(store: Store) -> None:
    summary = summarise(store)
    table = Table(
        Column("subset", overflow="fold"),
        Column("rows", justify="right"),
        "pixels",
        Column("labels", overflow="fold"),
        box=None,
    )
    for name, subset in store.index.subsets.items():
        labels = [_describe(entry) for entry in summary["labels"] if entry["subset"] == name]
        pixels = f"{subset.size} px, {subset.view}"
        table.add_row(name, f"{subset.rows:,}", pixels, "\n".join(labels) or "none")
    results.print(table)
    print(f"{sum(summary['subsets'].values()):,} rows, {summary['bytes'] / 1e6:,.1f} MB")
    print(f"fingerprint {summary['fingerprint']}")
    for skipped in store.index.skipped[:_MOST_SKIPPED_SHOWN]:
        print(f"skipped {skipped.path}: {skipped.reason}")
    if (more := len(store.index.skipped) - _MOST_SKIPPED_SHOWN) > 0:
        print(f"skipped {more:,} more: `bapps info --json` lists them all")


def _labels_of(store: Store, subset: str) -> list[dict[str, Any]]:
    return [
        {
            "subset": subset,
            "name": name,
            "origin": origin_of(name),
            "source": labels.source,
            "rows": len(labels.names),
        }
        for name in label_sets(store.root, subset)
        if (labels := read_labels(store.root, name, subset))
    ]


def _describe(entry: dict[str, Any]) -> str:
    origin = "" if entry["origin"] == entry["name"] else f" ({entry['origin']})"
    return f"{entry['name']}{origin}: {entry['rows']:,} rows"
