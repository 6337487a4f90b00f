"""Teaching a small network to imitate a feature metric. This is how `mini` is made.

The teacher sees each triplet once. It gives far more than two numbers: the distance of all three
pairs, for each of its taps, in each cell of a 4×4 grid. The student predicts every tap with channel
weights of their own, and their sum is the weighting that it keeps.

The shipped `mini` learnt `lpips-vgg` on the manifest `mini`. Its training photos were Kodak's 1 to
18, scikit-image's eight colour samples and three CC0 photos of libjxl's test data; Kodak's 19 to 24
were held out, and served to choose the layers and the rate. Its rows were uniform boxes at full
size, and drew 40 generators with equal chances, so today's manifest does not give the same bytes.
"""

import hashlib
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from bapps._support.cache import cache_entry
from bapps._support.devices import choose_device
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path
from bapps.evaluation.distances import subset_of
from bapps.learning.checkpoint import RowCache, Trained, finished, identity, workspace
from bapps.learning.loop import Learner, Settings, feature_metric, has_own_formula, run_epochs
from bapps.learning.muon import Muon
from bapps.learning.split import Split, unlabelled_split
from bapps.learning.triplets import Triplets
from bapps.loading.opening import Datasets
from bapps.metrics import FeatureDistance
from bapps.metrics.backbones import STUDENT, untrained
from bapps.metrics.lpips import unit_vectors
from bapps.metrics.metric_file import save_metric
from bapps.metrics.student import GREY, LAYERS
from bapps.metrics.trained_on import Header, TrainedOn
from bapps.store.labels import MODEL_PREFIX, origin_of

DEFAULTS = Settings(epochs=24, batch_size=16, rate=0.05)
GRID = 4
# The reference with p0, the reference with p1, and p0 with p1.
PAIRS = ((1, -1, 0), (1, 0, -1), (0, 1, -1))
TYPICAL_DISTANCE = 0.25
WARM_UP = 0.01
DECAY = 0.7
"""The shares of the run over which the rate rises at its start, and falls at its end."""


def distil(
    source: Datasets,
    out: AnyPath,
    *,
    teacher: AnyPath = "lpips-vgg",
    epochs: int | None = None,
    batch_size: int | None = None,
    rate: float | None = None,
    seed: int | None = None,
    settings: Settings = DEFAULTS,
    device: str | None = None,
) -> Trained:
    """Teach a small network to imitate a feature metric. The triplets need no labels.

    Args:
        source: A dataset, a selection, or a list of them. The rows are split as in `train`.
        out: A new file. A killed run resumes.
        teacher: The name or the file of the metric to imitate.
        epochs, batch_size, rate, seed: By default 24, 16, 0.05 and 0.
        settings: Those four as one object.
        device: By default CUDA where there is one.

    Returns:
        The student's path and its record, whose `fidelity` compares it with the teacher.

    Example:
        >>> student = bapps.distil("data", "a.safetensors", teacher="mini", epochs=1)
        >>> student["fidelity"]["2afc/val/mix"]["rows"]
        24
    """
    out, split, imitated = as_path(out), unlabelled_split(source), feature_metric(teacher)
    if has_own_formula(imitated):
        raise BappsError(f"{imitated.name} has a formula of its own, which a student cannot learn")
    rate = rate if rate is not None else settings.rate or DEFAULTS.rate
    settings = settings.but(epochs=epochs, batch_size=batch_size, rate=rate, seed=seed)
    label_set = MODEL_PREFIX + imitated.name
    run = {
        "backbone": STUDENT,
        "mode": "distilled",
        "teacher": identity(imitated, split.training.shape),
        "data": split.describe(),
        "labels": {"set": label_set, "origin": origin_of(label_set)},
        "settings": asdict(settings),
    }
    if record := finished(out, run):
        return Trained(out, record)
    learner = _Imitator(imitated.to(choose_device(device)), split, settings)
    with workspace(out, run) as folder:
        curve = run_epochs(learner, folder, len(split.training), settings)
        record = run | {"curve": curve, "fidelity": learner.fidelity_by_subset()}
        student = learner.finish()
        student.trained_on = imitated.trained_on + TrainedOn(split.training.keys)
        save_metric(student, out, record)
    return Trained(out, record)


def fidelity(ours: np.ndarray, theirs: np.ndarray) -> Header:
    """Compare N×2 distances: their rank correlation, and how often the same side is nearer."""
    return {
        "rows": len(ours),
        "rank_correlation": float(spearmanr(ours.ravel(), theirs.ravel()).statistic),
        "same_side": float(np.mean(np.sign(np.diff(ours)) == np.sign(np.diff(theirs)))),
    }


