"""The compiled stages against torch's own, in float64."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from _bapps_common.lanes import whole_vectors
from bapps.metrics.dists import L2Pool
from bapps.metrics.kernels.cpu import memory
from bapps.metrics.kernels.cpu.convolution import Convolutions
from bapps.metrics.kernels.cpu.network import run
from bapps.metrics.kernels.cpu.pooling import Pooling
from bapps.metrics.kernels.cpu.weight_gradients import weight_gradients

LAYERS = {
    "3×3": lambda: nn.Conv2d(48, 40, 3, padding=1),
    "5×5": lambda: nn.Conv2d(16, 64, 5, padding=2),
    "1×1": lambda: nn.Conv2d(48, 16, 1),
    "strided": lambda: nn.Conv2d(16, 32, 3, stride=2, padding=1),
    "max": lambda: nn.MaxPool2d(3, 2, ceil_mode=True),
    "l2": L2Pool,
}


def stored(tensor):
    spare = whole_vectors(tensor.shape[1]) - tensor.shape[1]
    filled = nn.functional.pad(tensor.detach().float(), (0, 0, 0, 0, 0, spare))
    return filled.permute(0, 2, 3, 1).contiguous().numpy().copy()


@pytest.mark.parametrize("kind", LAYERS)
@given(st.integers(1, 9), st.integers(2, 13), st.integers(2, 13), st.integers(1, 3))
@example(70, 3, 3, 2)  # several blocks, the last one short
@example(2, 37, 41, 1)
@example(1, 21, 18, 3)
def test_values_and_gradients_equal_torch(threads, kind, count, height, width, thread_count):
    threads(thread_count)
    torch.manual_seed(0)
    layer = LAYERS[kind]()
    maps = torch.rand(count, getattr(layer, "in_channels", 32), height, width).round(decimals=1)
    given = stored(maps)
    if isinstance(layer, nn.Conv2d):
        stage = Convolutions([layer], given.shape[1:], goes_back=True)
    else:
        stage = Pooling(layer, given.shape[1:])
    result = np.full((count, *stage.shape), np.nan, np.float32)
    run(stage.forward(given, result))
    maps = maps.double().requires_grad_()
    expected = layer.double()(maps)
    np.testing.assert_allclose(result, stored(expected.relu()), atol=3e-5)

    seed = torch.rand_like(expected) * (expected.abs() > 1e-3)  # rounding may move a ReLU's edge
    gradient, of_result = np.ones_like(given), stored(seed)
    run(stage.backward(given, result, of_result, gradient), backward=True)
    slope, *of_parameters = torch.autograd.grad(expected.relu(), [maps, *layer.parameters()], seed)
    np.testing.assert_allclose(gradient - 1, stored(slope), atol=3e-5)
    if of_parameters:
        found = weight_gradients(stage.branches[0], given, of_result)
        for actual, wanted in zip(found, of_parameters, strict=True):
            assert (actual - wanted).abs().max() <= 1e-4 * wanted.abs().max()


def test_memory_is_used_again_only_when_no_view_of_it_is_left(monkeypatch):
    monkeypatch.setattr(memory, "_spare", {})
    view = torch.from_numpy(memory.empty(3, 5)[1:].T)
    address = view.data_ptr() - 4 * 5
    other = memory.empty(3, 5)
    assert other.ctypes.data != address
    del view
    assert memory.empty(4, 4).ctypes.data == address
    assert address % 64 == 0
