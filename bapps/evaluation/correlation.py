"""`correlate`: how well metrics follow the opinion scores that people gave to distorted images.

Three correlations are usual. Spearman's (SRCC) and Kendall's (KRCC, tau-b) compare ranks. Pearson's
(PLCC) compares values, after a logistic curve has mapped the metric's to the scale of the scores.
"""

import itertools
import json
from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass, fields
from typing import TYPE_CHECKING, TextIO

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, stdtrit
from scipy.stats import kendalltau, rankdata, spearmanr

from bapps._support.console import aligned, progress
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path
from bapps._support.ranges import ValueRange
from bapps.evaluation.candidates import Candidate, Metrics
from bapps.evaluation.file_pairs import (
    FilePair,
    ImagePair,
    as_batch,
    grouped,
    measure_pairs,
    metrics_for_files,
    naming_failures,
    read_pairs,
)
from bapps.evaluation.printing import Captioned, as_html, write_csv
from bapps.evaluation.scores import Floats
from bapps.evaluation.statistics import FEWEST_SCENES, jackknife
from bapps.formats.rated import RatedSet, read_rated

if TYPE_CHECKING:
    import pandas as pd

ALL = "all"
_PIXELS_AT_ONCE = 15 * 512 * 384
"""A reference's images go to a metric in one call, which computes the reference's features once.

Beyond this many pixels they take several calls, so that memory stays flat. Keeping the features
between calls would be slower, since the kernels compare them while they compute them.
"""
_MOST_GROUPS = 200
"""The jackknife leaves out each reference in turn. If there are more, it leaves out groups."""
_CURVE_PARAMETERS = 4
_CAPTION = "Correlation with people's scores (95% interval). Positive means agreement"


@dataclass(frozen=True)
class Correlation:
    """One metric on all images, or on those of one type. What cannot be had is None."""

    metric: str
    subset: str
    srcc: float | None
    krcc: float | None
    plcc: float | None
    low: float | None
    high: float | None
    """The ends of the SRCC's 95% interval."""
    images: int
    references: int


