"""Teaching a small network to imitate a feature metric. This is how `mini` is made.

The teacher sees each triplet once. It gives far more than two numbers: the distance of all three
pairs, for each of its taps, in each cell of a 4×4 grid. The student predicts every tap with channel
weights of their own, and their sum is the weighting that it keeps.
"""

import hashlib
import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from bapps._support.cache import cache_entry
from bapps.evaluation import row_distances
from bapps.learning.cells import cell_distances
from bapps.learning.checkpoint import RowCache, finished, triplets, workspace
from bapps.learning.loop import Learner, Settings, feature_metric, place, run_epochs
from bapps.learning.muon import Muon
from bapps.learning.split import Split, unlabelled_split
from bapps.loading.dataset import Dataset
from bapps.loading.opening import open_store
from bapps.metrics import FeatureDistance
from bapps.metrics.backbones import STUDENT, untrained
from bapps.metrics.metric_file import Record, save_metric
from bapps.metrics.student import GREY, LAYERS
from bapps.store.rows import Rows

DEFAULTS = Settings(epochs=24, batch_size=16, rate=0.05)
TYPICAL_DISTANCE = 0.25
WARM_UP = 0.01
DECAY = 0.7
"""The shares of the run over which the rate rises at its start, and falls at its end."""


def distil(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    teacher: str = "lpips-vgg",
    settings: Settings = DEFAULTS,
    device: str | None = None,
) -> Record:
    """Train a student on a dataset's triplets, which need no labels, and return its record.

    The rows are split as `train` splits them, and a killed run resumes in the same way.
    """
    output, split = Path(output), unlabelled_split(open_store(source))
    imitated = feature_metric(teacher)
    run = {
        "backbone": STUDENT,
        "mode": "distilled",
        "teacher": imitated.fingerprint(),
        "data": split.describe(),
        "labels": {"set": f"model:{imitated.name}", "origin": "model-labelled"},
        "settings": asdict(settings),
    }
    if record := finished(output, run):
        return record
    learner = _Imitator(imitated, split, settings, place(imitated, device))
    with workspace(output, run) as folder:
        curve = run_epochs(learner, folder, len(split.training), settings)
        record = run | {"curve": curve, "fidelity": learner.fidelity_by_subset()}
        save_metric(learner.finish(), output, record)
    return record


def fidelity(ours: np.ndarray, theirs: np.ndarray) -> Record:
    """Compare N×2 distances: their rank correlation, and how often the same side is nearer."""
    return {
        "rows": len(ours),
        "rank_correlation": float(spearmanr(ours.ravel(), theirs.ravel()).statistic),
        "same_side": float(np.mean(np.sign(np.diff(ours)) == np.sign(np.diff(theirs)))),
    }


