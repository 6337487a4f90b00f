"""The report: one HTML page that needs no other file, no network and no script."""

import base64
import io
import itertools
from collections import defaultdict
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
from bapps.formats.official import ASSUMED_SOURCE, OFFICIAL_SOURCE
from bapps.loading.opening import DatasetLike, open_store, range_for
from bapps.loading.summary import info
from bapps.reporting import charts, reference, sample
from bapps.reporting.reference import Quantiles
from bapps.reporting.sample import Sample, Samples, measure, usual_metrics
from bapps.reporting.scores import scoreboards
from bapps.reporting.summary import FEWEST_ROWS, Summary, counted, listed, size_in_words, summarise
from bapps.store.folder import Store
from bapps.store.index import GENERATED
from bapps.store.labels import origin_of
from bapps.store.provenance import operator_counts
from bapps.store.subsets import Kind, Patterns
from bapps.store.views import PATCH_SIZE

MOST_ROWS_A_SUBSET = 20_000
_MARK = '<meta name="generator" content="bapps report">'
# In rows of 64 px, shared among the subsets. They decide the size of the page.
_ROWS_SHOWN = 99
_DISAGREEMENTS_SHOWN = 12
_MOST_OPERATORS = 48
_PAGE_WIDTH = 1220
# Three rows of larger patches would take some megabytes.
_MOST_PIXELS_FOR_THREE = 320**2
_METRIC_MEANINGS = {
    "l2": "the mean squared difference of the pixels",
    "psnr": "minus the peak signal-to-noise ratio, in dB",
    "ssim": "1 minus the structural similarity index",
    "ms-ssim": "1 minus the multi-scale structural similarity index",
    "fsim": "1 minus the feature similarity index",
    "mini": "a small network that comes with bapps, and imitates LPIPS",
    "lpips-alex": "LPIPS, which compares the features of a neural network, here AlexNet",
    "lpips-vgg": "LPIPS, which compares the features of a neural network, here VGG",
}
_OFFICIAL_MEANINGS = {
    "traditional": "noise, blur, warps and the like",
    "cnn": "the faults of convolutional neural networks",
    "mix": "a mixture of distortions",
    "superres": "the outputs of algorithms that enlarge pictures",
    "deblur": "the outputs of algorithms that remove blur",
    "color": "the outputs of algorithms that colour grey pictures",
    "frameinterp": "video frames that algorithms filled in",
}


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
        higher_is_closer: Overrides the observed direction of your own metrics.
        device: Where the metrics run, such as `cuda:1`.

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
        usual_metrics(device)
        if metrics is None
        else named_candidates(metrics, higher_is_closer, device)
    )
    value_range = range_for(source, value_range)
    samples = measure(store, [metric.within(value_range) for metric in chosen], labels, rows)
    title = Path(source).resolve().name if isinstance(source, str | Path) else store.root.name
    title = f"A selection from {title}" if store.selection else title
    write_text(path, render_page(store, samples, summarise(store), title))
    return path


def write_report(
    source: DatasetLike,
    target: Path,
    metric_names: Sequence[str] = (),
    labels: str | None = None,
    rows: int | None = None,
) -> None:
    """Write the report of a dataset to `target`, with these metrics: see `report`."""
    chosen = list(dict.fromkeys(metric_names)) or None
    report(source, target, metrics=chosen, labels=labels, rows=rows)


def render_page(store: Store, samples: Samples, summary: Summary, title: str) -> str:
    names = sample.metric_names(samples)
    # Where one metric has to stand for all, it is the one nearest to perception.
    lead = next((n for n in (reference.METRIC, "mini", "ssim", *names) if n in names), "")
    return _template().render(
        mark=_MARK,
        title=title,
        summary=summary,
        fewest=FEWEST_ROWS,
        names=names,
        lead=lead,
        **_contents(store, samples),
        **_pictures(samples),
        **_distances([each.typical for each in samples], lead),
        **_scores(samples),
    )


