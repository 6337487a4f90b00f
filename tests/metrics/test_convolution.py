"""The fast convolution against torch's direct one, in float64."""

import copy
import pickle

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional

from bapps.metrics.convolution import FastConv2d


def frozen(kernel=3):
    torch.manual_seed(0)
    return FastConv2d(64, 24, kernel).requires_grad_(False)


def direct(conv, maps):
    weight, bias = conv.weight.double(), conv.bias.double()
    return functional.conv2d(maps.double(), weight, bias, padding="same").float()


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=0)


@given(st.sampled_from([3, 5]), st.integers(1, 12), st.integers(1, 11), st.integers(1, 11))
@example(5, 9, 7, 7)
@example(5, 9, 5, 8)
@example(3, 300, 3, 3)  # several blocks, the last one short
@example(3, 2, 70, 67)  # strips of one image, the last one short
@example(3, 1, 5, 1100)  # a row of tiles longer than a block
def test_values_and_gradients_equal_a_direct_convolution(kernel, count, height, width):
    conv = frozen(kernel)
    maps = torch.rand(count, 64, height, width, requires_grad=True)
    actual, expected = conv(maps), direct(conv, maps)
    close(actual, expected)
    seed = torch.rand_like(expected)
    close(*(torch.autograd.grad(result, maps, seed) for result in (actual, expected)))


@pytest.mark.parametrize(("kernel", "size"), [(3, 16), (3, 3), (5, 7)])
def test_the_shapes_of_lpips_need_no_direct_convolution(monkeypatch, kernel, size):
    conv, maps = frozen(kernel), torch.rand(8, 64, size, size)
    expected = direct(conv, maps)
    monkeypatch.delattr(functional, "conv2d")
    close(conv(maps), expected)


def test_lowered_matmul_precision_falls_back_to_the_direct_convolution(request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("medium")
    conv, maps = frozen(), torch.rand(2, 64, 8, 8)
    assert torch.equal(conv(maps), functional.conv2d(maps, conv.weight, conv.bias, padding=1))


def test_changed_weights_are_noticed():
    conv, maps = frozen(), torch.rand(2, 64, 8, 8)
    conv(maps)
    conv.load_state_dict({key: 2 * value for key, value in conv.state_dict().items()})
    close(conv(maps), direct(conv, maps))
    for factor in (0.5, -1):
        conv.weight.data = factor * conv.weight.data
    close(conv(maps), direct(conv, maps))


def test_copies_work_and_carry_only_the_weights():
    conv, maps = frozen(), torch.rand(2, 64, 8, 8)
    size = len(pickle.dumps(conv))
    expected = conv(maps)
    assert len(pickle.dumps(conv)) == size
    assert torch.equal(copy.deepcopy(conv)(maps), expected)


def test_inference_mode_before_or_after_building():
    maps, conv = torch.rand(2, 64, 8, 8), frozen()
    with torch.inference_mode():
        close(frozen()(maps), direct(conv, maps))
        conv(maps)
    conv(maps.requires_grad_()).relu_().sum().backward()
    assert maps.grad.abs().sum() > 0
