"""Operators are true to their names: expected values come from definitions or other libraries."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats
from skimage.color import rgb2ypbpr, ypbpr2rgb

from distortions import get

GREY = np.full((300, 256, 3), 128, np.uint8)
RAMP = np.indices((256, 256, 3))[1].astype(np.uint8)
ADDITIVE = [
    "gaussian_noise",
    "pink_noise",
    "blue_noise",
    "colored_noise",
    "high_frequency_noise",
    "correlated_noise",
]


def change(name, image=GREY, **parameters):
    return get(name, **parameters)(image, seed=1).astype(float) - image


def in_chroma(image, function):
    luma, cb, cr = rgb2ypbpr(image / 255).transpose(2, 0, 1)
    chroma = function(cb + 1j * cr)
    return ypbpr2rgb(np.dstack([luma, chroma.real, chroma.imag])) * 255


def blurred(image, sigma):
    return ndimage.gaussian_filter(image, (sigma, sigma, 0), mode="mirror")


def block_means(image, side):
    blocks = image.reshape(len(image) // side, side, -1, side, *image.shape[2:])
    return blocks.mean(axis=(1, 3)).repeat(side, 0).repeat(side, 1)


def moved(image, x):
    return ndimage.shift(image, (0, x, 0)[: image.ndim], order=1, mode="nearest")


FORMULAS = [
    ("lightness_shift", {"levels": -40}, lambda x: x - 40),
    ("contrast", {"factor": 0.3}, lambda x: (x - 128) * 0.3 + 128),
    ("contrast", {"factor": 1.7}, lambda x: (x - 128) * 1.7 + 128),
    ("gamma", {"gamma": 2.2}, lambda x: 255 * (x / 255) ** 2.2),
    ("brighten", {"gain": 3}, lambda x: 255 * 3 * x / (255 + 2 * x)),
    ("darken", {"loss": 3}, lambda x: 255 * x / (3 * 255 - 2 * x)),
    ("color_shift", {"levels": 20, "angle": 90}, lambda x: in_chroma(x, lambda c: c + 20j / 255)),
    ("saturation", {"factor": 1.8}, lambda x: in_chroma(x, lambda c: c * 1.8)),
    ("hue", {"degrees": 90}, lambda x: in_chroma(x, lambda c: c * 1j)),
    ("white_balance", {"warmth": 1.25}, lambda x: x * [1.25, 1, 0.8]),
    ("posterize", {"bits": 3}, lambda x: x // 32 * 32),
    ("gaussian_blur", {"sigma": 1.3}, lambda x: blurred(x, 1.3)),
    (
        "anisotropic_blur",
        {"sigma": 2, "ratio": 0.5, "angle": 0},
        lambda x: ndimage.gaussian_filter(x, (1, 2, 0), mode="mirror"),
    ),
    (
        "motion_blur",
        {"length": 7, "angle": 90},
        lambda x: ndimage.uniform_filter1d(x, 7, 0, mode="mirror"),
    ),
    ("sharpen", {"amount": 0.5, "sigma": 1}, lambda x: 1.5 * x - 0.5 * blurred(x, 1)),
    ("shift", {"distance": 3, "angle": 0}, lambda x: moved(x, 3)),
    (
        "ghosting",
        {"distance": 3, "angle": 0, "opacity": 0.25},
        lambda x: 0.75 * x + moved(x, 3) / 4,
    ),
    (
        "chromatic_aberration",
        {"distance": 1.5, "angle": 0},
        lambda x: np.dstack([moved(x[..., c], 1.5 * (1 - c)) for c in range(3)]),
    ),
    ("pixelate", {"factor": 4}, lambda x: block_means(x, 4)),
    (
        "chroma_subsampling",
        {"factor": 4},
        lambda x: in_chroma(x, lambda c: c[2::4, 2::4].repeat(4, 0).repeat(4, 1)),
    ),
    (
        "color_diffusion",
        {"sigma": 3, "gain": 1},
        lambda x: in_chroma(x, lambda c: ndimage.gaussian_filter(c, 3, mode="mirror")),
    ),
]


@pytest.mark.parametrize(("name", "parameters", "formula"), FORMULAS)
def test_an_operator_follows_its_formula(name, parameters, formula, photo):
    wrong = np.abs(get(name, **parameters)(photo) - formula(photo.astype(float)).clip(0, 255))
    assert wrong.mean() < 0.45
    assert wrong.max() < 2.5


def test_a_curve_is_the_same_on_a_large_image(photo):
    recipe = get("gamma").sample(0)
    assert np.array_equal(recipe(np.tile(photo, (3, 3, 1))), np.tile(recipe(photo), (3, 3, 1)))


@pytest.mark.parametrize(("name", "quality"), [("jpeg", 5), ("jpeg", 75), ("webp", 30)])
def test_a_codec_gives_pillows_rgb_result(name, quality, photo):
    red = np.full((37, 53, 3), (255, 0, 0), np.uint8)
    for image in red, photo:
        file = io.BytesIO()
        Image.fromarray(image).save(file, name, quality=quality, method=2)
        assert np.array_equal(get(name, quality=quality)(image), Image.open(file))


def test_jpeg2000_reaches_about_its_psnr(photo):
    mean_square = np.mean(change("jpeg2000", photo, psnr=32) ** 2)
    assert 10 * np.log10(255**2 / mean_square) == pytest.approx(32, abs=2)


@pytest.mark.parametrize("name", ADDITIVE)
def test_noise_is_normal_with_zero_mean_and_the_stated_sigma(name):
    noise = change(name, sigma=12)
    assert abs(noise.mean()) < 0.3
    assert noise.std() == pytest.approx(12, rel=0.05)
    assert abs(stats.kurtosis(noise.ravel())) < 0.15


@pytest.mark.parametrize(
    "name",
    [
        *ADDITIVE,
        "uniform_noise",
        "checkerboard",
        "shot_noise",
        "multiplicative_noise",
        "chroma_noise",
    ],
)
def test_noise_does_not_wrap_around(name):
    for level in 0, 255:
        assert np.abs(change(name, np.full_like(GREY, level), severity=0.25)).max() < 100


def spectrum(noise):
    frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, noise.shape[1::-1])))
    window = np.outer(*map(np.hanning, noise.shape[:2]))
    return frequency, np.abs(np.fft.fft2(noise[..., 0] * window)) ** 2


@pytest.mark.parametrize(
    ("name", "options", "slope"),
    [
        ("gaussian_noise", {}, 0),
        ("pink_noise", {}, -1),
        ("blue_noise", {}, 1),
        ("colored_noise", {"exponent": 2}, -2),
        ("colored_noise", {"exponent": -2}, 2),
    ],
)
def test_noise_has_the_spectrum_of_its_colour(name, options, slope):
    frequency, power = spectrum(change(name, sigma=20, **options))
    kept = frequency > 0.03
    assert np.polyfit(np.log(frequency[kept]), np.log(power[kept]), 1)[0] == pytest.approx(
        slope, abs=0.1
    )


def test_high_frequency_noise_has_no_low_frequencies():
    frequency, power = spectrum(change("high_frequency_noise", sigma=20))
    assert power[frequency < 0.3].sum() < 0.001 * power.sum()


def test_white_noise_is_unrelated_between_channels_and_bands_unless_grey():
    noise = change("gaussian_noise", sigma=20)
    related = np.corrcoef(
        [noise[:44, :, 0].ravel(), noise[:44, :, 1].ravel(), noise[256:, :, 0].ravel()]
    )
    assert np.abs(related - np.eye(3)).max() < 0.04
    assert not np.ptp(change("gaussian_noise", sigma=20, gray=True), axis=2).any()


def test_correlated_noise_is_shared_within_its_grain():
    noise = change("correlated_noise", sigma=20, grain=4)
    shared = [np.mean(noise[lag:] * noise[:-lag]) / 400 for lag in (1, 2, 4)]
    assert shared == pytest.approx([0.75, 0.5, 0], abs=0.04)


def test_uniform_noise_is_even():
    noise = change("uniform_noise", amplitude=30)
    assert (noise.min(), noise.max()) == (-30, 30)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 30 / 3**0.5), abs=0.1)


@pytest.mark.parametrize(("level", "photons"), [(10, 15), (100, 15), (128, 240)])
def test_shot_noise_is_poisson(level, photons):
    counts = np.rint(
        get("shot_noise", photons=photons)(np.full_like(GREY, level), seed=0) / 255 * photons
    )
    found = [(counts <= count).mean() for count in range(photons)]
    assert found == pytest.approx(
        stats.poisson(level / 255 * photons).cdf(range(photons)), abs=0.006
    )


def test_impulse_noise_hits_its_share_half_black_and_half_white():
    noise = change("impulse_noise", share=0.3)
    assert [(noise == step).mean() for step in (-128, 0, 127)] == pytest.approx(
        [0.15, 0.7, 0.15], abs=0.005
    )


def test_multiplicative_noise_grows_with_the_value():
    deviations = [change("multiplicative_noise", GREY // n, sigma=0.1).std() for n in (1, 4)]
    assert deviations == pytest.approx([12.8, 3.2], rel=0.03)


def test_chroma_noise_keeps_luma():
    noise = change("chroma_noise", sigma=15)
    assert np.abs(noise @ [0.299, 0.587, 0.114]).max() < 0.6
    assert noise.std() > 10


def test_checkerboard_alternates():
    y, x = np.indices(GREY.shape)[:2] // 3
    assert np.array_equal(change("checkerboard", amplitude=9, cell=3), (x + y) % 2 * 18 - 9)


EDGE = np.concatenate([GREY[:32, :32] - 68, GREY[:32, :32] + 62], axis=1)


def test_masked_noise_stays_at_edges():
    touched = np.flatnonzero(change("masked_noise", EDGE, gain=1).any(axis=(0, 2)))
    assert 28 <= touched.min() < 31 < touched.max() <= 35


def test_ringing_overshoots_an_edge_and_the_bilateral_filter_keeps_it():
    rung = get("ringing", cutoff=0.3, radius=10)(EDGE)
    response = np.sinc(0.3 * np.arange(-10, 11)).cumsum()
    assert rung.max() == pytest.approx(60 + 130 * response.max() / response[-1], abs=1)
    assert rung.max() > 195
    assert not change("bilateral_blur", EDGE, sigma=2, color_sigma=20).any()


def test_denoising_removes_most_of_its_noise():
    assert 1 < change("denoise", sigma=20).std() < 7


def test_demosaicing_keeps_each_cells_own_sample(photo):
    changed = change("demosaic", photo, pitch=1) != 0
    rggb = np.array([[0, 1], [1, 2]])
    assert not np.take_along_axis(changed, np.tile(rggb, (64, 80))[..., None], 2).any()
    assert changed.mean() > 0.3


@pytest.mark.parametrize("name", ["color_quantization", "color_dither"])
def test_a_palette_has_its_number_of_colours(name, photo):
    assert len(np.unique(get(name, colors=6)(photo).reshape(-1, 3), axis=0)) == 6


def test_dither_keeps_local_means_and_plain_quantization_does_not():
    dithered, plain = (
        np.abs(blurred(change(name, RAMP, colors=4), 3)[:, 48:-48]).mean()
        for name in ("color_dither", "color_quantization")
    )
    assert dithered < 2 < 10 < plain


def test_quantization_beats_even_steps(photo):
    dim = photo // 3
    assert len(np.unique(get("quantization", levels=4)(dim))) == 4
    assert change("quantization", dim, levels=4).std() < (dim % 64).std() / 2


@pytest.mark.parametrize(
    ("name", "options", "deviation"),
    [
        ("linear_warp", {"spacing": 8}, 2),
        ("cubic_warp", {"spacing": 8}, 2.45),
        ("elastic_warp", {"spacing": 4}, 3),
        ("jitter", {}, 3**0.5),
    ],
)
def test_a_warp_moves_pixels_by_about_its_distance(name, options, deviation):
    moves = change(name, RAMP, distance=3, **options)[:, 16:-16]
    assert moves.std() == pytest.approx(deviation, rel=0.1)
    assert abs(moves.mean()) < 0.4


def test_zoom_blur_is_the_mean_of_enlargements():
    shrinkage = np.mean(1.5 ** -(np.arange(16) / 15))
    assert np.abs(get("zoom_blur", zoom=1.5)(RAMP) - (128 + (RAMP - 128.0) * shrinkage)).max() < 2


def test_fog_is_an_uneven_white_veil():
    veil = change("fog", np.zeros_like(GREY), density=0.4) / 255
    assert veil.mean() == pytest.approx(0.4, abs=0.05)
    assert veil.std() > 0.05
    assert not change("fog", np.full_like(GREY, 255), density=0.4).any()


@pytest.mark.parametrize("name", ["color_blocks", "displaced_patches"])
def test_squares_cover_their_density(name):
    image = get("uniform_noise", amplitude=127)(GREY, seed=0)
    covered = change(name, image, density=2, size=8).any(axis=2).mean()
    assert covered == pytest.approx(2 * 64 / 4096, rel=0.1)
