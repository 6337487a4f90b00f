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
from bapps._support.errors import BappsError, unknown
from bapps.evaluation import score_2afc
from bapps.learning import kmeans
from bapps.learning.checkpoint import RowCache, finished, triplets, workspace
from bapps.learning.loop import Learner, Settings, check_finite, feature_metric, place, run_epochs
from bapps.learning.ranking import Judge, dropped_out, moments
from bapps.learning.split import Split, labelled_split
from bapps.loading.opening import open_store
from bapps.metrics import FeatureDistance, backbones
from bapps.metrics.metric_file import Record, save_metric
from bapps.store.labels import origin_of
from bapps.store.rows import Rows
from bapps.store.subsets import Patterns

MODES = ("lin", "tune", "scratch")
# Equal weights of this size give distances on LPIPS's scale, which the judge's ratios assume.
START_WEIGHT = 0.05
# A larger batch is taken in parts, so that memory does not grow with the patch or the batch size.
PIXELS_PER_PASS = 50 * 64 * 64


PAPER = Settings()


def train(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    backbone: str = "alex",
    mode: str = "lin",
    labels: str | None = None,
    subsets: Patterns | None = None,
    held_out: Patterns | None = None,
    settings: Settings = PAPER,
    device: str | None = None,
) -> Record:
    """Train a metric, write it to `output` for `bapps.metric`, and return its record.

    Args:
        source: A dataset with labelled triplets.
        output: A new file. If this very run wrote it, nothing is done; a killed run resumes.
        backbone: A backbone's name, or a feature metric's name or file to start from.
        labels: The label set. By default people's.
        subsets: What to train on. By default the `train` split, or else whatever is labelled.
        held_out: What to validate on. By default the `val` split, or else a fifth of the rows.
        device: By default CUDA where there is one.
    """
    split = labelled_split(open_store(source), labels, subsets, held_out)
    start = starting_point(backbone, mode, split.training, settings.seed)
    return fit(start, mode, split, Path(output), settings, device)


def starting_point(backbone: str, mode: str, rows: Rows, seed: int) -> FeatureDistance:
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
    output: Path,
    settings: Settings = PAPER,
    device: str | None = None,
) -> Record:
    """Train `start` in place, and write it to `output`."""
    label_set = split.training.label_set
    run = {
        "backbone": start.name,
        "start": start.fingerprint(),
        "mode": mode,
        "data": split.describe(),
        "labels": {"set": label_set, "origin": origin_of(label_set)},
        "settings": asdict(settings),
    }
    if record := finished(output, run):
        return record
    # Tried on one row first, so that patches that are too small leave no folder behind.
    start.triplet(*triplets(split.training, [0], place(start, device)))
    note(
        f"Training {start.name} ({mode}) on {len(split.training):,} {origin_of(label_set)} rows, "
        f"with {len(split.held_out):,} held out by {split.held_out_by}"
    )
    with workspace(output, run) as folder:
        learner = (_Frozen if mode == "lin" else _Tuned)(start, split, settings, folder)
        curve = run_epochs(learner, folder, len(split.training), settings)
        record = run | {"curve": curve}
        save_metric(start, output, record)
    return record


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

    def held_out_distances(self, positions: np.ndarray) -> Tensor:
        raise NotImplementedError

    def parts(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        step = max(1, PIXELS_PER_PASS // self.split.training.size**2)
        return (positions[start : start + step] for start in range(0, len(positions), step))

    def learn(self, positions: np.ndarray, random: torch.Generator, done: float) -> float:
        self.optimizer.param_groups[0]["lr"] = self.rate * min(1, 2 * (1 - done))
        self.optimizer.zero_grad()
        total = 0.0
        for part in self.parts(positions):
            noise = torch.randn(len(part), 2, generator=random).to(self.device)
            distances = dropped_out(self.training_moments(part), self.metric.weights, noise)
            votes = torch.from_numpy(self.split.training.table["label"][part]).to(self.device)
            loss = self.judge.loss(distances, votes) / len(positions)
            loss.backward()
            total += loss.item()
        self.optimizer.step()
        self.metric.weights.data.clamp_(min=0)
        return total

    def held_out_score(self) -> float:
        rows = self.split.held_out
        distances = torch.cat([*map(self.held_out_distances, self.parts(np.arange(len(rows))))])
        check_finite(distances)
        return score_2afc(distances[:, 0], distances[:, 1], rows.table["label"])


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

    def held_out_distances(self, positions: np.ndarray) -> Tensor:
        return self._held_out[positions] @ self.metric.weights


class _Tuned(_Ranker):
    def __init__(
        self, metric: FeatureDistance, split: Split, settings: Settings, folder: Path
    ) -> None:
        super().__init__(metric.requires_grad_(), split, settings)

    def training_moments(self, positions: np.ndarray) -> Tensor:
        return moments(self.metric, triplets(self.split.training, positions, self.device))

    def held_out_distances(self, positions: np.ndarray) -> Tensor:
        sides = self.metric.triplet(*triplets(self.split.held_out, positions, self.device))
        return torch.stack(sides, dim=1)