class _Imitator(Learner):
    def __init__(self, teacher: FeatureDistance, split: Split, settings: Settings) -> None:
        super().__init__()
        self.split = split
        self.device = device = teacher.weights.device
        by_tap = torch.block_diag(*teacher.weights.split(teacher.channels)).T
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
        whitened = _Whitened(split.training.read(sample)[0]).to(device)
        parametrize.register_parametrization(self.first, "weight", whitened)
        shape = (len(self.student.weights), by_tap.shape[1])
        self.log_weights = nn.Parameter(torch.full(shape, -3.5, device=device))
        layers = list(self.student.backbone.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in layers if p.ndim > 1], "peak": settings.rate},
            {"params": [p for p in layers if p.ndim == 1], "peak": 0.01},
            {"params": [self.log_weights], "peak": 0.03},
        ]
        self.optimizer = Muon(groups)

    def learn(self, positions: np.ndarray, random: torch.Generator, done: float) -> float:
        patches = self.split.training.read(positions, self.device)
        images = [*patches, self.targets[positions] / self.unit]
        # The teacher answers nearly the same when all is mirrored, so each row serves eight times.
        for mirror, chance in zip(_MIRRORS, torch.rand(3, generator=random), strict=True):
            images = [mirror(image) if chance < 0.5 else image for image in images]
        predicted = cell_distances(self.student, self.log_weights.exp(), images[:3])
        loss = _loss(predicted, images[3])
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * min(1, 0.05 + done / WARM_UP, (1 - done) / DECAY)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def held_out_score(self) -> float:
        return fidelity(self._held_out_distances(), self.truth)["rank_correlation"]

    def fidelity_by_subset(self) -> Header:
        ours, held_out = self._held_out_distances(), self.split.held_out
        subsets = np.concatenate([[subset_of(part)] * len(part) for part in held_out.parts])
        return {
            subset: fidelity(ours[subsets == subset], self.truth[subsets == subset])
            for subset in dict.fromkeys(subsets.tolist())
        }

    def finish(self) -> FeatureDistance:
        """Return the student as a plain metric."""
        self._sum_weights()
        parametrize.remove_parametrizations(self.first, "weight")
        return self.student

    def _sum_weights(self) -> None:
        self.student.weights.data.copy_(self.unit * self.log_weights.data.exp().sum(dim=1))

    def _held_out_distances(self) -> np.ndarray:
        self._sum_weights()
        return self.split.held_out.distances(self.student)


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


def cell_distances(metric: FeatureDistance, weights: Tensor, patches: list[Tensor]) -> Tensor:
    """Return N×3×K×GRID×GRID distances: by pair, and by column of the channels×K `weights`."""
    cells, images = [], torch.cat(patches) / 255
    # Kernels pay for the frozen teacher. For the small student, torch's own backward is faster.
    tapped = metric.backbone.tapped_by_forward if weights.requires_grad else metric.backbone.tapped
    taps = tapped([images], metric.taps)
    for (tap,), weight in zip(taps, weights.split(metric.channels), strict=True):
        units = unit_vectors(tap)
        gaps = units.new_tensor(PAIRS) @ units.reshape(3, -1)
        local = gaps.square().view_as(units) @ weight
        down, across = (_averaging(length).to(local) for length in local.shape[1:3])
        cells.append(down.T @ local.permute(0, 3, 1, 2) @ across)
    return torch.stack(cells).sum(dim=0).unflatten(0, (3, -1)).transpose(0, 1)


def _averaging(length: int) -> Tensor:
    """Adaptive pooling as a length×GRID matrix. On Apple's GPUs, torch pools only even parts."""
    return functional.adaptive_avg_pool1d(torch.eye(length), GRID)


def _teacher_cells(teacher: FeatureDistance, by_tap: Tensor, patches: list[Tensor]) -> Tensor:
    step = max(1, teacher.chunk_pixels // patches[0][0].numel())
    parts = zip(*(side.split(step) for side in patches), strict=True)
    return torch.cat([cell_distances(teacher, by_tap, list(part)) for part in parts])


def _taught(
    teacher: FeatureDistance, rows: Triplets, what: str, compute: Callable[[list[Tensor]], Tensor]
) -> Tensor:
    """The teacher's answers. They are cached by subset, since they cost as much as the training."""
    answers, known_as = [], identity(teacher, rows.shape)
    for part in rows.parts:
        names = hashlib.sha256(b"/".join(part.table["name"])).hexdigest()
        pixels = f"{part.index.subsets[subset_of(part)].digest} {names} {rows.as_published}"
        with cache_entry("teacher", f"{what} {known_as} {pixels}") as folder:
            one = Triplets([part], rows.as_published)
            cache = RowCache(folder / "rows.bin", one, compute, teacher.weights.device)
            answers.append(cache[np.arange(len(part))])
    return torch.cat(answers)
