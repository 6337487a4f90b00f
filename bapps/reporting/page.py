"""The report: one HTML page that needs no other file, no network and no script."""

import base64
import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path, write_text
from bapps._support.ranges import ValueRange
from bapps.evaluation.candidates import Metrics, named_candidates
from bapps.loading.opening import DatasetLike, open_store, range_for
from bapps.loading.summary import info
from bapps.reporting import charts, findings, reference
from bapps.reporting.census import beside_real
from bapps.reporting.findings import Samples
from bapps.reporting.reading import Reading, read
from bapps.reporting.sampling import Sample, measure, usual_metrics
from bapps.reporting.scores import breakdowns, scoreboards
from bapps.store.folder import Store
from bapps.store.labels import origin_of
from bapps.store.provenance import operator_counts
from bapps.store.subsets import Kind, Patterns, kind_of
from bapps.store.views import PATCH_SIZE

MOST_ROWS_A_SUBSET = 20_000
_MARK = '<meta name="generator" content="bapps report">'
# In rows of 64 px, shared among the subsets. They decide the size of the page.
_ROWS_SHOWN = 99
_DISAGREEMENTS_SHOWN = 12
_MOST_OPERATORS = 48


def report(
    source: DatasetLike,
    out: AnyPath = "report.html",
    *,
    metrics: Metrics | None = None,
    only: Patterns = "*",
    labels: str | None = None,
    rows: int | None = None,
    value_range: ValueRange | None = None,
    higher_is_closer: bool = False,
    device: str | None = None,
) -> Path:
    """Write one HTML page that shows a dataset, says what it is, and scores metrics on a sample.

    Args:
        source: A dataset, in any form that `load` takes, or a selection of its rows.
        out: The file to write. Only an earlier report is ever replaced.
        metrics: As `evaluate` takes them. By default, the usual ones that need no download.
        only: The subsets to report on.
        labels: The label set to score against. By default the source's, or else people's.
        rows: How many rows of each subset every metric measures. By default 2,000 in all.
        value_range: The range that your own metrics expect, unless they or `source` state one.
        higher_is_closer: Declares that your own metrics are similarities.
        device: Where the given metrics run, such as `cuda:1`.

    Returns:
        The page's path.

    Example:
        >>> first_ten = bapps.load("data", "2afc/val/mix").select(range(10))
        >>> bapps.report(first_ten, "ten.html", metrics=["l2", "gmsd"]).name
        'ten.html'
    """
    path = as_path(out)
    if path.exists() and not _is_report(path):
        raise BappsError(f"{path} exists and is not a bapps report: give another file name")
    if rows is not None and not 1 <= rows <= MOST_ROWS_A_SUBSET:
        raise BappsError(
            f"a report measures from 1 to {MOST_ROWS_A_SUBSET:,} rows a subset, not {rows:,}; "
            "`bapps eval` scores every row"
        )
    store = open_store(source, only).only(only)
    chosen = (
        usual_metrics() if metrics is None else named_candidates(metrics, higher_is_closer, device)
    )
    value_range = range_for(source, value_range)
    samples = measure(store, [metric.within(value_range) for metric in chosen], labels, rows)
    title = Path(source).resolve().name if isinstance(source, str | Path) else store.root.name
    title = f"A selection from {title}" if store.selection else title
    write_text(path, render_page(store, samples, read(store, rows), title))
    return path


def write_report(
    source: DatasetLike,
    target: Path,
    metric_names: Sequence[str] = (),
    labels: str | None = None,
    rows: int | None = None,
) -> None:
    """Write the report of a dataset to `target`, with these metrics: see `report`."""
    metrics = list(dict.fromkeys(metric_names)) or None
    report(source, target, metrics=metrics, labels=labels, rows=rows)


def render_page(store: Store, samples: Samples, reading: Reading, title: str) -> str:
    names = findings.metric_names(samples)
    # Severity is plotted with the most perceptual metric that measured the whole sample.
    lead = next((n for n in (reference.METRIC, "mini", "ssim", *names) if n in names), "")
    operators = operator_counts(row for sample in samples for row in sample.provenance)
    return _template().render(
        mark=_MARK,
        title=title,
        reading=reading,
        subsets=store.index.subsets,
        summary=info(store),
        samples=samples,
        names=names,
        lead=lead,
        measured={n: sum(len(s.distances.get(n, ())) for s in samples) for n in names},
        operators=operators.most_common(_MOST_OPERATORS),
        **_pictures(samples),
        **_distances(samples, reading, lead),
        **_scores(samples),
    )


def _pictures(samples: Samples) -> dict[str, Any]:
    sheets = {s.subset: s.first(min(12, _shown(s, _ROWS_SHOWN / len(samples)))) for s in samples}
    largest = max(samples, key=lambda sample: sample.rows.size)
    # The page opens with a few rows of each kind: the first of every subset, then the second.
    turns = [row for rows in itertools.zip_longest(*sheets.values()) for row in rows if row]
    return {
        "sheets": sheets,
        "opening": {k: [row for row in turns if kind_of(row.id) is k][:3] for k in Kind},
        "disagreements": findings.disagreements(samples, _shown(largest, _DISAGREEMENTS_SHOWN)),
        "thresholds": {sample.subset: findings.thresholds(sample) for sample in samples},
    }


def _distances(samples: Samples, reading: Reading, lead: str) -> dict[str, Any]:
    spreads = {
        name: {
            s.subset: findings.quantiles(s.distances[name]) for s in samples if name in s.distances
        }
        for name in findings.metric_names(samples)
    }
    trend_axis, trends = charts.trends(findings.by_severity(samples, lead))
    return {
        "spreads": spreads,
        "axes": {n: charts.Axis.spanning(np.ravel(list(spreads[n].values()))) for n in spreads},
        "compared": beside_real(reading.census),
        "compared_axis": charts.Axis(0.001, 1, log=True),
        "agreements": findings.agreements(samples),
        "trend_axis": trend_axis,
        "trends": dict(list(trends.items())[:_MOST_OPERATORS]),
    }


def _scores(samples: Samples) -> dict[str, Any]:
    boards, label_set = scoreboards(samples), samples[0].rows.label_set
    ends = (s.low or s.score or 0 for board in boards for s in board.scores.values())
    return {
        "label_set": label_set,
        "origin": origin_of(label_set),
        "boards": boards,
        "score_axis": charts.Axis(min(0.4, np.floor(10 * min(ends, default=0)) / 10), 1),
        "breakdowns": {by: breakdowns(samples, by) for by in ("distortion", "severity")},
    }


def _shown(sample: Sample, budget: float) -> int:
    """How many rows weigh as much as `budget` rows of 64 px: whole lines of three, or else one."""
    rows = int(budget * min(1, (PATCH_SIZE / sample.rows.size) ** 2))
    return max(1, rows // 3 * 3)


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK.encode() in file.read(500)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        data_url=_data_url,
        count="{:,}".format,
        percent="{:.0%}".format,
        figure="{:.3g}".format,
        distance="{:#.3g}".format,
        points=lambda share: f"{100 * share:.1f}",
    )
    return environment.get_template("report.html")


def _data_url(patch: np.ndarray) -> str:
    encoded = io.BytesIO()
    Image.fromarray(patch).save(encoded, "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
