"""Distances between images, found by name. Lower is closer, for every metric."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, get_args

from _bapps_common.weights_files import is_safetensors
from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path
from bapps._support.ranges import ValueRange
from bapps.metrics import kernels
from bapps.metrics.backbones import NAMES, backbone_metric, is_backbone
from bapps.metrics.base import Metric, Precision, Replaceable
from bapps.metrics.dists import DISTS, FullSizeDISTS
from bapps.metrics.fsim import FSIM
from bapps.metrics.gmsd import GMSD
from bapps.metrics.l2 import L2, PSNR
from bapps.metrics.lpips import FeatureDistance, pretrained_distance
from bapps.metrics.lpips_file import SUFFIXES, load_lpips_file
from bapps.metrics.metric_file import load_metric
from bapps.metrics.ms_ssim import MSSSIM
from bapps.metrics.own_backbones import OwnBackbone
from bapps.metrics.pretrained import SHIPPED, WeightsUnavailable, find_trunk
from bapps.metrics.ssim import SSIM
from bapps.metrics.trained_on import TrainedOn
from bapps.metrics.trunks import ARCHITECTURES, Backbone, Trunk

__all__ = [
    "Backbone",
    "FeatureDistance",
    "Metric",
    "Trunk",
    "WeightsUnavailable",
    "at_hand",
    "metric",
    "names",
]

Replaceable.stand_in = kernels.stand_in


def _trained(path: Path, value_range: ValueRange | None) -> FeatureDistance:
    if path.suffix.lower() in SUFFIXES and not is_safetensors(path):
        return load_lpips_file(path, value_range)
    return load_metric(path, value_range=value_range)


def _mini(name: str, value_range: ValueRange | None) -> Metric:
    mini = _trained(SHIPPED / "mini.safetensors", value_range)
    # No build can make its training rows again, so no row has to be left out of its scores.
    mini.name, mini.trained_on = name, TrainedOn()
    return mini


class Bundled(NamedTuple):
    build: Callable[[str, ValueRange | None], Metric]
    trunk: str | None = None
    """The ImageNet trunk that it needs, if any."""


# The one list of names. A new metric takes its own file, and an entry here.
BUNDLED = {
    "l2": Bundled(L2),
    "psnr": Bundled(PSNR),
    "ssim": Bundled(SSIM),
    "ms-ssim": Bundled(MSSSIM),
    "fsim": Bundled(FSIM),
    "gmsd": Bundled(GMSD),
    "dists": Bundled(DISTS, "vgg"),
    "dists-full": Bundled(FullSizeDISTS, "vgg"),
    **{f"lpips-{trunk}": Bundled(pretrained_distance, trunk) for trunk in ARCHITECTURES},
    **{trunk: Bundled(pretrained_distance, trunk) for trunk in ARCHITECTURES},
    "mini": Bundled(_mini),
}


def names() -> list[str]:
    """List the bundled metrics.

    Returns:
        The names that `metric` takes, apart from backbones such as `dino` and `timm:MODEL`.

    Example:
        >>> names()[:3]
        ['l2', 'psnr', 'ssim']
    """
    return list(BUNDLED)


def metric(
    name: AnyPath,
    value_range: ValueRange | None = None,
    *,
    backbone: OwnBackbone | None = None,
    taps: Iterable[int] | None = None,
    precision: Precision | None = None,
) -> Metric:
    """Build a metric: a torch module that maps two batches of images to their distances.

    Args:
        name: One of `bapps.metrics.names()`, a backbone such as `dino`, or the path of a file that
            `bapps train` or the `lpips` package wrote.
        value_range: The `(low, high)` of float images. `uint8` images need none.
        backbone: For a file that was trained on your own `Backbone` or `FeatureDistance`: such an
            object, or `file.py:Name`. The weights go into a copy of it.
        taps: For a metric that compares a backbone's layers: the numbers of those to keep, from 0.
        precision: On CUDA, `"exact"` keeps float32's accuracy, and `"fast"` that of the `lpips`
            package. By default it is fast where a gradient is needed, and else exact.

    Returns:
        The metric, with frozen weights.

    Raises:
        WeightsUnavailable: Its trunk is not on this machine, and could not be fetched.

    Example:
        >>> l2 = bapps.metric("l2", value_range=(0, 1))
        >>> l2(torch.zeros(2, 3, 8, 8), torch.full((2, 3, 8, 8), 0.5))
        tensor([0.2500, 0.2500])
    """
    if precision not in (None, *get_args(Precision)):
        raise BappsError(unknown("precision", str(precision), get_args(Precision)))
    if backbone is None:
        backbone = getattr(name, "backbone", None)  # What `train` returns knows its own.
    if backbone is None:
        built = _named(name, value_range)
    elif as_path(name).is_file():
        built = load_metric(as_path(name), value_range, backbone)
    else:
        raise BappsError(f"a backbone goes with a file that `train` wrote, and {name} is no file")
    if taps is not None:
        if not isinstance(built, FeatureDistance):
            raise BappsError(
                f"{built.name} has no taps to choose from: use an LPIPS metric or a backbone, "
                "such as lpips-vgg or dino"
            )
        built = built.with_taps(taps)
    built.precision = precision
    return built


def _named(name: AnyPath, value_range: ValueRange | None) -> Metric:
    if isinstance(name, str) and name.lower() in BUNDLED:
        return BUNDLED[name.lower()].build(name.lower(), value_range)
    if isinstance(name, str) and is_backbone(name):
        return backbone_metric(name, value_range)
    path = as_path(name)
    if path.is_file():
        return _trained(path, value_range)
    if path.suffix or len(path.parts) > 1:
        raise BappsError(f"there is no metric file at {path}")
    raise BappsError(unknown("metric", str(name), [*BUNDLED, *NAMES]))


def at_hand(name: str) -> bool:
    """Tell whether `metric(name)` is a bundled metric that works without any download.

    Args:
        name: One of `names()`.

    Returns:
        False if its trunk would have to be fetched first, or if no bundled metric has that name.

    Example:
        >>> at_hand("mini")
        True
    """
    if name in BUNDLED and (trunk := BUNDLED[name].trunk):
        return find_trunk(ARCHITECTURES[trunk].weights) is not None
    return name in BUNDLED
