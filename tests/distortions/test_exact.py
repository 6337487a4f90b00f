"""The primitives against SciPy and Pillow, on an image large enough to be taken in bands."""

import platform

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, signal

from distortions import SpecError, exact, get
from distortions.exact import resizing


@pytest.fixture(scope="module")
def image(photo):
    return np.tile(photo, (3, 2, 1))[:301, :299].copy()


def by_channel(function, image):
    return np.dstack([function(image[..., channel].astype(float)) for channel in range(3)])


def error(result, expected):
    return np.abs(result.astype(float) - expected)


@pytest.mark.parametrize(
    "kernel",
    [
        exact.disc_kernel(1.5),
        exact.disc_kernel(7),
        exact.disc_kernel(15),
        exact.motion_kernel(24, 33),
        exact.elliptical_kernel(3, 1.5, 70),
    ],
)
def test_convolve_equals_integer_arithmetic(image, kernel):
    padded = np.pad(image, [(side // 2,) * 2 for side in kernel.shape] + [(0, 0)], "reflect")
    sums = np.rint(signal.fftconvolve(padded.astype(float), kernel[..., None], "valid")).astype(int)
    assert np.array_equal(
        exact.convolve(image, kernel), (2 * sums + kernel.sum()) // (2 * kernel.sum())
    )


@pytest.mark.parametrize("sigma", [0.5, 1.5, 4, 12])
def test_gaussian_blur_is_scipys(image, sigma):
    expected = by_channel(lambda x: ndimage.gaussian_filter(x, sigma, mode="mirror"), image)
    assert error(exact.gaussian_blur(image, sigma), expected).max() < 2


def moments(kernel):
    """The deviations along the major and the minor axis, and the major one's angle."""
    y, x = np.indices(kernel.shape).reshape(2, -1)
    values, vectors = np.linalg.eigh(np.cov([x, y], aweights=kernel.ravel(), bias=True))
    return *np.sqrt(values[::-1]), np.degrees(np.arctan2(vectors[1, 1], vectors[0, 1])) % 180


def test_kernels_have_the_moments_of_their_shapes():
    assert moments(exact.disc_kernel(6))[:2] == pytest.approx((3, 3), rel=0.03)
    assert moments(exact.elliptical_kernel(3, 1.5, 70)) == pytest.approx((3, 1.5, 70), rel=0.05)
    along, across, angle = moments(exact.motion_kernel(20, 150))
    assert (along, angle) == pytest.approx((20 / 12**0.5, 150), rel=0.03)
    assert across < 0.4


@pytest.mark.parametrize("kernel", ["cubic", "lanczos"])
@pytest.mark.parametrize("size", [(120, 77), (301, 130), (450, 700), (1, 1)])
def test_resize_is_pillows(image, kernel, size):
    method = {"cubic": Image.Resampling.BICUBIC, "lanczos": Image.Resampling.LANCZOS}[kernel]
    muted = image // 2 + 64  # the two clip their overshoot after different passes
    expected = np.asarray(Image.fromarray(muted).resize(size[::-1], method))
    assert error(exact.resize(muted, size, kernel), expected).max() <= 1


def sampled(image, x, y):
    return by_channel(lambda c: ndimage.map_coordinates(c, [y, x], order=1, mode="nearest"), image)


@pytest.mark.parametrize("matrix", [(250, 0, 0, 250), (300, -41, 17, 233)])
def test_an_affine_warp_is_correctly_rounded(image, matrix):
    xx, xy, yx, yy = np.divide(matrix, 256).tolist()
    y, x = np.mgrid[-150:151, -149:150]
    expected = sampled(image, xx * x + xy * y + 149, yx * x + yy * y + 150)
    assert np.array_equal(exact.warp_affine(image, xx, xy, yx, yy), np.rint(expected))


@pytest.mark.parametrize("offset", [(3, -2), (-1.25, 0.375), (0.5, 0), (400, 0)])
def test_a_translation_is_correctly_rounded(image, offset):
    y, x = np.indices(image.shape[:2])
    expected = sampled(image, x - offset[0], y - offset[1])
    assert np.array_equal(exact.translate(image, *offset), np.rint(expected))


def test_perspective_and_displacement_sample_where_they_say(image):
    y, x = np.mgrid[-150:151, -149:150]
    depth = 1.3 + (0.2 * x - 0.1 * y) / 150.5
    expected = sampled(image, x / depth + 149, y / depth + 150)
    assert error(exact.warp_perspective(image, 0.2, -0.1), expected).max() < 1.5
    field = exact.smooth_field(0, image.shape, 9, "cubic")
    expected = sampled(image, x + 149 + field[0] / 100, y + 150 + field[1] / 100)
    assert error(exact.displace(image, field, 0.01), expected).max() < 1.5


def test_a_linear_field_bends_at_grid_points_only():
    field = exact.smooth_field(0, (200, 230), 10, "linear")
    for axis in (1, 2):
        bends = np.abs(np.diff(field, 2, axis)).max(axis=(0, 3 - axis))
        assert np.array_equal(np.flatnonzero(bends > 3) + 1, np.arange(10, len(bends) + 1, 10))


def test_bilateral_follows_its_definition(image):
    def one_pass(pixels):
        padded = np.pad(pixels, [(0, 0), (3, 3), (0, 0)], constant_values=1e4)  # weighs nothing
        near = np.stack([padded[:, tap : tap + pixels.shape[1]] for tap in range(7)])
        distance = np.abs(near - pixels) @ [0.299, 0.587, 0.114]
        weights = np.exp(
            -0.5 * ((np.arange(-3, 4)[:, None, None] / 1.5) ** 2 + (distance / 25) ** 2)
        )
        return np.average(near, 0, np.broadcast_to(weights[..., None], near.shape)).swapaxes(0, 1)

    wrong = error(exact.bilateral(image, 1.5, 25), one_pass(one_pass(image.astype(float))))
    assert wrong.mean() < 0.4
    assert wrong.max() < 6  # weights have 7 bits


def test_a_box_of_a_spectral_field_is_part_of_the_whole():
    whole = exact.spectral(5, (400, 300), exact.power_law, 1.0, origin=(-10, -20))
    box = exact.spectral(5, (40, 30), exact.power_law, 1.0, origin=(340, 200))
    assert np.array_equal(box, whole[350:390, 220:250])


@pytest.mark.parametrize("size", [(120, 77), (450, 700)])
def test_aliased_cubic_is_opencvs_cubic(image, size):
    muted = image // 2 + 64
    expected = cv2.resize(muted, size[::-1], interpolation=cv2.INTER_CUBIC)
    # At the edges OpenCV repeats the last pixel, where we leave out what lies beyond it.
    assert error(exact.resize(muted, size, "aliased_cubic"), expected)[4:-4, 4:-4].max() <= 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="OpenCV gives other bytes on other CPUs")
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (resizing.nearest, cv2.INTER_NEAREST_EXACT),
        (resizing.linear, cv2.INTER_LINEAR),
        (resizing.area, cv2.INTER_AREA),
    ],
)
def test_our_own_resizing_gives_the_bytes_of_opencv_on_x86(ours, theirs):
    rng = np.random.default_rng(0)
    for case in range(400):
        size, other = rng.integers(1, [5, 30, 200][case % 3], (2, 2))
        if case % 4 == 0:
            other = size * rng.integers(1, 4, 2)
        if theirs == cv2.INTER_AREA:
            size, other = np.minimum(size, other), np.maximum(size, other)
        pixels = rng.integers(256, size=(*other, 3) if case % 5 else other, dtype=np.uint8)
        expected = cv2.resize(pixels, size[::-1].tolist(), interpolation=theirs)
        assert np.array_equal(ours(pixels, *size.tolist()), expected), (pixels.shape, size)


@pytest.mark.parametrize(
    "name",
    ["gaussian_noise", "shot_noise", "affine", "homography", "cubic_warp", "jitter", "zoom_blur"],
)
def test_the_code_for_opencv_4_gives_the_same_bytes(name, image, monkeypatch):
    cases = [(get(name, 1).sample(0), image), (get(name, 0.3).sample(1), image[:37, :53])]
    expected = [recipe(pixels) for recipe, pixels in cases]
    for module in ("pointwise", "warps"):
        monkeypatch.setattr(f"distortions.exact.{module}.HAS_OPENCV_5", False)
    for (recipe, pixels), right in zip(cases, expected, strict=True):
        assert np.array_equal(recipe(pixels), right)


def test_a_compiled_loop_gets_no_array_that_it_would_read_past(image):
    square = np.ones((3, 3), int)
    for function, pixels, kernel in [
        (exact.convolve, image.astype(np.float32), square),
        (exact.convolve_symmetric, image[..., 0], square),
        (exact.convolve_symmetric, image, np.ones((3, 9))),
    ]:
        with pytest.raises(SpecError):
            function(pixels, kernel)
