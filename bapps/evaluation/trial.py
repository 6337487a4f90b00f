"""One trial of a metric on a photo, which shows what no look at the object could.

The metric measures eight small pairs. That tells whether it is a distance or a similarity, whether
a pair's value depends on its batch, which trained metrics it calls, and which metric it is.
"""

import functools
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bapps._support.errors import BappsError
from bapps.evaluation.scores import Floats
from bapps.metrics.trained_on import TrainedOn, watching
from bapps.photos.finding import sample_photos

Shape = tuple[int, int]
"""A height and a width."""
Measure = Callable[[Tensor, Tensor], Floats]
"""From two N×3×H×W `uint8` batches to a metric's N values."""

# A metric that refuses the first shape gets the second, and then that of the user's images.
SHAPES = ((64, 64), (256, 256))
LONGEST_SIDE = 1024
FINGERPRINT = re.compile(r"\b[0-9a-f]{28}\b")
"""The values of the seven damaged pairs, spread over 0 to 1, in four hex digits each."""
# Kernels, CPUs and devices round differently. They move those values by less than this.
ROUNDING = 5e-4


class NotANumber(BappsError):
    """A metric gave NaN."""


class DependsOnBatch(BappsError):
    """A pair's value depends on more than the pair."""


@dataclass(frozen=True)
class Trial:
    """What a metric showed."""

    higher_is_closer: bool | None
    """None if damage moved its values both ways, or not at all."""
    trained_on: TrainedOn
    """The training rows of all trained metrics that it called."""
    fingerprint: str
    """The same for a metric under any name, in any unit and either direction: see `matches`."""

    def matches(self, fingerprint: str) -> bool:
        """Whether a stored fingerprint is this metric's. Its last digits differ between devices."""
        ours, theirs = (
            np.frombuffer(bytes.fromhex(text), ">u2") / 0xFFFF
            for text in (self.fingerprint, fingerprint)
        )
        return bool(np.abs(ours - theirs).max() < ROUNDING)


def run_trial(name: str, measure: Measure, shape: Shape | None = None) -> Trial:
    """Try a metric, and refuse it if its values cannot be trusted. `shape` is the user's."""
    own = [(min(shape[0], LONGEST_SIDE), min(shape[1], LONGEST_SIDE))] if shape else []
    shapes = [*SHAPES, *own]
    with without_compiling():
        for each in shapes[:-1]:
            try:
                return _trial_at(name, measure, each)
            except DependsOnBatch:
                raise
            except Exception:  # Each library refuses a size with an error of its own.
                continue
        return _trial_at(name, measure, shapes[-1])


def without_compiling() -> AbstractContextManager[object]:
    """Run compiled modules as plain Python, so that they can be watched, and compile nothing."""
    is_in_use = "torch._dynamo" in sys.modules  # Importing it takes seconds.
    return torch.compiler.set_stance("force_eager") if is_in_use else nullcontext()


def _trial_at(name: str, measure: Measure, shape: Shape) -> Trial:
    pairs = torch.from_numpy(_pairs(shape).copy()).permute(0, 1, 4, 2, 3)

    def values_of(chosen: slice | list[int]) -> Floats:
        values = measure(*pairs[:, chosen])
        if np.isnan(values).any():
            raise NotANumber(f"{name} gave NaN in its trial, on a photo and a damaged copy")
        return values.clip(-1e30, 1e30)  # An infinite similarity still has a direction.

    # Only two calls are watched, since the kernels of our own metrics stand aside meanwhile.
    with watching() as used, _BatchNormWatch() as batch_norm:
        (dark,) = values_of([-1])
        batch_norm.saw_training = False  # The first call may have built a network, and run it.
        (dark_again,) = values_of([-1])
    refusal = DependsOnBatch(
        f"a pair's distance by {name} depends on its batch, or on chance, so its scores would be "
        "wrong. Call .eval() on any network that it uses, and let it take no range, statistic or "
        "random number from the batch"
    )
    if batch_norm.saw_training:
        raise refusal
    values, (noisy,) = values_of(slice(None)), values_of([1])
    # Half precision rounds differently in a batch of another length, by up to about a percent.
    slack = 0.01 * values[1:].std() + 1e-5 * np.abs(values[1:]).max()
    moved = max(abs(noisy - values[1]), abs(dark - values[-1]))
    if moved > slack or abs(dark_again - dark) > slack / 10:
        raise refusal

    changes = values[1:6] - values[0]
    is_clear = abs(changes.sum()) > np.abs(changes).sum() / 2
    higher_is_closer = bool(changes.sum() < 0) if is_clear else None
    damaged = -values[1:] if higher_is_closer else values[1:]
    levels = np.rint(0xFFFF * (damaged - damaged.min()) / (np.ptp(damaged) or 1))
    return Trial(higher_is_closer, sum(used, TrainedOn()), levels.astype(">u2").tobytes().hex())


class _BatchNormWatch(TorchFunctionMode):
    """Notices a network that is still training, and keeps our images out of its statistics.

    A loss is called pair by pair, so its values could not show that.
    """

    saw_training = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.batch_norm and kwargs["training"]:
            self.saw_training, kwargs = True, kwargs | {"momentum": 0.0}
        return func(*args, **(kwargs or {}))


@functools.lru_cache(len(SHAPES))
def _pairs(shape: Shape) -> np.ndarray:
    """Eight references and their partners: 2×8×H×W×3. Stored fingerprints rest on these bytes.

    The first six show one photo: as good as unchanged, and then with five kinds of damage. It is
    not quite unchanged, because equal images give many metrics a division by zero. The last pair
    is dark, and so moves any statistic of the batch.
    """
    with Image.open(next(p for p in sample_photos() if p.stem == "astronaut")) as photo:
        face, suit = (
            np.array(photo.resize(shape[::-1], Image.Resampling.BOX, box), int)
            for box in ((96, 0, 352, 256), (64, 256, 320, 512))
        )
    # Unlike `Generator`, `RandomState` gives the same numbers in every version of NumPy.
    noise = np.random.RandomState(0).randint(-64, 65, face.shape)
    dark = suit // 3 + 20
    pairs = [
        (face, face + noise[..., :1] // 60),
        (face, face + noise // 2),
        (face, _blurred(face)),
        (face, face * (7, 8, 5) // 8 + (30, -10, 20)),
        (face, np.roll(face, (1, 2), axis=(0, 1))),
        (face, np.where(np.abs(noise) > 61, 255 - face, face)),
        (suit, _blurred(suit) // 32 * 32 + 16),
        (dark, dark + noise // 3),
    ]
    # Without pure black, by which metrics of angles and ratios would divide.
    return np.stack(pairs, axis=1).clip(1, 255).astype(np.uint8)


def _blurred(image: np.ndarray) -> np.ndarray:
    for axis in (0, 1):
        image = np.sum([np.roll(image, step, axis) for step in range(-2, 3)], axis=0) // 5
    return image