@dataclass(frozen=True, repr=False)
class Correlations:
    """What `correlate` returns. Printing it gives the tables."""

    correlations: list[Correlation]
    higher_is_better: bool
    """The direction of the opinion scores."""
    notes: list[str]

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each metric and subset: `all`, or a type of distortion."""
        import pandas as pd

        frame = pd.DataFrame(self.correlations)
        return frame.astype(dict.fromkeys(["srcc", "krcc", "plcc", "low", "high"], float))

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    def write_csv(self, file: TextIO | AnyPath) -> None:
        header = [field.name for field in fields(Correlation)]
        write_csv(file, header, map(astuple, self.correlations))

    def __repr__(self) -> str:
        tables = [f"{caption}\n{aligned(lines)}" for caption, lines in self._tables()]
        return "\n\n".join([*tables, "\n".join(self.notes)])

    def _repr_html_(self) -> str:
        return as_html(self._tables(), self.notes)

    def _tables(self) -> list[Captioned]:
        overall = [["metric", "SRCC", "KRCC", "PLCC"]]
        by_type: dict[str, list[str]] = {}
        for each in self.correlations:
            if each.subset == ALL:
                interval = "" if each.low is None else f" ({each.low:.3f} to {each.high:.3f})"
                srcc, *others = map(_printed, (each.srcc, each.krcc, each.plcc))
                overall.append([each.metric, srcc + interval, *others])
            else:
                line = by_type.setdefault(each.subset, [each.subset, f"{each.images:,}"])
                line.append(_printed(each.srcc))
        header = ["type", "images", *(line[0] for line in overall[1:])]
        tables = [Captioned(_CAPTION, overall)]
        if by_type:
            tables.append(Captioned("SRCC by type of distortion", [header, *by_type.values()]))
        return tables


def correlate(
    metrics: Metrics,
    source: AnyPath,
    *,
    better: str | None = None,
    crop: bool = False,
    white: int | None = None,
    value_range: ValueRange | None = None,
    higher_is_closer: bool = False,
    device: str | None = None,
) -> Correlations:
    """Correlate metrics with opinion scores, overall and by type of distortion.

    Args:
        metrics: One metric or several, in any form that `evaluate` takes.
        source: The folder of TID2013, KADID-10k, PIPAL or LIVE. Or a CSV file with the columns
            `reference`, `distorted`, `score` and, if you like, `type`.
        better: Whether a table's `higher` or `lower` scores are better. By default PSNR tells.
        crop: Compare only what two images have in common, where one has a trimmed border.
        white: The value of white in 16-bit files, such as 4095 for 12-bit data.
        value_range: The range that your own callables expect, unless they state one.
        higher_is_closer: Declares that your own callables are similarities.
        device: Where to run, such as `cuda:1`.

    Returns:
        SRCC with its interval, KRCC and PLCC. A positive figure means agreement with people.

    Example:
        >>> from PIL import Image
        >>> with open("scores.csv", "w") as table:
        ...     print("reference,distorted,score", file=table)
        ...     for quality in (5, 10, 20, 40, 80):
        ...         Image.open("photos/coffee.png").save(f"{quality}.jpg", quality=quality)
        ...         print(f"photos/coffee.png,{quality}.jpg,{quality}", file=table)
        >>> bapps.correlate("ssim", "scores.csv").to_pandas()[["metric", "subset", "srcc"]]
          metric subset  srcc
        0   ssim    all   1.0
    """
    rated = read_rated(as_path(source))
    if better not in (None, "higher", "lower"):
        raise BappsError(f"--better takes higher or lower, not {better!r}")
    if better and rated.higher_is_better is not None:
        raise BappsError(f"--better is for a table: the direction of {rated.name} is known")
    references, _, scores, types = (np.array(column) for column in zip(*rated.ratings, strict=True))
    if ALL in types:
        raise BappsError(
            f"{rated.name} has a type called {ALL!r}, which names the total: rename it"
        )
    if not np.ptp(scores):
        raise BappsError(f"all scores of {rated.name} are equal, so nothing correlates with them")
    chosen = metrics_for_files(metrics, value_range, higher_is_closer, device)
    distances, errors = _measure(chosen, rated, crop, white)
    higher_is_better, reason = _direction(rated, better, errors, scores)
    harm = -scores if higher_is_better else scores  # It rises as quality falls, like a distance.
    names, references = np.unique(references, return_inverse=True)
    subsets = {ALL: np.full(len(types), True)}
    subsets |= {name: types == name for name in sorted({*types.tolist()} - {""})}
    correlations = [
        _correlation(metric, subset, values[among], harm[among], references[among])
        for metric, values in distances.items()
        for subset, among in subsets.items()
    ]
    notes = [
        f"{rated.name}: {len(scores):,} images of {len(names):,} references. "
        f"{'Higher' if higher_is_better else 'Lower'} scores are better, {reason}."
    ]
    if any(each.references < FEWEST_SCENES for each in correlations):
        notes.append(f"An interval needs {FEWEST_SCENES} references or more.")
    if any(each.plcc is None for each in correlations):
        notes.append("A figure is missing where the images are too few, or all values are equal.")
    return Correlations(correlations, higher_is_better, notes)


def _measure(
    metrics: list[Candidate], rated: RatedSet, crop: bool, white: int | None
) -> tuple[dict[str, Floats], Floats]:
    """Each metric's distances, and each pair's mean squared error."""
    pairs = [FilePair(str(r.distorted), r.reference, r.distorted) for r in rated.ratings]
    distances = {metric.name: np.empty(len(pairs)) for metric in metrics}
    errors: list[float] = []
    decoded = read_pairs(pairs, crop=crop, white=white)
    with progress("Comparing", len(pairs)) as advance:
        for group in grouped(decoded, _PIXELS_AT_ONCE, np.array_equal):
            span = slice(len(errors), len(errors) + len(group))
            images = [as_batch([image]) for image in (group[0].truth, *(p.output for p in group))]
            for metric in metrics:
                with naming_failures(metric, group[0]):
                    distances[metric.name][span] = measure_pairs(metric, pairs[span], images)
            errors += map(_mean_squared_error, group)
            advance(len(group))
    return distances, np.array(errors)


def _mean_squared_error(pair: ImagePair) -> float:
    white = 255 if pair.truth.dtype == np.uint8 else 1
    return cv2.norm(pair.truth, pair.output, cv2.NORM_L2SQR) / (pair.truth.size * white**2)


def _direction(
    rated: RatedSet, better: str | None, errors: Floats, scores: Floats
) -> tuple[bool, str]:
    """Whether higher scores are better, and how that is known."""
    if rated.higher_is_better is not None:
        return rated.higher_is_better, "as its authors define them"
    srcc, p = spearmanr(-errors, scores) if np.ptp(errors) else (0, 1)
    seen = f"their SRCC with PSNR is {srcc:+.2f}"
    if better:
        return better == "higher", f"as stated; {seen}"
    if not p < 0.05:
        raise BappsError(
            f"either higher or lower scores may be better in {rated.name}, since {seen}, which "
            'may be chance: add --better higher or --better lower (better="higher" in Python)'
        )
    return bool(srcc > 0), f"since {seen}"


def _correlation(
    metric: str, subset: str, distances: Floats, harm: Floats, references: np.ndarray
) -> Correlation:
    names, references = np.unique(references, return_inverse=True)
    counts = len(distances), len(names)
    if np.isnan(srcc := _srcc(distances, harm)):
        return Correlation(metric, subset, None, None, None, None, None, *counts)
    krcc = float(kendalltau(distances, harm).statistic)
    plcc = _plcc(distances, harm, srcc) if len(distances) > _CURVE_PARAMETERS else None
    low, high = _interval(srcc, distances, harm, references) or (None, None)
    return Correlation(metric, subset, srcc, krcc, plcc, low, high, *counts)


def _srcc(x: Floats, y: Floats) -> float:
    return _pearson(rankdata(x), rankdata(y))


def _pearson(x: Floats, y: Floats) -> float:
    """NaN if either is constant."""
    x, y = x - x.mean(), y - y.mean()
    lengths = np.sqrt((x @ x) * (y @ y))
    return float(np.clip(x @ y / lengths, -1, 1)) if lengths else np.nan


def _plcc(distances: Floats, harm: Floats, srcc: float) -> float:
    """Pearson's correlation with the least-squares fit of a + b / (1 + exp((c − x) / d)).

    That correlation does not depend on a and b, so only the centre c and the width d are sought:
    first on a grid, since a search from one start can stall. It has the sign of the SRCC.
    """
    # The distances are scaled by quantiles, since a few may lie far out, or even be infinite.
    low, middle, high = np.quantile(
        np.unique(distances.clip(-1e30, 1e30)), [0.1, 0.5, 0.9], method="nearest"
    )
    x, sign = ((distances - middle) / (high - low)).clip(-1e6, 1e6), np.copysign(1, srcc)

    def misfit(curve: Iterable[float]) -> float:
        centre, log_width = curve
        return 1 - sign * np.nan_to_num(_pearson(expit((x - centre) / np.exp(log_width)), harm))

    start = min(itertools.product(np.linspace(-1.5, 1.5, 13), range(-3, 2)), key=misfit)
    best = minimize(misfit, start, method="Nelder-Mead", bounds=[(-10, 10), (-6, 6)])
    return float(sign * (1 - best.fun))


def _interval(
    srcc: float, distances: Floats, harm: Floats, references: np.ndarray
) -> tuple[float, float] | None:
    """Where the SRCC might lie with other references, by the jackknife of `statistics`."""
    groups = references % _MOST_GROUPS
    names, sizes = np.unique(groups, return_counts=True)
    if len(names) < FEWEST_SCENES:
        return None
    rest = np.array([_srcc(distances[groups != name], harm[groups != name]) for name in names])
    if np.isnan(rest).any():
        return None
    estimate = jackknife(srcc, rest, names, sizes, True)
    reach = stdtrit(estimate.freedom, 0.975) * np.linalg.norm(estimate.pulls)
    # Fisher's transform keeps the interval within ±1, and makes it shorter towards the nearer end.
    step = min(np.tanh(reach / max(1 - srcc**2, 1e-12)), 1 - 1e-12)
    return float((srcc - step) / (1 - srcc * step)), float((srcc + step) / (1 + srcc * step))


def _printed(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
