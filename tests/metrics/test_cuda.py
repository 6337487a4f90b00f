"""Every metric on a GPU against the CPU, with torch's settings as they come."""

import copy

import pytest
import torch

from tests.metrics.conftest import NAMES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def test_values_and_gradients_equal_the_cpus(built, patches):
    sides = patches(8, 96, 80)
    # Without the noise, max pooling meets ties in flat areas, which rounding may break either way.
    output = sides[1] / 255 + torch.rand(sides[1].shape, generator=torch.manual_seed(0)) / 255

    def results(metric, device):
        ref, *others = (side.to(device) for side in sides)
        given = output.to(device).requires_grad_()
        (slope,) = torch.autograd.grad(metric(given, ref).sum(), given)
        return metric.compare(ref, *others).cpu(), slope.cpu()

    for name in NAMES:
        expected, expected_slope = results(built(name), "cpu")
        with torch.autocast("cuda"):
            actual, slope = results(copy.deepcopy(built(name)).cuda(), "cuda")
        assert (actual - expected).abs().max() < 1e-5, name
        assert (slope - expected_slope).norm() < 0.02 * expected_slope.norm(), name
    assert torch.backends.cudnn.allow_tf32
