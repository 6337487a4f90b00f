"""The loop that training and distillation share. A resumed run equals an unbroken one."""

import inspect
import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from bapps._support.console import note, progress
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, atomic
from bapps.evaluation.trial import NotANumber
from bapps.learning.checkpoint import Unresumable
from bapps.metrics import FeatureDistance, metric
from bapps.metrics.own_backbones import OwnBackbone, is_own, own_metric
from bapps.metrics.trained_on import Header

SAVE_SECONDS = 60
_DIVERGED = "training diverged: lower --rate"


@dataclass(frozen=True)
class Settings:
    """How long and how fast to learn. On all of BAPPS, the defaults are the paper's.

    Args:
        epochs: Passes over the training rows.
        batch_size: Rows in a step.
        rate: The learning rate. It falls to zero over the second half of the run. By default
            the channel weights get a higher one the fewer steps the run has.
        seed: Decides the order of the rows, the dropout, and any random starting weights.

    Example:
        >>> Settings(epochs=20)
        Settings(epochs=20, batch_size=50, rate=None, seed=0)
    """

    epochs: int = 10
    batch_size: int = 50
    rate: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "rate"):
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise BappsError(f"{name} must be above 0, not {value}")
        if not 0 <= self.seed < 2**63:
            raise BappsError(f"the seed must be from 0 to 2^63 - 1, not {self.seed}")

    def but(self, **changes: Any) -> "Settings":
        """These settings, with each of the changes that is not None."""
        return replace(self, **{key: value for key, value in changes.items() if value is not None})

    def steps(self, rows: int) -> int:
        """How many steps a run on so many rows takes."""
        return self.epochs * math.ceil(rows / self.batch_size)


PAPER = Settings()


class Learner(nn.Module):
    """What is being learnt, and how. Its trainable parameters and optimizer are all its state."""

    optimizer: torch.optim.Optimizer

    def learn(self, positions: np.ndarray, random: torch.Generator, done: float) -> float:
        """Take a step on these training rows, with `done` of the run behind. Return the loss."""
        raise NotImplementedError

    def held_out_score(self) -> float:
        raise NotImplementedError


def feature_metric(given: AnyPath | OwnBackbone, seed: int = 0) -> FeatureDistance:
    """A metric with a backbone and channel weights, which is ours to change."""
    found = own_metric(given, seed) if is_own(given) else metric(cast(AnyPath, given))
    if not isinstance(found, FeatureDistance):
        raise BappsError(f"{given} has no backbone and no channel weights: try alex, vgg or mini")
    return found


def has_own_formula(metric: FeatureDistance) -> bool:
    """Whether a subclass overrides a method, and so may not be a weighted sum of squares."""
    methods = inspect.getmembers(FeatureDistance, inspect.isfunction)
    return any(getattr(type(metric), name) != ours for name, ours in methods if name != "__init__")


def run_epochs(learner: Learner, folder: Path, rows: int, settings: Settings) -> list[Header]:
    """Train, and return the learning curve. Its epoch 0 is the starting point."""
    epochs, batch_size, seed = settings.epochs, settings.batch_size, settings.seed
    path = folder / "state.bin"
    steps = math.ceil(rows / batch_size)
    if path.exists():
        state = _restore(learner, path)
        note(f"Resuming after step {state['step']} of {epochs * steps}")
    else:
        state = {"step": 0, "loss": 0.0, "curve": []}
        _end_epoch(learner, state, loss=None)
    saved = time.monotonic()
    with progress("Training", epochs * steps) as advance:
        advance(state["step"])
        for epoch in range(state["step"] // steps, epochs):
            order = np.random.default_rng([seed, epoch]).permutation(rows)
            for step in range(state["step"] % steps, steps):
                positions = order[step * batch_size : (step + 1) * batch_size]
                key = np.random.SeedSequence([seed, epoch, step + 1]).generate_state(1)
                random = torch.Generator().manual_seed(int(key[0]))
                loss = learner.learn(positions, random, state["step"] / (epochs * steps))
                if not math.isfinite(loss):
                    raise Unresumable(_DIVERGED)
                state["step"] += 1
                state["loss"] += loss * len(positions) / rows
                if step == steps - 1:
                    _end_epoch(learner, state, state["loss"])
                if step == steps - 1 or time.monotonic() > saved + SAVE_SECONDS:
                    _save(learner, state, path)
                    saved = time.monotonic()
                advance(1)
    return state["curve"]


def _end_epoch(learner: Learner, state: Header, loss: float | None) -> None:
    try:
        with torch.no_grad():
            point = {"epoch": len(state["curve"]), "loss": loss, "score": learner.held_out_score()}
    except NotANumber as error:
        raise Unresumable(_DIVERGED) from error
    state["curve"].append(point)
    state["loss"] = 0.0
    stage = "the start  " if loss is None else f"loss {loss:.4f}"
    note(f"epoch {point['epoch']:>2}  {stage}  held-out score {point['score']:.4f}")


def _save(learner: Learner, state: Header, path: Path) -> None:
    trained = {key: value.data for key, value in learner.named_parameters() if value.requires_grad}
    with atomic(path) as partial, partial.open("wb") as file:
        torch.save((state, trained, learner.optimizer.state_dict()), file)


def _restore(learner: Learner, path: Path) -> dict[str, Any]:
    state, trained, optimizer = torch.load(path, map_location="cpu", weights_only=True)
    learner.load_state_dict(trained, strict=False)
    learner.optimizer.load_state_dict(optimizer)
    return state
