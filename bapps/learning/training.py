"""Training a metric on 2AFC labels, in the paper's three modes.

`lin` learns the channel weights of a frozen backbone. `tune` learns the backbone too. `scratch`
does that from random weights.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bapps._support.console import note
from bapps._support.devices import choose_device
from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path
from bapps._support.parts import in_parts
from bapps.evaluation import candidate, score_2afc
from bapps.learning import kmeans
from bapps.learning.charts import check_chart_path, draw_curve
from bapps.learning.checkpoint import RowCache, Trained, Unresumable, finished, identity, workspace
from bapps.learning.loop import (
    PAPER,
    Learner,
    Settings,
    feature_metric,
    has_own_formula,
    run_epochs,
)
from bapps.learning.ranking import Judge, dropped_out, moments
from bapps.learning.split import Split, labelled_split
from bapps.learning.triplets import Triplets
from bapps.loading.opening import Datasets
from bapps.metrics import FeatureDistance, backbones
from bapps.metrics.metric_file import check_for_lpips, probe_values, save_for_lpips, save_metric
from bapps.metrics.own_backbones import OwnBackbone, is_own, randomise
from bapps.metrics.trained_on import Header, TrainedOn
from bapps.store.subsets import Patterns

MODES = ("lin", "tune", "scratch")
# Equal weights of this size give distances on LPIPS's scale, which the judge's ratios assume.
START_WEIGHT = 0.05
# A larger batch is taken in parts, so that memory does not grow with the patch or the batch size.
PIXELS_PER_PASS = 50 * 64 * 64
# The paper's rate, and about the steps that it had: 10 epochs of 151,000 rows, 50 at a time.
PAPER_RATE, PAPER_STEPS = 1e-4, 30_000
# Much above this, a few steps can take every channel weight to 0.
HIGHEST_RATE = 1e-2


def train(
    source: Datasets,
    out: AnyPath,
    *,
    backbone: AnyPath | OwnBackbone = "alex",
    taps: Iterable[int] | None = None,
    mode: str = "lin",
    labels: str | None = None,
    only: Patterns | None = None,
    held_out: Patterns | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    rate: float | None = None,
    seed: int | None = None,
    settings: Settings = PAPER,
    device: str | None = None,
    curve: AnyPath | None = None,
    lpips: AnyPath | None = None,
) -> Trained:
    """Train a metric on labelled triplets, and save it for `bapps.metric`.

    Args:
        source: A dataset or a selection of its rows; or a list of them, to train on all.
        out: A new file. If this very run wrote it, nothing is done; a killed run resumes.
        backbone: A backbone's name, or a feature metric's name or file to start from. Or your own
            `Backbone` or `FeatureDistance`, as an object, which is left as it is, or as
            `file.py:Name`.
        taps: The numbers of the backbone's layers to compare, from 0. By default all.
        mode: `lin` learns the channel weights, `tune` the backbone too, and `scratch` does that
            from random weights.
        labels: The label set. By default the one that a source was loaded with, or else people's.
        only: The subsets to train on. By default the `train` split, or else whatever is labelled.
        held_out: The subsets to validate on. By default the `val` split, or else a fifth of the
            rows, in whole scenes.
        epochs, batch_size, rate, seed: By default 10, 50, a rate that suits the rows, and 0.
        settings: Those four as one object, which describes them.
        device: By default CUDA where there is one.
        curve: A new picture file, for the learning curve.
        lpips: A new `.pth` file, for the weights of a `lin` run as the `lpips` package reads them.

    Returns:
        The metric's path and its record. `evaluate` and `metric` take it.

    Example:
        >>> trained = bapps.train("data", "mine.safetensors", backbone="mini", epochs=3)
        >>> bapps.evaluate(trained, "data", only="2afc").trained_on
        {'2afc/train/mix': 24}
    """
    settings = settings.but(epochs=epochs, batch_size=batch_size, rate=rate, seed=seed)
    if curve:
        check_chart_path(as_path(curve))
    if lpips:
        is_plain = isinstance(backbone, str) and taps is None
        check_for_lpips(str(backbone) if is_plain else "", mode, as_path(lpips))
    split = labelled_split(source, labels, only, held_out)
    start = starting_point(backbone, mode, split.training, settings.seed)
    if taps is not None:
        start = _with_taps(start, taps, split.training)
    path = as_path(out)
    record = fit(start, mode, split, path, settings, device)
    if curve:
        draw_curve(record, as_path(curve))
    if lpips:
        save_for_lpips(path, as_path(lpips))
    return Trained(path, record, own_backbone(backbone))


def own_backbone(given: AnyPath | OwnBackbone) -> OwnBackbone | None:
    """What is needed, beside the file, to load a metric that was trained from `given`."""
    if isinstance(given, Trained):
        return given.backbone
    return given if is_own(given) else None


def starting_point(
    backbone: AnyPath | OwnBackbone, mode: str, rows: Triplets, seed: int
) -> FeatureDistance:
    """The metric before any training, in which just what `mode` learns needs a gradient.

    k-means filters are learnt from the references of `rows`.
    """
    if mode not in MODES:
        raise BappsError(unknown("mode", mode, MODES))
    name = backbone if isinstance(backbone, str) and not is_own(backbone) else ""
    architecture = backbones.architecture_named(name) if mode == "scratch" else None
    if architecture:
        start = FeatureDistance(backbones.untrained(architecture, seed), name=name)
    elif name.lower() == backbones.KMEANS:
        start = kmeans.kmeans_metric(kmeans.reference_patches(rows, seed), seed)
    else:
        start = feature_metric(backbone, seed)
    # What the user has frozen stays frozen, unless that is the whole backbone.
    if not is_own(backbone):
        _unfreeze(start)
    elif not _learnt(start.backbone):
        _unfreeze(start.backbone)
    if mode == "lin":
        start.backbone.requires_grad_(False)
    start.weights.requires_grad_()
    if mode == "scratch" or (start.weights == 1).all():
        start.weights.data.fill_(START_WEIGHT)
    if mode == "scratch" and not architecture:
        randomise(start, seed)
        if all(each.requires_grad for each in start.parameters()):
            start.trained_on = TrainedOn()
    return start


def _with_taps(whole: FeatureDistance, taps: Iterable[int], rows: Triplets) -> FeatureDistance:
    """A subclass may read its backbone directly, and then every ablation would be the same."""
    fewer = whole.with_taps(taps)
    may_ignore = has_own_formula(whole) and fewer.taps != whole.taps
    if may_ignore and probe_values(fewer, rows.shape) == probe_values(whole, rows.shape):
        raise BappsError(f"{whole.name} ignores `taps`: let its `distances` follow `self.taps`")
    return fewer


def _unfreeze(module: nn.Module) -> None:
    for parameter in module.parameters():
        parameter.requires_grad_(parameter.is_floating_point())


def _learnt(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def default_rate(steps: int) -> float:
    """The rate at which the channel weights can move as far in `steps` as the paper's could."""
    return min(HIGHEST_RATE, PAPER_RATE * max(1, PAPER_STEPS / steps))


