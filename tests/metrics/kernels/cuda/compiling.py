"""Compile the kernels for a card that is not there, and print what each needs, as JSON.

The real launches are made on CPU tensors, and Triton stops each of them once it has compiled.
"""

import json
import sys
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

import bapps
from bapps.metrics import Trunk, kernels, lpips
from bapps.metrics.backbones import untrained
from tests.metrics.kernels.cuda.on_the_cpu import cuda_rows


def calls(side):
    """Reach every kernel, each tile of the convolution, and each kind of tap and pooling."""
    with mock.patch.object(Trunk, "pretrained", lambda n: untrained(n).requires_grad_(False)):
        alex, squeeze, dists, ssim, ms_ssim, gmsd, l2 = (
            bapps.metric(name, (0, 1))
            for name in ("alex", "squeeze", "dists", "ssim", "ms-ssim", "gmsd", "l2")
        )
    x, y = torch.rand(2, side % 3 + 1, 3, side, side)
    given = x.clone().requires_grad_()
    squeeze.with_taps([1])(x, y)
    alex.with_taps([1])(given, y).sum().backward()
    alex.with_taps([0]).requires_grad_().moments(x.byte(), y.byte()).sum().backward()
    with mock.patch("bapps.metrics.kernels.cuda.features.TAPS", [1]):
        dists.weights.data = dists.weights.data[:, :131]
        dists(given[..., :40], y[..., :40]).sum().backward()
    ms_ssim(given, y).sum().backward()
    for metric in (ssim, gmsd, l2):
        metric(x, y)


def compiled_for(capability, sides):
    """Return the shared memory of the kernels that each size of image had to compile."""
    target = GPUTarget("cuda", capability, 32)
    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: target,
    )
    triton.runtime.driver.set_active(driver)
    run, seen, by_side = triton.JITFunction.run, set(), []

    def compile_only(function, *arguments, warmup, **named):
        kernel = run(function, *arguments, warmup=True, **named)
        if kernel.hash not in seen:
            seen.add(kernel.hash)
            by_side[-1].append((kernel.name, kernel.metadata.shared))

    with mock.patch.object(triton.JITFunction, "run", compile_only):
        for side in sides:
            by_side.append([])
            with mock.patch.object(lpips, "LARGEST_PART", 280**2):  # so that one size is cut up
                calls(side)
    return by_side


if __name__ == "__main__":
    kernels.TABLE = cuda_rows(tolerance=None)
    print(json.dumps(compiled_for(int(sys.argv[1]), (33, 289))))
