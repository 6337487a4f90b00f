"""The compiled stages against torch's own, in float64."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from bapps.metrics.blueprint import L2Pool
from bapps.metrics.fast import memory
from bapps.metrics.fast.convolution import Convolutions
from bapps.metrics.fast.lanes import whole_vectors
from bapps.metrics.fast.pooling import Pooling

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
@example(1, 37, 41, 3)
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
    stage.forward(given, result)
    maps = maps.double().requires_grad_()
    expected = layer.double()(maps)
    np.testing.assert_allclose(result, stored(expected.relu()), atol=3e-5)

    seed = torch.rand_like(expected) * (expected.abs() > 1e-3)  # rounding may move a ReLU's edge
    gradient = np.ones_like(given)
    stage.backward(given, result, stored(seed), gradient)
    (slope,) = torch.autograd.grad(expected.relu(), maps, seed)
    np.testing.assert_allclose(gradient - 1, stored(slope), atol=3e-5)


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    view = torch.from_numpy(memory.zeros(3, 1000)[1:].T)
    address = view.data_ptr() - 4000
    other = memory.empty(3, 1000)
    assert other.ctypes.data != address
    del view
    assert memory.empty(3, 999).ctypes.data == address
    assert address % 64 == 0