def fit(
    start: FeatureDistance,
    mode: str,
    split: Split,
    out: Path,
    settings: Settings = PAPER,
    device: str | None = None,
) -> Header:
    """Train `start` in place, write it to `out`, and return its record."""
    inherited = start.trained_on
    split = split.without(inherited)
    shape = split.training.shape
    # A backbone has enough weights to learn in few steps, and a higher rate gains it nothing.
    backbone_rate = settings.rate or PAPER_RATE
    settings = settings.but(rate=settings.rate or default_rate(settings.steps(len(split.training))))
    start.to(choose_device(device))
    check_trainable(start, mode, split.training)
    run: Header = {
        "backbone": start.name,
        "start": identity(start, shape),
        "mode": mode,
        "data": split.describe(),
        "labels": split.describe_labels(),
        "settings": asdict(settings),
        "backbone_rate": None if mode == "lin" else backbone_rate,
    }
    if record := finished(out, run):
        return record
    origin = run["labels"]["origin"]
    note(
        f"Training {start.name} ({mode}) on {len(split.training):,} {origin} rows, "
        f"with {len(split.held_out):,} held out by {split.held_out_by}"
    )
    with workspace(out, run) as folder:
        if mode == "lin" and not has_own_formula(start):
            learner: _Ranker = _FromCache(start, split, settings, folder)
        else:
            learner = _FromPixels(start, split, settings, backbone_rate)
        record = run | {"curve": run_epochs(learner, folder, len(split.training), settings)}
        start.trained_on = inherited + TrainedOn(split.training.keys)
        save_metric(start, out, record, shape)
    return record


