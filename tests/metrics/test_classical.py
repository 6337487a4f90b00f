import numpy as np
import piq
import pytest
import torch
from scipy import ndimage
from skimage import metrics as skimage

import bapps
from bapps import BappsError

SIZES = [(11, 11), (64, 64), (37, 53), (200, 301)]
KNOWN_PAIRS = {
    "goldhill": ("goldhill.gif", "goldhill_jpeg.gif"),
    "I01": ("I01.BMP", "i01_01_5.bmp"),
}


def scikit_image_ssim(x, y, **options):
    return skimage.structural_similarity(
        *(image.numpy() for image in (x, y)),
        channel_axis=0,
        gaussian_weights=True,
        sigma=1.5,
        use_sample_covariance=False,
        **options,
    )


def test_l2_and_psnr_equal_scikit_image(patches):
    x, y, _ = patches(1, 37, 53)
    error = skimage.mean_squared_error(x.numpy() / 255, y.numpy() / 255)
    assert bapps.metric("l2")(x, y).item() == pytest.approx(error, rel=1e-5)
    assert bapps.metric("l2").map(x, y).mean().item() == pytest.approx(error, rel=1e-5)
    decibels = skimage.peak_signal_noise_ratio(x.numpy(), y.numpy())
    assert bapps.metric("psnr")(x, y).item() == pytest.approx(-decibels, rel=1e-5)


