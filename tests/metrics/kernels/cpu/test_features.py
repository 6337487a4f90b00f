"""Whole metrics by the compiled loops, against the same modules in float64."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from _bapps_common.lanes import LANES
from bapps.metrics import FeatureDistance
from bapps.metrics.backbones import untrained
from bapps.metrics.kernels.cpu.comparison import statistics


def close(actual, expected):
    torch.testing.assert_close(actual, expected.float(), atol=1e-5, rtol=1e-5)


def exact(metric):
    return copy.deepcopy(metric).double()


@pytest.mark.parametrize("name", ["lpips-alex", "lpips-vgg", "lpips-squeeze", "mini"])
def test_no_convolution_of_torch_is_needed(built, patches, monkeypatch, name):
    x, y, _ = (side / 255 for side in patches(1, 33, 47))
    expected = exact(built(name))(x, y)
    monkeypatch.delattr(nn.functional, "conv2d")
    distance = built(name)(x.requires_grad_(), y)
    distance.backward()
    close(distance, expected)


def test_the_statistics_of_dists_keep_their_digits_on_large_maps():
    a, b = 100 + np.random.default_rng(0).random((2, 2, 131, 129, LANES), np.float32)
    terms = np.stack([a - b, a, b], axis=1).astype(float)
    means, variances = statistics(*(torch.from_numpy(m).movedim(3, 1) for m in (a, b))).unbind(1)
    np.testing.assert_allclose(means, terms.mean(axis=(2, 3)) ** 2, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(variances, terms.var(axis=(2, 3)), rtol=1e-6)


def test_neither_the_threads_nor_the_batch_change_a_bit(built, patches, threads):
    metric, (x, y, _) = built("lpips-squeeze"), patches(5, 70, 67)
    threads(1)
    expected = metric(x, y)
    for count in (2, 3, 16):
        threads(count)
        assert torch.equal(metric(x, y), expected)
        assert torch.equal(metric(x[3], y[3]), expected[3:4])
    with ThreadPoolExecutor(3) as callers:
        assert torch.equal(torch.cat(list(callers.map(metric, x, y))), expected)


@pytest.mark.parametrize("name", ["alex", "squeeze", "mini"])
def test_training_gradients_equal_autograds(patches, threads, name):
    threads(2)
    metric = FeatureDistance(untrained(name), value_range=(0, 255))
    torch.manual_seed(0)
    # Without the noise, max pooling meets ties in flat areas, which rounding may break either way.
    ref, p0, p1 = (side + torch.rand(side.shape) for side in patches(3, 40, 36))
    seed = torch.rand(2, 3, 2, len(metric.weights))
    seed[:, :, 1] *= 1000  # the variances are small

    def gradients(metric):
        grey = p1[:, :1].clone().requires_grad_()
        total = (metric.moments(ref[0], p0, grey) * seed).sum()
        return total, *torch.autograd.grad(total, [grey, *metric.backbone.parameters()])

    for actual, expected in zip(gradients(metric), gradients(exact(metric)), strict=True):
        assert (actual - expected).norm() < 2e-3 * expected.norm()


def test_weights_changed_in_any_way_are_noticed(built, patches):
    metric, (x, y, _) = copy.deepcopy(built("lpips-alex")), patches(1, 64, 64)
    weight = metric.backbone.features[6].weight
    for change in (
        lambda: weight.data.lerp_(weight.roll(1, 0), 0.5),  # as a moving average does
        lambda: weight.numpy()[5, 7].fill(1),
        lambda: metric.backbone.features[3].bias.data.add_(1),
        lambda: metric.load_state_dict(built("lpips-alex").state_dict()),
    ):
        before = metric(x, y)
        change()
        close(metric(x, y), exact(metric)(x, y))
        assert metric(x, y) != before


def test_copies_carry_only_the_weights(patches):
    metric, (x, y, _) = FeatureDistance(untrained("mini")), patches(1, 32, 32)
    size = len(pickle.dumps(metric))
    expected = metric(x, y)
    assert len(pickle.dumps(metric)) == size
    assert torch.equal(copy.deepcopy(metric)(x, y), expected)


def test_inference_mode_before_a_loss_and_checkpointing(built, patches):
    x, y, _ = (side / 255 for side in patches(2, 32, 32))
    with torch.inference_mode():
        metric = copy.deepcopy(built("mini"))
        expected = metric(x, y)
    loss = checkpoint(built("mini"), x.requires_grad_(), y, use_reentrant=False)
    close(loss, expected)
    close(*(torch.autograd.grad(each.sum(), x)[0] for each in (loss, built("mini")(x, y))))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_threads_of_its_own(built, patches, threads):
    threads(2)
    x, y, _ = patches(2, 32, 32)
    expected = built("mini")(x, y).tolist()
    fork = multiprocessing.get_context("fork")
    received, sent = fork.Pipe()
    child = fork.Process(target=lambda: sent.send(built("mini")(x, y).tolist()), daemon=True)
    child.start()
    assert received.poll(60)
    assert received.recv() == expected
    child.join()
