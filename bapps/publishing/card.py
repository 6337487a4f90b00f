"""The dataset card, written from the data alone: the same dataset gives the same bytes.

Only its comparison with real BAPPS depends on the machine, which must have LPIPS-Alex's weights.
"""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import jinja2
import yaml

from bapps._support.files import atomic, write_text
from bapps.formats.description import Export, withheld_weights
from bapps.formats.official import ASSUMED_SOURCE, OFFICIAL_SOURCE
from bapps.loading.examples import draw, examples
from bapps.loading.sheet import contact_sheet
from bapps.reporting.summary import size_in_words, summarise
from bapps.store.folder import Store
from bapps.store.provenance import operator_counts

CARD_FILE = "README.md"
PREVIEW_FILE = "preview.png"
_SAMPLED_ROWS = 200
_MOST_OPERATORS = 40
_SIZE_NAMES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B")


def write_card(
    store: Store,
    export: Export,
    out: Path,
    *,
    repo: str | None = None,
    license: str | None = None,
    hdf5: bool = False,
) -> list[str]:
    """Write the card and its preview into an export's folder, and return their names."""
    samples = {name: draw(store.rows(name), _SAMPLED_ROWS) for name in export.subsets}
    # Splits of one subset look alike, so the preview has one of each.
    shown = {subset.config: name for name, subset in export.subsets.items()}.values()
    bands = {name: examples(samples[name], range(min(4, len(samples[name])))) for name in shown}
    with atomic(out / PREVIEW_FILE, sync=False) as partial:
        partial.write_bytes(contact_sheet(bands, across=3))

    by_config: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for name, subset in export.subsets.items():
        by_config[subset.config] += samples[name].provenance(range(len(samples[name])))
    operators = {
        config: sorted(op for op, _ in counts.most_common(_MOST_OPERATORS))
        for config, provenance in by_config.items()
        if (counts := operator_counts(provenance))
    }
    rows, index = sum(subset.rows for subset in export.subsets.values()), store.selected_index()
    text = _template().render(
        title=repo.rpartition("/")[2] if repo else "A BAPPS-style perceptual similarity dataset",
        repo=repo,
        license=license,
        hdf5=hdf5,
        sizes={
            name: sum((out / path).stat().st_size for path in subset.files)
            for name, subset in export.subsets.items()
        },
        exported=export.subsets,
        index=index,
        is_official=any(
            s.source in (OFFICIAL_SOURCE, ASSUMED_SOURCE) for s in index.subsets.values()
        ),
        # A plain export stays quick, and gives the same bytes with or without a metric's weights.
        summary=summarise(store, strength=repo is not None),
        withheld_weights=withheld_weights(store, export),
        operators=operators,
        example=next((by_config[config][0] for config in operators), None),
        preview=PREVIEW_FILE,
    )
    front = yaml.safe_dump(_metadata(export, rows, license), sort_keys=False)
    write_text(out / CARD_FILE, f"---\n{front}---\n\n{text}\n", sync=False)
    return [CARD_FILE, PREVIEW_FILE]


def _metadata(export: Export, rows: int, license: str | None) -> dict[str, Any]:
    origins = {labels.origin for s in export.subsets.values() for labels in s.labels.values()}
    return {
        **({"license": license} if license else {}),
        "tags": ["bapps", "image", "perceptual-similarity", *sorted(origins - {"human"})],
        "size_categories": [_size_category(rows)],
        "configs": export.configs(),
    }


def _size_category(rows: int) -> str:
    """The Hub's name for an order of magnitude, such as `10K<n<100K`."""
    step = len(str(rows)) - 3
    return f"{_SIZE_NAMES[step - 1]}<n<{_SIZE_NAMES[step]}" if step > 0 else "n<1K"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        text=_as_text, literal=json.dumps, count="{:,}".format, size_in_words=size_in_words
    )
    return environment.get_template("card.jinja")


def _as_text(value: str) -> str:
    """Keep a user's words from being read as Markdown or HTML. An inner `_` is harmless."""
    plain = re.sub(r"[\\`*\[\]|~$#]|\b_|_\b", r"\\\g<0>", " ".join(value.split()))
    return plain.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
