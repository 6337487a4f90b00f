"""Reading the `.pth` files of the `lpips` package, such as its own `weights/v0.1/alex.pth`.

They hold the channel weights of each tap, as `lin0.model.1.weight` and so on. Those that its
trainer saves hold the trunk too, under torchvision's layer numbers: `net.slice2.3.weight`.
"""

import re
from pathlib import Path

import torch

from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange
from bapps.metrics.lpips import FeatureDistance
from bapps.metrics.pretrained import read_tensors
from bapps.metrics.trained_on import TRAINED_ROWS, remember
from bapps.metrics.trunks import ARCHITECTURES, Trunk

SUFFIXES = (".pth", ".pt")

# Without dropout, a tap's weights are in `model.0`.
_CHANNEL_WEIGHTS = re.compile(r"lin\d\.model\.[01]\.weight")
_TRUNK_PREFIX = re.compile(r"net\.slice\d\.")


def load_lpips_file(path: Path, value_range: ValueRange | None = None) -> FeatureDistance:
    """Load such a file, frozen. Only tensors are read from it, and no code in it runs."""
    state = read_tensors(path)
    taps = [
        state[key].flatten().float() for key in sorted(filter(_CHANNEL_WEIGHTS.fullmatch, state))
    ]
    names = {tuple(known.taps.values()): name for name, known in ARCHITECTURES.items()}
    name = names.get(tuple(map(len, taps)))
    if name is None:
        raise BappsError(
            f"{path} does not hold the channel weights of an lpips model "
            f"({', '.join(ARCHITECTURES)}), and is not a metric file that `bapps train` wrote"
        )
    if path.parent.name == "v0.0":
        raise BappsError(f"{path} is for LPIPS v0.0, which scales images otherwise; use v0.1's")
    if not all(values.isfinite().all() for values in state.values()):
        raise BappsError(f"{path} is damaged: its weights are not finite")
    own = {_TRUNK_PREFIX.sub("features.", k): v for k, v in state.items() if _TRUNK_PREFIX.match(k)}
    trunk = Trunk.frozen(name, own, path) if own else Trunk.pretrained(name)
    metric = FeatureDistance(trunk, torch.cat(taps), name=path.name, value_range=value_range)
    if TRAINED_ROWS in state:
        remember(metric, state[TRAINED_ROWS])
    return metric
