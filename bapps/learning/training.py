"""Training a metric on 2AFC labels, in the paper's three modes.

`lin` learns the channel weights of a frozen backbone. `tune` learns the backbone too. `scratch`
does that from random weights.
"""

import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bapps._support.console import note
from bapps._support.devices import choose_device
from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path
from bapps._support.parts import in_parts
from bapps.evaluation import score_2afc
from bapps.learning import kmeans
from bapps.learning.charts import check_chart_path, draw_curve
from bapps.learning.checkpoint import RowCache, Trained, finished, workspace
from bapps.learning.loop import Learner, Settings, feature_metric, run_epochs
from bapps.learning.ranking import Judge, dropped_out, moments
from bapps.learning.split import Split, labelled_split
from bapps.learning.triplets import Triplets
from bapps.loading.opening import Datasets
from bapps.metrics import FeatureDistance, backbones
from bapps.metrics.metric_file import check_for_lpips, save_for_lpips, save_metric
from bapps.metrics.trained_on import Header, TrainedOn
from bapps.store.subsets import Patterns

MODES = ("lin", "tune", "scratch")
# Equal weights of this size give distances on LPIPS's scale, which the judge's ratios assume.
START_WEIGHT = 0.05
# A larger batch is taken in parts, so that memory does not grow with the patch or the batch size.
PIXELS_PER_PASS = 50 * 64 * 64


PAPER = Settings()


def train(
    source: Datasets,
    out: AnyPath,
    *,
    backbone: AnyPath = "alex",
    mode: str = "lin",
    labels: str | None = None,
    only: Patterns | None = None,
    held_out: Patterns | None = None,
    settings: Settings = PAPER,
    device: str | None = None,
    curve: AnyPath | None = None,
    lpips: AnyPath | None = None,
) -> Trained:
    """Train a metric on labelled triplets, and save it for `bapps.metric`.

    Args:
        source: A dataset or a selection of its rows; or a list of them, to train on all.
        out: A new file. If this very run wrote it, nothing is done; a killed run resumes.
        backbone: A backbone's name, or a feature metric's name or file to start from.
        mode: `lin` learns the channel weights, `tune` the backbone too, and `scratch` does that
            from random weights.
        labels: The label set. By default the one that a source was loaded with, or else people's.
        only: The subsets to train on. By default the `train` split, or else whatever is labelled.
        held_out: The subsets to validate on. By default the `val` split, or else a fifth of the
            rows, in whole scenes.
        settings: The epochs, batch size, learning rate and seed.
        device: By default CUDA where there is one.
        curve: A new picture file, for the learning curve.
        lpips: A new `.pth` file, for the weights of a `lin` run as the `lpips` package reads them.

    Returns:
        The metric's path and its record. `evaluate` and `metric` take it.

    Example:
        >>> trained = bapps.train("data", "mine.safetensors", backbone="mini")
        >>> bapps.evaluate(trained, "data", only="2afc").trained_on
        {'2afc/train/mix': 24}
    """
    backbone = os.fspath(backbone)
    if curve:
        check_chart_path(as_path(curve))
    if lpips:
        check_for_lpips(backbone, mode, as_path(lpips))
    split = labelled_split(source, labels, only, held_out)
    start = starting_point(backbone, mode, split.training, settings.seed)
    trained = fit(start, mode, split, as_path(out), settings, device)
    if curve:
        draw_curve(trained.record, as_path(curve))
    if lpips:
        save_for_lpips(trained.path, as_path(lpips))
    return trained


def starting_point(backbone: str, mode: str, rows: Triplets, seed: int) -> FeatureDistance:
    """The metric before any training. k-means filters are learnt from the references of `rows`."""
    if mode not in MODES:
        raise BappsError(unknown("mode", mode, MODES))
    if mode == "scratch":
        architecture = backbones.architecture_named(backbone) or backbones.architecture_of(
            feature_metric(backbone).backbone
        )
        start = FeatureDistance(backbones.untrained(architecture, seed), name=Path(backbone).name)
    elif backbone.lower() == backbones.KMEANS:
        start = kmeans.kmeans_metric(kmeans.reference_patches(rows, seed), seed)
    else:
        start = feature_metric(backbone)
    if (start.weights == 1).all():
        start.weights.data.fill_(START_WEIGHT)
    return start


