"""What a build does last: load the dataset back, measure a sample, and show it."""

import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from rich.table import Column, Table

from bapps._support.console import note, results
from bapps._support.errors import BappsError
from bapps._support.files import atomic, write_text
from bapps.evaluation import candidate
from bapps.loading.sheet import contact_sheet
from bapps.reporting.page import render_page
from bapps.reporting.reference import QUANTILES, Quantiles
from bapps.reporting.sample import (
    Sample,
    Samples,
    add_distances,
    agreements,
    measure,
    metric_names,
    usual_metrics,
)
from bapps.reporting.summary import Summary, share_of, summarise
from bapps.store.folder import Store

SHEET_FILE = "contact-sheet.png"
REPORT_FILE = "report.html"
_PERCENTS = [f"{quantile:.0%}" for quantile in QUANTILES]
# VGG costs thirty times as much as AlexNet, so it gets only the first of the sampled rows.
_SLOW_METRIC, _SLOW_ROWS = "lpips-vgg", 200


def validate(root: Path, device: str | None = None) -> None:
    """Print the dataset's figures, and write its contact sheet and its report into its folder."""
    store = Store(root)
    samples = measure(store, usual_metrics(device))
    typical = [sample.typical for sample in samples]
    fewer = _with_slow_metric(store, typical, device)
    summary = summarise(store)
    _print_subsets(store, typical)
    _print_quantiles(typical, fewer)
    _print_agreement(typical, fewer)
    _print_summary(summary)
    bands = {sample.subset: sample.first(5) for sample in samples}
    with atomic(store.root / SHEET_FILE, sync=False) as partial:
        partial.write_bytes(contact_sheet(bands, across=4))
    page = render_page(store, samples, summary, store.root.name)
    write_text(store.root / REPORT_FILE, page, sync=False)
    print(f"\nContact sheet: {Path(root) / SHEET_FILE}\nReport:        {Path(root) / REPORT_FILE}")


def _with_slow_metric(store: Store, samples: Samples, device: str | None) -> Samples:
    """The first rows of each sample, measured by the slow metric too, if it can be fetched."""
    try:
        slow = candidate(_SLOW_METRIC, device=device)
    except BappsError as error:
        note(f"{_SLOW_METRIC} is left out: {error}")
        return []
    fewer = []
    for s in samples:
        first = np.arange(len(s.rows))[: max(2, share_of(store, s.subset, _SLOW_ROWS))]
        distances = {metric: found[first] for metric, found in s.distances.items()}
        fewer.append(Sample(s.subset, s.rows.take(first), s.provenance[: len(first)], distances))
    add_distances(fewer, [slow])
    return fewer


def _print_subsets(store: Store, samples: Samples) -> None:
    names = metric_names(samples)
    _print_table(
        "Rows loaded back, and the median distance in a sample of them",
        ["subset", "rows", *names],
        (
            [s.subset, f"{store.index.subsets[s.subset].rows:,}"]
            + [f"{np.median(s.distances[n]):.4f}" if n in s.distances else "" for n in names]
            for s in samples
        ),
    )


def _print_quantiles(samples: Samples, fewer: Samples) -> None:
    lines = []
    for name in metric_names([*samples, *fewer]):
        measured = fewer if name == _SLOW_METRIC else samples
        pool = np.concatenate([s.distances[name].ravel() for s in measured if name in s.distances])
        lines.append([name, *(f"{value:.4f}" for value in Quantiles.of(pool)), f"{len(pool):,}"])
    _print_table("Distance quantiles over all subsets", ["metric", *_PERCENTS, "distances"], lines)


def _print_agreement(samples: Samples, fewer: Samples) -> None:
    found = agreements(fewer) | agreements(samples)
    names = [name for name in metric_names([*samples, *fewer]) if any(name in two for two in found)]
    cells = {pair: f"{share:.0%} of {choices:,}" for pair, (share, choices) in found.items()}
    _print_table(
        "How often two metrics agree on which is closer (chance: 50%)",
        ["metric", *names[:-1]],
        ([name, *(cells.get((first, name), "") for first in names[:-1])] for name in names[1:]),
    )


def _print_summary(summary: Summary) -> None:
    _print_table(
        "lpips-alex beside real BAPPS, on pictures resized as its authors do",
        ["subset", *_PERCENTS],
        (
            [name, *(f"{value:.3f}" for value in quantiles)]
            for subset, (ours, real) in summary.strengths.items()
            for name, quantiles in ((subset, ours), ("  real BAPPS", real))
        ),
    )
    print(f"\n{textwrap.fill(summary.facts['Photos'], 80)}")
    if unchecked := summary.facts.get("Not checked"):
        print(textwrap.fill(f"Not checked: {unchecked}", 80))
    if summary.concerns:
        results.print("\nWhat looks wrong", style="bold")
    for concern in summary.concerns:
        print(textwrap.fill(concern, 80, initial_indent="- ", subsequent_indent="  "))


def _print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    figures = (Column(name, justify="right", no_wrap=True) for name in header[1:])
    table = Table(Column(header[0], overflow="fold"), *figures, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    if table.row_count:
        results.print(f"\n{title}", style="bold")
        results.print(table)
