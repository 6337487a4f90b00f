"""What a learnt metric remembers of its training rows, so that it is never scored on them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

Header = dict[str, Any]
"""The JSON in a metric file: how the metric was made."""
TRAINED_ROWS = "trained_rows"
"""The name of `TrainedOn.keys` as a tensor, in a metric and in its file."""


@dataclass(frozen=True, eq=False)
class TrainedOn:
    """The rows of every run that the weights went through. Adding two joins them."""

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Hashes of the rows' pixels: see `bapps.evaluation.leakage`."""
    version_1: tuple[Header, ...] = ()
    """The headers of runs that were saved in format version 1, which has no keys."""

    def __add__(self, other: "TrainedOn") -> "TrainedOn":
        return TrainedOn(np.union1d(self.keys, other.keys), self.version_1 + other.version_1)

    def note_use(self) -> None:
        """Tell any open `watching` block that a metric with this training is being called."""
        for used in _watchers:
            used.add(self)


def remember(metric: Any, keys: Tensor, version_1: tuple[Header, ...] = ()) -> None:
    """Give a metric its training rows. As a buffer, they go along into any graph made of it."""
    metric.trained_on = TrainedOn(keys.numpy(), version_1)
    metric.register_buffer(TRAINED_ROWS, keys, persistent=False)


# Not a context variable: a wrapper may call a metric in another thread, as DataParallel does.
_watchers: list[set[TrainedOn]] = []


@contextmanager
def watching() -> Iterator[set[TrainedOn]]:
    """Collect the training of every metric that is called within the block, through any wrapper."""
    used: set[TrainedOn] = set()
    _watchers.append(used)
    try:
        with register_module_forward_pre_hook(_note_graph), warnings.catch_warnings():
            # torch warns that such a hook runs twice for a compiled module, which does no harm.
            warnings.filterwarnings("ignore", ".*when there are global hooks")
            yield used
    finally:
        _watchers[:] = [other for other in _watchers if other is not used]


def _note_graph(module: nn.Module, _: Any) -> None:
    """A traced or exported metric runs none of its Python, and so cannot note its own use."""
    if isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule):
        for name, keys in module.named_buffers():
            if name.endswith(TRAINED_ROWS):
                TrainedOn(keys.cpu().numpy()).note_use()