def _contents(store: Store, samples: Samples) -> dict[str, Any]:
    """What the dataset holds, and the meanings of just those terms that its page uses."""
    held, subsets = info(store), store.index.subsets
    operators = operator_counts(row for each in samples for row in each.typical.provenance)
    bundled = {metric.name for each in samples for metric in each.metrics if metric.is_ours}
    official = {
        name.rpartition("/")[2]
        for name, subset in subsets.items()
        if subset.source in (OFFICIAL_SOURCE, ASSUMED_SOURCE)
    }
    return {
        "info": held,
        "subsets": subsets,
        "is_generated": any(subset.source == GENERATED for subset in subsets.values()),
        "sampled": sum(len(each.rows) for each in samples),
        "has_second_sample": any(each.regardless_of_labels for each in samples),
        "meanings": {name: text for name, text in _METRIC_MEANINGS.items() if name in bundled},
        "families": {name: text for name, text in _OFFICIAL_MEANINGS.items() if name in official},
        "operators": operators.most_common(_MOST_OPERATORS),
        "more_operators": max(0, len(operators) - _MOST_OPERATORS),
        "has_cnn": any(op.partition(" ")[0] == "cnn" for op in operators),
        "has_inputs": any(op.endswith(")") for op in operators),
    }


def _pictures(samples: Samples) -> dict[str, Any]:
    largest = max(samples, key=lambda each: each.rows.shape.area)
    across, opening = 3 if largest.rows.shape.width <= 2 * PATCH_SIZE else 1, {}
    disagreements = sample.disagreements(samples, _shown(largest, _DISAGREEMENTS_SHOWN))
    # A page has room for few large rows, so it shows none twice if it can help it.
    shown = {row.id for row in disagreements}
    for kind in Kind:
        firsts = [s.first(across, shown) for s in samples if s.rows.kind is kind][:across]
        # The first row of every subset, then the second.
        opening[kind] = [row for turn in itertools.zip_longest(*firsts) for row in turn if row]
        del opening[kind][across:]
        shown |= {row.id for row in opening[kind]}
    each_subset = _ROWS_SHOWN / len(samples)
    return {
        "opening": opening,
        "disagreements": disagreements,
        "sheets": {s.subset: s.first(min(12, _shown(s, each_subset)), shown) for s in samples},
        "is_shrunk": any(s.rows.shape.width * len(s.rows.columns) > _PAGE_WIDTH for s in samples),
        "thresholds": {each.subset: each.thresholds() for each in samples},
    }


def _distances(samples: Samples, lead: str) -> dict[str, Any]:
    enough = [each for each in samples if len(each.rows) >= FEWEST_ROWS]
    spreads = {
        name: {s.subset: Quantiles.of(s.distances[name]) for s in enough if name in s.distances}
        for name in sample.metric_names(enough)
    }
    trend_axis, trends = charts.trends(sample.by_severity(samples, lead))
    return {
        "spreads": spreads,
        "axes": {n: charts.Axis.spanning(np.ravel(list(spreads[n].values()))) for n in spreads},
        "strength_axis": charts.Axis(0.001, 1, log=True),
        "agreements": sample.agreements(samples),
        "trend_axis": trend_axis,
        "trends": dict(list(trends.items())[:_MOST_OPERATORS]),
    }


def _scores(samples: Samples) -> dict[str, Any]:
    boards = scoreboards(samples)
    scores = [score for board in boards for score in board.scores.values()]
    ends = (score.low or score.score or 0 for score in scores)
    notes = defaultdict(list)
    for board in boards:
        for note in board.notes:
            notes[note].append(board.title)
    return {
        "notes": notes,
        "label_set": samples[0].rows.label_set,
        "origin": origin_of(samples[0].rows.label_set),
        "boards": boards,
        "has_intervals": any(score.low is not None for score in scores),
        "unscored": [each.subset for each in samples if 0 < len(each.labels) < FEWEST_ROWS],
        "score_axis": charts.Axis(min(0.4, np.floor(10 * min(ends, default=0)) / 10), 1),
    }


def _shown(each: Sample, budget: float) -> int:
    """How many rows weigh as much as `budget` rows of 64 px, in whole lines of three."""
    if (area := each.rows.shape.area) > _MOST_PIXELS_FOR_THREE:
        return 1
    return max(3, int(budget * min(1, PATCH_SIZE**2 / area)) // 3 * 3)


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
        counted=counted,
        listed=listed,
        size_in_words=size_in_words,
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
