"""What holds for all metrics."""

import copy
import gc
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import bapps
from bapps import BappsError


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def test_triplets_pairs_single_rows_and_both_orders_agree(metric, patches):
    ref, p0, p1 = patches(3, 32, 35)
    d0, d1 = metric.triplet(ref, p0, p1)
    assert d0.shape == (3,)
    assert (d0 > metric(ref, ref)).all()
    close(d0, metric(p0, ref))
    close(d1[2:], metric(ref[2:], p1[2:]))


def test_floats_agree_with_uint8_and_grey_with_three_equal_channels(metric, patches):
    x, y, _ = (side[:, :1] for side in patches(1, 32, 32))
    expected = metric(x.repeat(1, 3, 1, 1), y.repeat(1, 3, 1, 1))
    close(metric(x, y), expected)
    close(metric(x / 255, y.double() / 255).float(), expected)


@pytest.mark.parametrize("content", ["photo", "black"])
def test_identical_images_as_a_loss_give_zero_and_finite_gradients(metric, patches, content):
    target = patches(2, 32, 32)[0] / 255 * (content == "photo")
    output = target.clone().requires_grad_()
    loss = metric(output, target)
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([-120 if metric.name == "psnr" else 0] * 2, abs=1e-12)
    assert output.grad.isfinite().all()


def test_the_gradient_predicts_a_small_step(metric, patches):
    metric = copy.deepcopy(metric).double()
    target, start, _ = (side.double() / 255 for side in patches(1, 32, 32))
    (slope,) = torch.autograd.grad(metric(start.requires_grad_(), target).sum(), start)
    step = 1e-7 * slope / slope.abs().max()
    with torch.no_grad():
        change = (metric(start + step, target) - metric(start - step, target)).sum() / 2
    assert change.item() == pytest.approx((slope * step).sum().item(), rel=1e-3)


def test_values_are_the_same_inside_a_training_model_and_under_autocast(metric, patches):
    x, y, _ = patches(1, 32, 32)
    expected = metric.eval()(x, y)
    nn.Sequential(metric).train()
    with torch.autocast("cpu"):
        assert torch.equal(metric(x, y), expected)
    assert not any(parameter.requires_grad for parameter in metric.parameters())


def test_the_minimum_size_works_and_is_named_below_it(metric, patches):
    least = metric.min_size
    x, y, _ = patches(1, least, least + 2)
    assert metric(x, y).isfinite().all()
    with pytest.raises(BappsError, match=f"at least {least}×{least} pixels"):
        metric(x[:, :, 1:], y[:, :, 1:])


def test_a_nan_pixel_gives_a_nan_distance(metric, patches):
    x, y, _ = (side / 255 for side in patches(2, 32, 32))
    y[1, 0, 16, 16] = torch.nan
    assert metric(x, y).isnan().tolist() == [False, True]


@pytest.mark.parametrize("name", ["l2", "ssim", "fsim", "lpips-alex"])
def test_chunking_leaves_the_values_alone(built, patches, name):
    sides = patches(7, 32, 32)
    chunked = copy.copy(built(name))
    chunked.chunk_pixels = 2 * 3 * 32 * 32
    close(chunked.triplet(*sides), built(name).triplet(*sides))
    close(chunked(sides[0][0], sides[1]), built(name)(sides[0][0], sides[1]))


def test_a_stated_range_is_mapped_to_the_same_scale(patches):
    x, y, _ = patches(2, 16, 16)
    for low, high in ((-1, 1), (0, 255)):
        floats = (side / 255 * (high - low) + low for side in (x, y))
        close(bapps.metric("ssim", value_range=(low, high))(*floats), bapps.metric("ssim")(x, y))


def grey(*shape, value=0.5):
    return torch.full(shape, value)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (grey(1, 3, 8, 9), grey(1, 3, 8, 8), "9×8 and 8×8"),
        (grey(2, 3, 8, 8), grey(3, 3, 8, 8), "2 and 3 images"),
        (grey(8, 8, 3), grey(8, 8, 3), "channels before the height"),
        (grey(1, 8, 8, 3), grey(1, 8, 8, 3), r"N×3×H×W .* not \(1, 8, 8, 3\)"),
        (grey(1, 3, 8, 8), grey(1, 3, 8, 8, value=255.0), r"255, far outside value_range=\(0, 1\)"),
        (grey(1, 3, 8, 8), grey(1, 3, 8, 8, value=-0.9), "far outside"),
        (grey(1, 3, 8, 8).long(), grey(1, 3, 8, 8), "not torch.int64"),
        (np.zeros((8, 8, 3), np.uint8), grey(1, 3, 8, 8), "torch.from_numpy"),
    ],
)
def test_bad_images_are_refused_with_the_cause(x, y, message):
    with pytest.raises(BappsError, match=message):
        bapps.metric("l2", value_range=(0, 1))(x, y)


def test_an_empty_batch_has_no_distances(metric):
    nothing = torch.zeros(0, 3, 32, 32)
    assert metric(nothing, nothing).shape == (0,)


def test_the_range_of_floats_is_never_guessed():
    with pytest.raises(BappsError, match=r"bapps.metric\('l2', value_range=\(0, 1\)\)"):
        bapps.metric("l2")(grey(1, 3, 8, 8), grey(1, 3, 8, 8))
    with pytest.raises(BappsError, match="low, high"):
        bapps.metric("l2", value_range=(1, 0))


def test_unknown_names_and_missing_files_are_named():
    with pytest.raises(BappsError, match="did you mean 'lpips-vgg'"):
        bapps.metric("lpips_vgg")
    with pytest.raises(BappsError, match=r"no metric file at mine\.safetensors"):
        bapps.metric("mine.safetensors")
    assert bapps.metric("SSIM").name == "ssim"


def test_repeated_calls_keep_no_tensors(built, patches):
    def live_tensors():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    x, y, _ = patches(4, 64, 64)
    built("lpips-alex")(x, y)
    before = live_tensors()
    for _ in range(20):
        assert not built("lpips-alex")(x, y).requires_grad
    assert live_tensors() <= before


def test_a_metric_needs_neither_the_generators_nor_torchvision():
    program = "import sys, bapps; bapps.metric('random-alex'); bapps.evaluate; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"distortions", "generators", "torchvision"} & set(loaded)
