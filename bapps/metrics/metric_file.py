"""A learnt metric as one safetensors file: its backbone, its channel weights and its record."""

import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch

from _bapps_common.weights_files import is_safetensors
from bapps._support.errors import BappsError, check_version
from bapps._support.files import AnyPath, atomic
from bapps._support.ranges import ValueRange, check_range
from bapps._support.staging import check_new
from bapps.metrics.backbones import architecture_of, untrained
from bapps.metrics.lpips import FeatureDistance
from bapps.metrics.own_backbones import OwnBackbone, class_name, own_metric
from bapps.metrics.pretrained import misfit
from bapps.metrics.trained_on import TRAINED_ROWS, Header, TrainedOn, remember
from bapps.metrics.trunks import ARCHITECTURES

FORMAT_VERSION = 2
METADATA_KEY = "bapps"
OWN = "own:"
"""In a file's `architecture`, this marks a network that only the user's code can build."""
Shape = tuple[int, int]


def save_metric(
    metric: FeatureDistance, path: AnyPath, record: Header, shape: Shape = (64, 64)
) -> None:
    """Write a metric whole, with `record` saying how it was made. It takes images of `shape`."""
    probe = probe_values(metric, shape)
    header = {
        "format_version": FORMAT_VERSION,
        "architecture": _architecture(metric, shape, probe),
        "taps": metric.taps,
        "probe": {"shape": shape, "values": probe},
        "version_1_runs": metric.trained_on.version_1,
    }
    # Copies, because safetensors takes neither channels-last nor shared tensors.
    tensors = {
        key: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for key, tensor in metric.state_dict().items()
    }
    tensors[TRAINED_ROWS] = torch.from_numpy(metric.trained_on.keys)
    data = safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(record | header)})
    with atomic(Path(path)) as partial:
        partial.write_bytes(data)


@torch.no_grad()
def probe_values(metric: FeatureDistance, shape: Shape) -> list[float]:
    """The distances of two fixed pairs, by which a change to a network's code is noticed."""
    # Unlike `Generator`, `RandomState` gives the same numbers in every version of NumPy.
    noise = np.random.RandomState(0).randint(0, 128, (2, 2, 3, *shape), np.uint8)
    first, second = torch.from_numpy(noise).to(metric.weights.device)
    return metric.compare(first, first + second)[0].tolist()


def _architecture(metric: FeatureDistance, shape: Shape, probe: list[float]) -> str:
    """The name that builds this metric again, or else `OWN` and the name of its class."""
    name = architecture_of(metric.backbone) if type(metric) is FeatureDistance else None
    if name:
        rebuilt = FeatureDistance(untrained(name), taps=metric.taps)
        if not misfit(metric.state_dict(), rebuilt.state_dict()):
            rebuilt.load_state_dict(metric.state_dict())
            if _are_close(probe_values(rebuilt, shape), probe):  # No layer's settings were changed.
                return name
    return OWN + class_name(metric)


def _are_close(found: list[float], expected: list[float]) -> bool:
    return np.allclose(found, expected, rtol=1e-3, atol=0, equal_nan=True)


def read_header(path: AnyPath) -> Header:
    """Read how a metric was made: its backbone, data, labels, settings and learning curve."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            record = json.loads((file.metadata() or {})[METADATA_KEY])
        version = record["format_version"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise BappsError(
            f"{path} is damaged, or is not a metric file that `bapps train` wrote"
        ) from error
    check_version(Path(path), version, FORMAT_VERSION)
    return record


def needs_backbone(path: Path) -> bool:
    """Whether this is a metric file that was trained on one of the user's own backbones."""
    is_ours = path.is_file() and is_safetensors(path)
    return is_ours and str(read_header(path).get("architecture")).startswith(OWN)


def load_metric(
    path: AnyPath, value_range: ValueRange | None = None, backbone: OwnBackbone | None = None
) -> FeatureDistance:
    """Load a metric file, frozen. Nothing is downloaded, and nothing in the file is executed."""
    header = read_header(path)
    architecture = str(header.get("architecture"))
    if backbone is not None:
        metric = own_metric(backbone)
    elif architecture.startswith(OWN):
        own = architecture.removeprefix(OWN)
        raise BappsError(
            f"{path} holds weights for your own {own}, and never code: load it with "
            f"bapps.metric({str(path)!r}, backbone={own}()), or pass --backbone FILE.py:{own}"
        )
    else:
        metric = FeatureDistance(untrained(architecture))
    if "taps" in header:
        metric = metric.with_taps(header["taps"])
    check_range(value_range)
    metric.name, metric.value_range = Path(path).name, value_range or metric.value_range
    state = safetensors.torch.load_file(path)
    if header["format_version"] == 1:
        metric.trained_on = TrainedOn(version_1=(header,) if "data" in header else ())
    elif TRAINED_ROWS in state:
        remember(metric, state.pop(TRAINED_ROWS), tuple(header.get("version_1_runs", ())))
    else:
        raise BappsError(f"{path} is damaged: {TRAINED_ROWS} is missing")
    if reason := misfit(state, metric.state_dict()):
        raise BappsError(f"{path} does not fit its backbone, {architecture}: {reason}")
    metric.load_state_dict(state)
    for key, values in metric.named_parameters():
        if not values.isfinite().all():
            raise BappsError(f"{path} is damaged: {key} is not finite")
    if backbone is not None and "probe" in header:
        probe = header["probe"]
        if not _are_close(probe_values(metric, probe["shape"]), probe["values"]):
            raise BappsError(
                f"with the weights of {path}, this backbone gives other distances than it did in "
                "training: its code or its settings have changed"
            )
    return metric.requires_grad_(False)


def save_for_lpips(trained: AnyPath, path: AnyPath) -> None:
    """Write a metric file's channel weights as `lpips.LPIPS(net, model_path=path)` reads them."""
    record, metric = read_header(trained), load_metric(trained)
    check_for_lpips(record["backbone"], record.get("mode"), Path(path))
    taps = metric.weights.split(metric.channels)
    state = {f"lin{n}.model.1.weight": tap.clone().view(1, -1, 1, 1) for n, tap in enumerate(taps)}
    state[TRAINED_ROWS] = torch.from_numpy(metric.trained_on.keys)  # `lpips` passes over it.
    with atomic(Path(path)) as partial, partial.open("wb") as file:
        torch.save(state, file)


def check_for_lpips(backbone: str, mode: str | None, path: Path) -> None:
    """The `lpips` package puts the channel weights on its own ImageNet trunk, whatever ours was."""
    if mode != "lin" or backbone.lower().removeprefix("lpips-") not in ARCHITECTURES:
        raise BappsError(
            "the lpips package takes only channel weights, for its own trunks: train with "
            f"--mode lin and all taps of one of {', '.join(ARCHITECTURES)}"
        )
    check_new(path)
