"""The report: one HTML page that needs no other file, no network and no script."""

import base64
import io
import os
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from bapps._support.errors import BappsError
from bapps._support.files import write_text
from bapps.evaluation import candidate
from bapps.loading.opening import open_store
from bapps.loading.summary import info
from bapps.reporting import charts, findings, reference
from bapps.reporting.findings import Samples
from bapps.reporting.sampling import Sample, measure, usual_metrics
from bapps.reporting.scores import scoreboards
from bapps.store.folder import Store
from bapps.store.labels import origin_of
from bapps.store.provenance import operator_counts

MOST_ROWS_A_SUBSET = 20_000
_MARK = '<meta name="generator" content="bapps report">'
# In rows of 64 px, shared among the subsets. They decide the size of the page.
_ROWS_SHOWN = 99
_DISAGREEMENTS_SHOWN = 12
_MOST_OPERATORS = 48


def write_report(
    source: str | os.PathLike[str],
    target: Path,
    metric_names: Sequence[str] = (),
    labels: str | None = None,
    rows: int | None = None,
) -> None:
    """Write the report of a dataset. Only an earlier report is ever replaced.

    Args:
        metric_names: By default, the usual metrics that need no download.
        labels: The label set to score against. By default people's.
        rows: How many rows of each subset every metric measures.
    """
    if target.exists() and not _is_report(target):
        raise BappsError(f"{target} exists and is not a bapps report: give another file name")
    if rows is not None and not 1 <= rows <= MOST_ROWS_A_SUBSET:
        raise BappsError(
            f"a report measures from 1 to {MOST_ROWS_A_SUBSET:,} rows a subset, not {rows:,}; "
            "`bapps eval` scores every row"
        )
    store = open_store(source)
    chosen = [candidate(name) for name in dict.fromkeys(metric_names)] or usual_metrics()
    title = Path(source).resolve().name
    write_text(target, render_page(store, measure(store, chosen, labels, rows), title))


def render_page(store: Store, samples: Samples, title: str) -> str:
    if not samples:
        raise BappsError(f"{store.root} has no rows to report on")
    names = findings.metric_names(samples)
    spreads = {
        name: {
            s.subset: findings.quantiles(s.distances[name]) for s in samples if name in s.distances
        }
        for name in names
    }
    compared = findings.beside_real(samples)
    # Severity is plotted with the most perceptual metric that measured the whole sample.
    lead = next((n for n in (reference.METRIC, "mini", "ssim", *names) if n in names), "")
    trend_axis, trends = charts.trends(findings.by_severity(samples, lead))
    operators = operator_counts(row for sample in samples for row in sample.provenance)
    boards = scoreboards(samples)
    lowest = min((score.low for board in boards for score in board.scores.values()), default=0)
    largest = max(samples, key=lambda sample: sample.rows.size)
    return _template().render(
        mark=_MARK,
        title=title,
        subsets=store.index.subsets,
        summary=info(store),
        samples=samples,
        names=names,
        measured={n: sum(len(s.distances.get(n, ())) for s in samples) for n in names},
        operators=operators.most_common(_MOST_OPERATORS),
        sheets={s.subset: s.first(min(12, _shown(s, _ROWS_SHOWN / len(samples)))) for s in samples},
        spreads=spreads,
        axes={n: charts.Axis.spanning(np.ravel(list(spreads[n].values()))) for n in names},
        compared=compared,
        compared_axis=charts.Axis(0.001, 1, log=True),
        agreements=findings.agreements(samples),
        lead=lead,
        trend_axis=trend_axis,
        trends=dict(list(trends.items())[:_MOST_OPERATORS]),
        label_set=samples[0].rows.label_set,
        origin=origin_of(samples[0].rows.label_set),
        boards=boards,
        score_axis=charts.Axis(min(0.4, np.floor(10 * lowest) / 10), 1),
        disagreements=findings.disagreements(samples, _shown(largest, _DISAGREEMENTS_SHOWN)),
    )


def _shown(sample: Sample, budget: float) -> int:
    """How many rows weigh as much as `budget` rows of 64 px: whole lines of three, or else one."""
    rows = int(budget * min(1, (reference.PATCH_SIZE / sample.rows.size) ** 2))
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
    )
    return environment.get_template("report.html")


def _data_url(patch: np.ndarray) -> str:
    encoded = io.BytesIO()
    Image.fromarray(patch).save(encoded, "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
