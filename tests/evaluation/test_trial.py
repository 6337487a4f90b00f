"""What one trial shows of a metric. Directions and ranges of libraries are in test_conventions."""

import numpy as np
import pytest
import torch
from torch import nn

import bapps
from bapps import BappsError
from bapps.evaluation import candidate, row_distances
from tests.evaluation.conftest import Lp, gap


def tried(metric, shape=None):
    return candidate(metric, device="cpu").within((0, 1)).trial(shape)


def network(layer):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), layer)


@pytest.mark.parametrize("layer", [nn.BatchNorm2d(8), nn.Dropout(0.5)])
@pytest.mark.parametrize("reduced", [gap, nn.L1Loss()])
def test_a_network_left_in_training_mode_is_refused(layer, reduced):
    net = network(layer).train()

    def metric(x, y):
        return reduced(net(x), net(y))

    with pytest.raises(BappsError, match=r"depends on its batch.*\.eval\(\)"):
        tried(metric)
    unused = network(nn.BatchNorm2d(8))
    assert all(map(torch.equal, list(net.buffers())[:2], unused.buffers()))
    net.eval()
    assert tried(metric).higher_is_closer is False


@pytest.mark.parametrize(
    "metric",
    [
        lambda x, y: gap(x, y) / x.max(),
        lambda x, y: gap(x, y) / x.std(),
        lambda x, y: gap(x, y) / len(x),
        lambda x, y: gap(x, y).softmax(0),
        lambda x, y: gap(x, y) - gap(x, y).min(),
        lambda x, y: gap(x, y) + 0.01 * torch.rand(len(x)),
    ],
)
def test_any_other_use_of_the_batch_is_refused(metric):
    torch.manual_seed(0)
    with pytest.raises(BappsError, match="depends on its batch"):
        tried(metric)


def test_half_precision_is_no_dependence_on_the_batch():
    net = network(nn.ReLU()).bfloat16()
    assert not tried(lambda x, y: gap(net(x.bfloat16()), net(y.bfloat16()))).higher_is_closer


@pytest.mark.parametrize(
    ("metric", "is_similarity"),
    [
        (lambda x, y: 1 / gap(x, y), True),
        (lambda x, y: -gap(x, y).log(), True),
        (lambda x, y: torch.cosine_similarity(x.flatten(1), y.flatten(1)), True),
        (lambda x, y: ((x - y).abs() / x).mean((1, 2, 3)), False),
        (lambda x, y: gap(x, y) - 100, False),
        (lambda x, y: ((x - y).abs() > 0.1).float().mean((1, 2, 3)), False),
        (lambda x, y: (x.mean((2, 3)) - y.mean((2, 3))).norm(dim=1), False),
        (lambda x, y: (x - y).abs().amax((1, 2, 3)), False),
    ],
)
def test_the_direction_is_observed(metric, is_similarity):
    assert tried(metric).higher_is_closer is is_similarity


def test_a_hook_can_make_a_similarity_of_a_bundled_metric():
    hooked = bapps.metric("l2")
    hooked.register_forward_hook(lambda _, __, distances: -distances)
    turned = candidate(hooked)
    turned.trial()
    assert turned.higher_is_closer


def test_a_class_is_built_and_a_backbone_is_compared_as_lpips_does(small):
    backbone = bapps.metric("random").backbone
    for given, meant in ((nn.L1Loss, gap), (backbone, "random")):
        found, expected = (row_distances(m, small, value_range=(0, 1)) for m in (given, meant))
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    with pytest.raises(BappsError, match="returned a dict"):
        tried(lambda x, y: {"gap": gap(x, y)})


def test_a_metric_that_takes_one_size_is_tried_at_that_size(small):
    def only_32_px(x, y):
        return -(x - y).abs().reshape(len(x), 3 * 32 * 32).mean(dim=1)

    found = row_distances(only_32_px, small, value_range=(0, 1))
    np.testing.assert_allclose(found, row_distances(gap, small, value_range=(0, 1)), rtol=1e-5)


def test_a_fingerprint_is_the_same_through_kernels_and_definitions_and_tells_metrics_apart():
    names = ("l2", "psnr", "ssim", "ms-ssim", "fsim", "gmsd", "mini", "random", "random:1")
    trials = [*map(tried, names), tried(Lp(1)), tried(Lp(1.1)), tried(Lp(8))]
    same = [[one.matches(other.fingerprint) for one in trials] for other in trials]
    assert same == np.eye(len(trials), dtype=bool).tolist()
    for name, trial in zip(names, trials, strict=False):
        exact = bapps.metric(name, value_range=(0, 1)).double()
        assert tried(lambda x, y, m=exact: m(x.double(), y.double())).matches(trial.fingerprint)


def test_the_trial_images_never_change():
    """Stored labels hold such fingerprints."""
    assert tried("l2").matches("1af433044924ffff7e8f7cc20000")
    assert tried("ssim").matches("831466020000ffffa339e851ad00")


def test_a_metric_of_ours_is_scored_by_what_a_call_gives(small):
    class OfRed(Lp):
        def forward(self, x, y):
            return super().forward(x[:, :1], y[:, :1])

    hooked = Lp(1)
    hooked.register_forward_pre_hook(lambda _, images: tuple(x[:, :1] for x in images))
    expected = row_distances(lambda x, y: gap(x[:, :1], y[:, :1]), small, value_range=(0, 1))
    for metric in (OfRed(1), hooked):
        np.testing.assert_allclose(row_distances(metric, small), expected, rtol=1e-5)
