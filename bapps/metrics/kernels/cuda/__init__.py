"""Kernels for NVIDIA GPUs, in Triton and cuDNN. Only this file and `plain` load without Triton.

With `TRITON_INTERPRET=1` they also run on CPU tensors, which is how they are tested without a GPU.
Every launch states `enable_fp_fusion`, because its default differs between versions of Triton.
"""

import functools
import importlib.util

import torch

from bapps.metrics.base import Images
from bapps.metrics.lpips import FeatureDistance
from bapps.metrics.trunks import Trunk

# Ampere. Older cards have no bfloat16 and no TF32.
OLDEST_CAPABILITY = (8, 0)


@functools.cache
def is_recent(device: torch.device) -> bool:
    is_nvidia = device.type == "cuda" and torch.version.hip is None
    return is_nvidia and torch.cuda.get_device_capability(device) >= OLDEST_CAPABILITY


@functools.cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def runs_triton(_: object, batches: Images) -> bool:
    return _has_triton() and is_recent(batches[0].device)


def is_trunk_loss(metric: FeatureDistance, batches: Images) -> bool:
    is_loss = torch.is_grad_enabled() and any(batch.requires_grad for batch in batches)
    return is_loss and isinstance(metric.backbone, Trunk)
