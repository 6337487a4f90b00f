"""A learnt metric as one safetensors file: its backbone, its channel weights and its record."""

import json
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from bapps._support.errors import BappsError, check_version
from bapps._support.files import AnyPath, atomic
from bapps._support.ranges import ValueRange
from bapps._support.staging import check_new
from bapps.metrics.backbones import architecture_of, untrained
from bapps.metrics.lpips import FeatureDistance
from bapps.metrics.pretrained import misfit
from bapps.metrics.trained_on import Header, TrainedOn
from bapps.metrics.trunks import ARCHITECTURES

FORMAT_VERSION = 2
METADATA_KEY = "bapps"
TRAINED_ROWS = "trained_rows"
"""The tensor that holds `TrainedOn.keys`. Version 1 files lack it."""


def save_metric(metric: FeatureDistance, path: AnyPath, record: Header) -> None:
    """Write a metric whole, with `record` saying how it was made."""
    header = {
        "format_version": FORMAT_VERSION,
        "architecture": architecture_of(metric.backbone),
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


def load_metric(path: AnyPath, value_range: ValueRange | None = None) -> FeatureDistance:
    """Load a metric file, frozen. Nothing is downloaded, and nothing in the file is executed."""
    header = read_header(path)
    architecture = str(header.get("architecture"))
    metric = FeatureDistance(untrained(architecture), name=Path(path).name, value_range=value_range)
    state = safetensors.torch.load_file(path)
    if header["format_version"] == 1:
        metric.trained_on = TrainedOn(version_1=(header,) if "data" in header else ())
    elif TRAINED_ROWS in state:
        runs = tuple(header.get("version_1_runs", ()))
        metric.trained_on = TrainedOn(state.pop(TRAINED_ROWS).numpy(), runs)
    else:
        raise BappsError(f"{path} is damaged: {TRAINED_ROWS} is missing")
    if reason := misfit(state, metric.state_dict()):
        raise BappsError(f"{path} does not fit its backbone, {architecture}: {reason}")
    for key, values in state.items():
        if not values.isfinite().all():
            raise BappsError(f"{path} is damaged: {key} is not finite")
    metric.load_state_dict(state)
    return metric.requires_grad_(False)


def save_for_lpips(trained: AnyPath, path: AnyPath) -> None:
    """Write a metric file's channel weights as `lpips.LPIPS(net, model_path=path)` reads them."""
    record, metric = read_header(trained), load_metric(trained)
    check_for_lpips(record["backbone"], record.get("mode"), Path(path))
    taps = metric.weights.split(list(metric.backbone.channels))
    state = {f"lin{n}.model.1.weight": tap.clone().view(1, -1, 1, 1) for n, tap in enumerate(taps)}
    state[TRAINED_ROWS] = torch.from_numpy(metric.trained_on.keys)  # `lpips` passes over it.
    with atomic(Path(path)) as partial, partial.open("wb") as file:
        torch.save(state, file)


def check_for_lpips(backbone: str, mode: str | None, path: Path) -> None:
    """The `lpips` package puts the channel weights on its own ImageNet trunk, whatever ours was."""
    if mode != "lin" or backbone.lower().removeprefix("lpips-") not in ARCHITECTURES:
        raise BappsError(
            "the lpips package takes only channel weights, for its own trunks: train with "
            f"--mode lin and one of {', '.join(ARCHITECTURES)}"
        )
    check_new(path)
