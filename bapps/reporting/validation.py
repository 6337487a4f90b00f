"""What a build does last: load the dataset back, measure a sample, and show it."""

import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from rich.table import Column, Table

from bapps._support.console import results
from bapps._support.files import atomic, write_text
from bapps.loading.sheet import contact_sheet
from bapps.reporting import findings
from bapps.reporting.census import beside_real
from bapps.reporting.findings import Samples
from bapps.reporting.page import render_page
from bapps.reporting.reading import Reading, read
from bapps.reporting.reference import QUANTILES
from bapps.reporting.sampling import measure, usual_metrics
from bapps.store.folder import Store

SHEET_FILE = "contact-sheet.png"
REPORT_FILE = "report.html"
_PERCENTS = [f"{quantile:.0%}" for quantile in QUANTILES]


def validate(root: Path) -> None:
    """Print the dataset's figures, and write its contact sheet and its report into its folder."""
    store = Store(root)
    samples = measure(store, usual_metrics(fetch=["lpips-vgg"]))
    reading = read(store)
    _print_subsets(store, samples)
    _print_quantiles(samples)
    _print_agreement(samples)
    _print_beside_real(reading)
    _print_reading(reading)
    bands = {sample.subset: sample.first(5) for sample in samples}
    with atomic(store.root / SHEET_FILE, sync=False) as partial:
        partial.write_bytes(contact_sheet(bands, across=4))
    page = render_page(store, samples, reading, store.root.name)
    write_text(store.root / REPORT_FILE, page, sync=False)
    print(f"\nContact sheet: {Path(root) / SHEET_FILE}\nReport:        {Path(root) / REPORT_FILE}")


def _print_subsets(store: Store, samples: Samples) -> None:
    names = findings.metric_names(samples)
    _print_table(
        "Rows loaded back, and the median distance in a sample of them",
        ["subset", "rows", *names],
        (
            [s.subset, f"{store.index.subsets[s.subset].rows:,}"]
            + [f"{np.median(s.distances[n]):.4f}" if n in s.distances else "" for n in names]
            for s in samples
        ),
    )


def _print_quantiles(samples: Samples) -> None:
    pools = {name: findings.pooled(samples, name) for name in findings.metric_names(samples)}
    _print_table(
        "Distance quantiles over all subsets",
        ["metric", *_PERCENTS, "distances"],
        (
            [name, *(f"{value:.4f}" for value in findings.quantiles(pool)), f"{len(pool):,}"]
            for name, pool in pools.items()
        ),
    )


def _print_agreement(samples: Samples) -> None:
    names, found = findings.metric_names(samples), findings.agreements(samples)
    cells = {pair: f"{share:.0%} of {choices:,}" for pair, (share, choices) in found.items()}
    _print_table(
        "How often two metrics agree on which is closer (chance: 50%)",
        ["metric", *names[:-1]],
        (
            [second, *(cells.get((first, second), "") for first in names[:-1])]
            for second in names[1:]
        )
        if found
        else [],
    )


def _print_beside_real(reading: Reading) -> None:
    rows = []
    for subset, (ours, real) in beside_real(reading.census).items():
        for name, strength in ((subset, ours), ("  real BAPPS", real)):
            rows.append([name, *(f"{value:.3f}" for value in strength.quantiles)])
    _print_table(
        "lpips-alex beside real BAPPS, in the published view", ["subset", *_PERCENTS], rows
    )


def _print_reading(reading: Reading) -> None:
    print(f"\n{textwrap.fill(reading.facts['Photos'], 80)}")
    if reading.concerns:
        results.print("\nWhat looks wrong", style="bold")
    for concern in reading.concerns:
        print(textwrap.fill(concern, 80, initial_indent="- ", subsequent_indent="  "))


def _print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    figures = (Column(name, justify="right", no_wrap=True) for name in header[1:])
    table = Table(Column(header[0], overflow="fold"), *figures, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    if table.row_count:
        results.print(f"\n{title}", style="bold")
        results.print(table)