@pytest.mark.parametrize("size", SIZES)
def test_ssim_equals_scikit_image(patches, size):
    ref, noisy, shifted = patches(2, *size)
    for other in (noisy, shifted, 255 - ref, ref // 2 + 128):
        expected = [1 - scikit_image_ssim(x, y) for x, y in zip(ref, other, strict=True)]
        assert bapps.metric("ssim")(ref, other).tolist() == pytest.approx(expected, abs=1e-5)


def test_ssim_stays_exact_on_flat_regions_far_from_the_mean():
    x = torch.zeros(1, 3, 64, 64, dtype=torch.uint8)
    x[..., 32:] = 255
    for y in (x // 2 + 100, x // 4, x.clamp(3, 250)):
        expected = 1 - scikit_image_ssim(x[0], y[0])
        assert bapps.metric("ssim")(x, y).item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("rows_of_a_band", [100, 13])
def test_the_ssim_map_equals_scikit_image_inside_the_border(patches, rows_of_a_band):
    x, y, _ = patches(1, 37, 53)
    expected = 1 - scikit_image_ssim(x[0], y[0], full=True)[1].mean(axis=0)
    metric = bapps.metric("ssim")
    metric.chunk_pixels = 53 * rows_of_a_band
    local = metric.map(x, y)[0].numpy()
    np.testing.assert_allclose(local[5:-5, 5:-5], expected[5:-5, 5:-5], atol=1e-4)
    assert local.shape == (37, 53)


@pytest.mark.parametrize("name", ["ssim", "ms-ssim", "fsim", "gmsd"])
@pytest.mark.parametrize("level", [0.0, 0.3, 1.0])
def test_flat_images_are_close_and_never_closer_than_equal(built, name, level):
    flat = torch.full((1, 3, 33, 40), level)
    speckled = flat + 1e-7 * torch.rand(flat.shape, generator=torch.Generator().manual_seed(0))
    for other in (flat + 1e-7, speckled):
        assert 0 <= built(name)(flat, other).item() < 1e-5


def test_fsim_tells_flat_colours_apart(built):
    red, blue = torch.eye(3)[[0, 2], None, :, None, None].expand(-1, -1, -1, 32, 32)
    assert 0.01 < built("fsim")(red, blue).item() < 1


@pytest.mark.parametrize(
    ("name", "pair", "expected"),
    [
        ("fsim", "goldhill", 1 - 0.89691),
        ("fsim", "I01", 1 - 0.92587),
        ("gmsd", "goldhill", 0.13801),
        ("gmsd", "I01", 0.09412),
        ("dists", "goldhill", 0.19509),
        ("dists", "I01", 0.17321),
    ],
)
def test_the_values_of_the_authors_code(published, known, name, pair, expected):
    distance = published(name)(*map(known, KNOWN_PAIRS[pair]))
    assert distance.item() == pytest.approx(expected, abs=2e-5)


def authors_gmsd(x, y):
    """The steps of the authors' MATLAB function, on grey images of even size."""

    def slopes(grey):
        halved = grey.reshape(len(grey) // 2, 2, -1, 2).mean(axis=(1, 3))
        return np.hypot(*(ndimage.prewitt(halved, axis, mode="constant") / 3 for axis in (0, 1)))

    a, b = slopes(x), slopes(y)
    return ((2 * a * b + 170) / (a**2 + b**2 + 170)).std(ddof=1)


@pytest.mark.parametrize("size", [(64, 64), (384, 512)])
def test_gmsd_differs_from_the_authors_code_only_in_the_grey_and_the_divisor(built, patches, size):
    x, y, _ = patches(1, *size)
    lumas = [torch.tensor([0.299, 0.587, 0.114]) @ side.float().transpose(1, 2) for side in (x, y)]
    rounded = [luma.round().byte() for luma in lumas]
    count = size[0] * size[1] / 4
    for given, greys in (((x, y), lumas), (rounded, rounded)):
        expected = authors_gmsd(*(grey[0].double().numpy() for grey in greys))
        actual = built("gmsd")(*given).item() * (count / (count - 1)) ** 0.5
        assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("size", [(64, 64), (37, 53), (200, 302)])
def test_fsim_and_gmsd_agree_with_piq(built, patches, size):
    ref, noisy, shifted = (side / 255 for side in patches(2, *size))
    for other in (noisy, shifted):
        expected = 1 - piq.fsim(ref, other, reduction="none"), piq.gmsd(ref, other, "none")
        actual = built("fsim")(ref, other), built("gmsd")(ref, other)
        torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("size", "scales"), [((176, 208), 5), ((64, 64), 3), ((24, 40), 2)])
def test_ms_ssim_agrees_with_piq_on_the_scales_that_fit(built, patches, size, scales):
    x, y, _ = (side / 255 for side in patches(2, *size))
    weights = torch.tensor([0.0448, 0.2856, 0.3001, 0.2363, 0.1333])[:scales]
    expected = piq.multi_scale_ssim(x, y, reduction="none", scale_weights=weights / weights.sum())
    torch.testing.assert_close(built("ms-ssim")(x, y), 1 - expected, atol=2e-5, rtol=0)


def test_ms_ssim_of_a_negative_is_one_with_a_finite_gradient(built, patches):
    x = (patches(1, 64, 64)[0] / 255).requires_grad_()
    loss = built("ms-ssim")(x, 1 - x.detach())
    assert loss.item() == 1
    assert torch.autograd.grad(loss, x)[0].isfinite().all()


def test_fsim_serves_as_a_loss_after_inference_mode(built, patches):
    x, y, _ = (side / 255 for side in patches(1, 21, 22))
    with torch.inference_mode():
        expected = built("fsim")(x, y).item()
    loss = built("fsim")(x.requires_grad_(), y)
    loss.backward()
    assert loss.item() == pytest.approx(expected)


def test_a_metric_without_a_map_says_which_have_one(built, patches):
    with pytest.raises(BappsError, match="gmsd has no spatial map; use l2, ssim"):
        built("gmsd").map(*patches(1, 16, 16)[:2])


def test_quoted_figures_are_those_of_papers(built, patches):
    x, y, _ = patches(1, 37, 53)
    decibels = skimage.peak_signal_noise_ratio(x.numpy(), y.numpy())
    for name, expected in (("psnr", decibels), ("ssim", scikit_image_ssim(x[0], y[0]))):
        assert built(name).quoted(built(name)(x, y).item()) == pytest.approx(expected, rel=1e-5)


def test_a_quoted_figure_rises_for_closer_images_if_the_metric_says_so(metric, patches):
    x, y, _ = patches(1, 32, 32)
    equal, apart = metric.quoted(metric.compare(x, x, y))
    assert bool(equal > apart) == metric.quoted_rises