def fit(
    start: FeatureDistance,
    mode: str,
    split: Split,
    out: Path,
    settings: Settings = PAPER,
    device: str | None = None,
) -> Trained:
    """Train `start` in place, and write it to `out`."""
    inherited = start.trained_on
    split = split.without(inherited)
    run: Header = {
        "backbone": start.name,
        "start": start.fingerprint(),
        "mode": mode,
        "data": split.describe(),
        "labels": split.describe_labels(),
        "settings": asdict(settings),
    }
    if done := finished(out, run):
        return done
    start.to(choose_device(device))
    # Tried on one row first, so that patches that are too small leave no folder behind.
    start.triplet(*split.training.read([0], start.weights.device))
    origin = run["labels"]["origin"]
    note(
        f"Training {start.name} ({mode}) on {len(split.training):,} {origin} rows, "
        f"with {len(split.held_out):,} held out by {split.held_out_by}"
    )
    with workspace(out, run) as folder:
        learner = (_Frozen if mode == "lin" else _Tuned)(start, split, settings, folder)
        record = run | {"curve": run_epochs(learner, folder, len(split.training), settings)}
        start.trained_on = inherited + TrainedOn(split.training.keys)
        save_metric(start, out, record)
    return Trained(out, record)


class _Ranker(Learner):
    """Learns to predict the votes. A subclass says where the rows' moments come from."""

    def __init__(self, metric: FeatureDistance, split: Split, settings: Settings) -> None:
        super().__init__()
        self.metric, self.split, self.rate = metric, split, settings.rate
        self.device = metric.weights.device
        self.judge = Judge(settings.seed).to(self.device)
        metric.weights.requires_grad_()
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.Adam(trained, self.rate, betas=(0.5, 0.999), fused=True)

    def training_moments(self, positions: np.ndarray) -> Tensor:
        raise NotImplementedError

    def held_out_distances(self) -> Tensor:
        raise NotImplementedError

    def parts(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        return in_parts(positions, PIXELS_PER_PASS // self.split.training.size**2)

    def learn(self, positions: np.ndarray, random: torch.Generator, done: float) -> float:
        self.optimizer.param_groups[0]["lr"] = self.rate * min(1, 2 * (1 - done))
        self.optimizer.zero_grad()
        total = 0.0
        for part in self.parts(positions):
            noise = torch.randn(len(part), 2, generator=random).to(self.device)
            distances = dropped_out(self.training_moments(part), self.metric.weights, noise)
            votes = torch.from_numpy(self.split.training.labels[part]).to(self.device)
            loss = self.judge.loss(distances, votes) / len(positions)
            loss.backward()
            total += loss.item()
        self.optimizer.step()
        self.metric.weights.data.clamp_(min=0)
        return total

    def held_out_score(self) -> float:
        distances = self.held_out_distances()
        return score_2afc(distances[:, 0], distances[:, 1], self.split.held_out.labels)


class _Frozen(_Ranker):
    """The backbone sees each row once, and every epoch reads what it gave."""

    def __init__(
        self, metric: FeatureDistance, split: Split, settings: Settings, folder: Path
    ) -> None:
        super().__init__(metric.requires_grad_(False), split, settings)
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

    def training_moments(self, positions: np.ndarray) -> Tensor:
        return self._training[positions]

    def held_out_distances(self) -> Tensor:
        parts = self.parts(np.arange(len(self.split.held_out)))
        return torch.cat([self._held_out[part] @ self.metric.weights for part in parts])


class _Tuned(_Ranker):
    def __init__(
        self, metric: FeatureDistance, split: Split, settings: Settings, folder: Path
    ) -> None:
        super().__init__(metric.requires_grad_(), split, settings)
        # Every chunk would prepare the new weights again, and add up their gradients again.
        metric.chunk_pixels = max(metric.chunk_pixels, 3 * PIXELS_PER_PASS)

    def training_moments(self, positions: np.ndarray) -> Tensor:
        return moments(self.metric, self.split.training.read(positions, self.device))

    def held_out_distances(self) -> Tensor:
        return torch.from_numpy(self.split.held_out.distances(self.metric))
