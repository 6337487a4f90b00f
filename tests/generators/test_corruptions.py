import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from generators import Corruption
from generators.canvas import mirrored

EVERY_KIND = [
    Corruption("none"),
    Corruption("white_noise", 25, 1),
    Corruption("pink_noise", 25, 1),
    Corruption("grey"),
    Corruption("hints", 21, 1),
    Corruption("downsample", 3),
    Corruption("defocus", 2.2, 1),
    Corruption("shake", 3, 1),
    Corruption("jpeg", 20),
]
BOX = (0, 288), (0, 288)


@pytest.mark.parametrize("corruption", EVERY_KIND, ids=lambda each: each.kind)
def test_any_box_is_a_part_of_one_degraded_canvas(corruption, photo):
    canvas = mirrored(photo)
    everything = corruption.full_size(canvas, (-200, 200), (-200, 200))
    part = corruption.full_size(canvas, (-37, 5), (101, 170))
    np.testing.assert_array_equal(part, everything[163:205, 301:370])


def test_a_canvas_continues_by_reflection(photo):
    small = photo[:3, :5]
    expected = np.pad(small, ((9, 9), (9, 9), (0, 0)), "symmetric")
    np.testing.assert_array_equal(mirrored(small, (0, 0))((-9, 12), (-9, 14)), expected)


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_downsampling_is_pillows_bicubic(factor, photo):
    found = Corruption("downsample", factor).degraded(mirrored(photo, (0, 0)), *BOX)
    expected = Image.fromarray(photo).resize((288 // factor,) * 2, Image.Resampling.BICUBIC)
    # Pillow does columns first, and each rounds and clips between its two passes.
    error = np.abs(found - np.asarray(expected, int))[2:-2, 2:-2]
    assert error.mean() < 0.25 and np.quantile(error, 0.999) <= 1


def test_jpeg_is_pillows(photo):
    Image.fromarray(photo).save(file := io.BytesIO(), "JPEG", quality=20)
    found = Corruption("jpeg", 20).degraded(mirrored(photo, (0, 0)), *BOX)
    np.testing.assert_array_equal(found[1:-1, 1:-1], np.asarray(Image.open(file))[1:-1, 1:-1])


@pytest.mark.parametrize("kind", ["white_noise", "pink_noise"])
def test_noise_has_the_stated_deviation_and_colour(kind):
    grey = mirrored(np.full((8, 8, 3), 128, np.uint8))
    noise, other = (Corruption(kind, 25, seed).degraded(grey, *BOX) - 128.0 for seed in (1, 2))
    assert abs(noise.mean()) < 1 and noise.std() == pytest.approx(25, rel=0.03)
    neighbours = np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1]
    assert neighbours > 0.2 if kind == "pink_noise" else abs(neighbours) < 0.02
    assert abs(np.corrcoef(noise.ravel(), other.ravel())[0, 1]) < 0.1


@pytest.mark.parametrize("kind", ["defocus", "shake"])
def test_a_blur_is_its_kernel_plus_slight_noise_and_moves_nothing(kind, photo):
    for seed, radius in enumerate((0.5, 1.2, 3, 12)):
        corruption = Corruption(kind, radius, seed)
        kernel = corruption.kernel / corruption.kernel.sum()
        assert kernel.shape == (2 * corruption.radius + 1,) * 2
        assert ndimage.center_of_mass(kernel) == pytest.approx((corruption.radius,) * 2, abs=0.05)
        expected = ndimage.correlate(photo[:96, :96].astype(float), kernel[..., None])[:64, :64]
        found = corruption.degraded(mirrored(photo, (0, 0)), (0, 64), (0, 64))
        assert (found - expected).std() == pytest.approx(1.08, abs=0.1)


def test_an_altered_kernel_is_the_true_one_turned_and_stretched():
    corruption = Corruption("shake", 6, 3)
    np.testing.assert_array_equal(corruption.altered_kernel(1, 90), np.rot90(corruption.kernel, -1))
    np.testing.assert_array_equal(
        corruption.altered_kernel(2, 0), Corruption("shake", 12, 3).kernel
    )


def test_hints_are_one_dot_to_a_square_and_keep_the_luma():
    orange = mirrored(np.full((8, 8, 3), (200, 120, 60), np.uint8))
    hinted = Corruption("hints", 32, 5).degraded(orange, *BOX)
    is_hint = np.ptp(hinted, axis=2) > 0
    assert (is_hint.reshape(9, 32, 9, 32).sum(axis=(1, 3)) == 4 * 4).all()
    assert np.abs(hinted @ [0.299, 0.587, 0.114] - 137.08).max() < 0.6
    # Each hint errs, but without bias.
    assert np.median(hinted[is_hint], axis=0) == pytest.approx((200, 120, 60), abs=4)
    assert hinted[is_hint].std(axis=0).max() > 8


@pytest.mark.parametrize("arguments", [("fog",), ("downsample", 2.5), ("jpeg", 0), ("shake", 99)])
def test_a_bad_corruption_names_the_valid_ones(arguments):
    with pytest.raises(ValueError, match=r"one of none|from \S+ to"):
        Corruption(*arguments)