def check_trainable(start: FeatureDistance, mode: str, rows: Triplets) -> None:
    """Try one row, so that a metric that cannot learn is refused before anything is written."""
    if type(start).forward is not FeatureDistance.forward:
        raise BappsError(f"{start.name} overrides `forward`: to train it, override `distances`")
    with torch.enable_grad():
        total = start.compare(*rows.read([0], start.weights.device)).sum()
    learnt = _learnt(start if mode == "lin" else start.backbone)
    is_linked = learnt and total.requires_grad
    slopes = torch.autograd.grad(total, learnt, allow_unused=True) if is_linked else ()
    if all(slope is None for slope in slopes):
        raise BappsError(
            f"no gradient reaches the channel weights of {start.name}, so lin cannot train it: let "
            "its `distances` use `self.weights`, or use the mode tune"
            if mode == "lin"
            else f"no gradient reaches a weight of {start.name}'s backbone, so {mode} cannot "
            "train it: use the mode lin, or take torch.no_grad out of its forward"
        )
    if candidate(start).trial(rows.shape).higher_is_closer:
        raise BappsError(f"damage lowers the values of {start.name}: let it return a distance")


class _Ranker(Learner):
    """Learns to predict the votes. A subclass says where the rows' distances come from."""

    def __init__(
        self, metric: FeatureDistance, split: Split, settings: Settings, backbone_rate: float = 0
    ) -> None:
        super().__init__()
        self.metric, self.split = metric, split
        self.device = metric.weights.device
        self.judge = Judge(settings.seed).to(self.device)
        inner = _learnt(metric.backbone)
        in_backbone = set(inner)
        outer = [each for each in _learnt(self) if each not in in_backbone]
        groups: list[dict[str, Any]] = [
            {"params": outer, "peak": settings.rate},
            {"params": inner, "peak": backbone_rate},
        ]
        self.optimizer = torch.optim.Adam(groups, betas=(0.5, 0.999), fused=True)

    def training_distances(self, positions: np.ndarray, noise: Tensor) -> Tensor:
        """N×2 distances under dropout, for which `noise` holds N×2 standard normal numbers."""
        raise NotImplementedError

    def held_out_distances(self) -> Tensor:
        raise NotImplementedError

    def parts(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        return in_parts(positions, PIXELS_PER_PASS // self.split.training.shape.area)

    def learn(self, positions: np.ndarray, random: torch.Generator, done: float) -> float:
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * min(1, 2 * (1 - done))
        self.optimizer.zero_grad()
        losses = []
        for part in self.parts(positions):
            noise = torch.randn(len(part), 2, generator=random).to(self.device)
            votes = torch.from_numpy(self.split.training.labels[part]).to(self.device)
            loss = self.judge.loss(self.training_distances(part, noise), votes) / len(positions)
            loss.backward()
            losses.append(loss.detach())
        self.optimizer.step()
        self.metric.weights.data.clamp_(min=0)
        # Read last, since reading a number from a GPU waits for all work before it.
        return float(sum(losses))

    def held_out_score(self) -> float:
        if not self.metric.weights.any():
            raise Unresumable("every channel weight has fallen to 0: lower --rate")
        distances = self.held_out_distances()
        return score_2afc(distances[:, 0], distances[:, 1], self.split.held_out.labels)


class _FromCache(_Ranker):
    """A frozen backbone sees each row once, and every epoch reads what it gave."""

    def __init__(
        self, metric: FeatureDistance, split: Split, settings: Settings, folder: Path
    ) -> None:
        super().__init__(metric, split, settings)
        self._training = RowCache(
            folder / "training.bin",
            split.training,
            lambda batch: moments(metric, batch),
            self.device,
        )
        self._held_out = RowCache(
            folder / "held-out.bin",
            split.held_out,
            lambda batch: metric.channel_differences(*batch).transpose(0, 1),
            self.device,
        )

    def training_distances(self, positions: np.ndarray, noise: Tensor) -> Tensor:
        return dropped_out(self._training[positions], self.metric.weights, noise)

    def held_out_distances(self) -> Tensor:
        parts = self.parts(np.arange(len(self.split.held_out)))
        return torch.cat([self._held_out[part] @ self.metric.weights for part in parts])


class _FromPixels(_Ranker):
    def __init__(
        self, metric: FeatureDistance, split: Split, settings: Settings, backbone_rate: float
    ) -> None:
        super().__init__(metric, split, settings, backbone_rate)
        # One chunk for a pass: the kernels lay out the changed filters anew for each chunk.
        metric.chunk_pixels = max(metric.chunk_pixels, 3 * PIXELS_PER_PASS)

    def training_distances(self, positions: np.ndarray, noise: Tensor) -> Tensor:
        triplets = self.split.training.read(positions, self.device)
        if has_own_formula(self.metric):
            return self.metric.compare(*triplets).T
        return dropped_out(moments(self.metric, triplets), self.metric.weights, noise)

    def held_out_distances(self) -> Tensor:
        return torch.from_numpy(self.split.held_out.distances(self.metric))