class _Imitator(Learner):
    def __init__(
        self, teacher: FeatureDistance, split: Split, settings: Settings, device: torch.device
    ) -> None:
        super().__init__()
        self.split, self.device = split, device
        by_tap = torch.block_diag(*teacher.weights.split(list(teacher.backbone.channels))).T
        truth = _taught(
            teacher,
            split.held_out,
            "distances",
            lambda rows: torch.stack(teacher.triplet(*rows), 1),
        )
        self.truth = truth.cpu().numpy()
        self.targets = _taught(
            teacher, split.training, "cells", lambda batch: _teacher_cells(teacher, by_tap, batch)
        )
        # The loss assumes LPIPS's scale, whatever the teacher's is.
        self.unit = float(self.targets.mean()) * by_tap.shape[1] / TYPICAL_DISTANCE or 1.0

        self.student = FeatureDistance(untrained(STUDENT, settings.seed)).to(device)
        self.first = self.student.get_submodule("backbone.layers.0")
        sample = np.linspace(0, len(split.training) - 1, 200).astype(int)
        whitened = _Whitened(triplets(split.training, sample, device)[0])
        parametrize.register_parametrization(self.first, "weight", whitened)
        shape = (len(self.student.weights), by_tap.shape[1])
        self.log_weights = nn.Parameter(torch.full(shape, -3.5, device=device))
        layers = list(self.student.backbone.parameters())
        groups = [
            {"params": [p for p in layers if p.ndim > 1], "peak": settings.rate},
            {"params": [p for p in layers if p.ndim == 1], "peak": 0.01},
            {"params": [self.log_weights], "peak": 0.03},
        ]
        self.optimizer = Muon(groups)

    def learn(self, positions: np.ndarray, random: torch.Generator, done: float) -> float:
        patches = triplets(self.split.training, positions, self.device)
        images = [*patches, self.targets[positions] / self.unit]
        # The teacher answers nearly the same when all is mirrored, so each row serves eight times.
        for mirror, chance in zip(_MIRRORS, torch.rand(3, generator=random), strict=True):
            images = [mirror(image) if chance < 0.5 else image for image in images]
        predicted = cell_distances(self.student.backbone, self.log_weights.exp(), images[:3])
        loss = _loss(predicted, images[3])
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * min(1, 0.05 + done / WARM_UP, (1 - done) / DECAY)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def held_out_score(self) -> float:
        return fidelity(self._held_out_distances(), self.truth)["rank_correlation"]

    def fidelity_by_subset(self) -> Record:
        distances, rows = self._held_out_distances(), self.split.held_out
        masks = {name: rows.table["subset"] == n for n, name in enumerate(rows.subsets)}
        return {s: fidelity(distances[m], self.truth[m]) for s, m in masks.items() if m.any()}

    def finish(self) -> FeatureDistance:
        """Return the student as a plain metric."""
        self._sum_weights()
        parametrize.remove_parametrizations(self.first, "weight")
        return self.student

    def _sum_weights(self) -> None:
        self.student.weights.data.copy_(self.unit * self.log_weights.data.exp().sum(dim=1))

    def _held_out_distances(self) -> np.ndarray:
        self._sum_weights()
        return row_distances(self.student, Dataset(self.split.held_out))


_MIRRORS = (lambda x: x.flip(-1), lambda x: x.flip(-2), lambda x: x.transpose(-1, -2))


def _loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Errors of ratio: in each tap's cells, in the cells, in the distances, and between sides."""

    def errors(reduce: Callable[[Tensor], Tensor], floor: float) -> Tensor:
        return ((reduce(predicted) + floor) / (reduce(target) + floor)).log()

    whole = errors(lambda cells: cells.sum(dim=2).mean(dim=(2, 3)), 0.01)
    parts = [
        errors(lambda cells: cells, 0.002),
        errors(lambda cells: cells.sum(dim=2), 0.01),
        whole,
        whole[:, 0] - whole[:, 1],
    ]
    return torch.stack(
        [functional.smooth_l1_loss(e, torch.zeros_like(e), beta=0.1) for e in parts]
    ).sum()


class _Whitened(nn.Module):
    """Learns the first filters on whitened windows: fine detail is faint, but it matters most."""

    matrix: Tensor

    def __init__(self, patches: Tensor) -> None:
        super().__init__()
        size = LAYERS[0][1]
        windows = functional.unfold(patches / 255 - GREY, size, stride=size).mT.flatten(0, 1)
        variances, axes = torch.linalg.eigh(windows.T @ windows / len(windows))
        self.register_buffer("matrix", axes / (variances + 1e-3).sqrt() @ axes.T)

    def forward(self, filters: Tensor) -> Tensor:
        return (filters.flatten(1) @ self.matrix).view_as(filters)


def _teacher_cells(teacher: FeatureDistance, by_tap: Tensor, patches: list[Tensor]) -> Tensor:
    step = max(1, teacher.chunk_pixels // patches[0][0].numel())
    parts = zip(*(side.split(step) for side in patches), strict=True)
    return torch.cat([cell_distances(teacher.backbone, by_tap, list(part)) for part in parts])


def _taught(
    teacher: FeatureDistance, rows: Rows, what: str, compute: Callable[[list[Tensor]], Tensor]
) -> Tensor:
    """The teacher's answers. They are cached by subset, since they cost as much as the training."""
    answers = []
    for number in np.unique(rows.table["subset"]):
        part, subset = rows.take(rows.table["subset"] == number), rows.subsets[number]
        names = hashlib.sha256(b"/".join(part.table["name"])).hexdigest()
        key = f"{what} {teacher.fingerprint()} {rows.index.subsets[subset].digest} {names}"
        with cache_entry("teacher", key) as folder:
            cache = RowCache(folder / "rows.bin", part, compute, teacher.weights.device)
            answers.append(cache[np.arange(len(part))])
    return torch.cat(answers)
