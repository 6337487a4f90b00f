"""Each stage against its definition in floats, and the draws against the authors' options."""

from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, special, stats
from torch.nn import functional

from distortions import Recipe, SpecError, apply_many, from_spec, get
from distortions.exact import convolve, convolve_symmetric


def filtered(image, kernel):
    means = ndimage.correlate(image.astype(float), kernel[..., None] / kernel.sum(), mode="mirror")
    return means.clip(0, 255)


@pytest.mark.parametrize(
    ("profile", "beta", "weight"),
    [
        ("gaussian", 1, lambda q: np.exp(-q / 2)),
        ("gaussian", 0.5, lambda q: np.exp(-np.sqrt(q) / 2)),
        ("gaussian", 4, lambda q: np.exp(-(q**4) / 2)),
        ("plateau", 2, lambda q: 1 / (1 + q**2)),
    ],
)
def test_a_shaped_blur_follows_its_covariance(profile, beta, weight, photo):
    cos, sin = np.cos(np.radians(30)), np.sin(np.radians(30))
    turn = np.array([[cos, -sin], [sin, cos]])
    inverse = np.linalg.inv(turn @ np.diag([2.5**2, 0.8**2]) @ turn.T)
    points = np.dstack(np.meshgrid(*[np.arange(-7, 8)] * 2))
    kernel = weight(np.einsum("yxi,ij,yxj->yx", points, inverse, points))
    shape = {"sigma": 2.5, "cross_sigma": 0.8, "angle": 30, "radius": 7}
    found = get("shaped_blur", profile=profile, beta=beta, **shape)(photo)
    assert np.abs(found - filtered(photo, kernel)).max() < 0.8


@pytest.mark.parametrize("cutoff", [0.2, 0.5, 1])
def test_the_sinc_filter_is_the_circular_low_pass(cutoff, photo):
    omega, distance = cutoff * np.pi, np.hypot(*np.mgrid[-10:11, -10:11])
    kernel = omega * special.j1(omega * distance) / (2 * np.pi * np.maximum(distance, 1e-9))
    kernel[10, 10] = omega**2 / (4 * np.pi)
    found = get("sinc_filter", cutoff=cutoff, radius=10)(photo)
    errors = np.abs(found - filtered(photo, kernel))
    # Rounding the result gives a mean of 0.25. The rest comes from rounding 441 weights.
    assert errors.mean() < 0.28
    assert errors.max() < 1.5


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (37, 53)])
def test_the_symmetric_loop_is_exact(size):
    random = np.random.default_rng(0)
    kernel = random.integers(-60, 75, (21, 21))
    kernel += kernel[::-1, ::-1]
    kernel[10, 10] += 8192 - kernel.sum()
    image = random.integers(0, 256, (*size, 3), np.uint8)
    assert np.array_equal(convolve_symmetric(image, kernel / 8192), convolve(image, kernel))


@pytest.mark.parametrize(
    ("kernel", "mode", "scale"),
    [
        *(("linear", "bilinear", scale) for scale in (0.3, 1.4)),
        *(("aliased_cubic", "bicubic", scale) for scale in (0.3, 1.4)),
        ("area", "area", 0.25),
    ],
)
def test_resizing_is_torchs(kernel, mode, scale, photo):
    found = get("resize", scale=scale, kernel=kernel)(photo)
    size = [int(side * scale) for side in photo.shape[:2]]
    expected = functional.interpolate(
        torch.tensor(photo).permute(2, 0, 1)[None].float(), size, mode=mode
    )
    errors = np.abs(found - expected[0].permute(1, 2, 0).clamp(0, 255).numpy())[3:-3, 3:-3]
    assert errors.mean() < 0.35


def test_cubic_is_pillows_but_stored_recipes_keep_their_aliasing(photo):
    muted, new = photo[:128, :160] // 2 + 64, get("resize", scale=0.25, kernel="cubic")
    expected = np.asarray(Image.fromarray(muted).resize((40, 32), Image.Resampling.BICUBIC))
    assert np.abs(new(muted) - expected.astype(int)).max() <= 1
    stored = {"version": 1, "steps": [{"op": "resize", "scale": 0.25, "kernel": "cubic"}]}
    aliased = get("resize", scale=0.25, kernel="aliased_cubic")
    assert np.array_equal(Recipe.from_json(stored)(photo), aliased(photo))


@pytest.mark.parametrize(("level", "gain"), [(12, 0.8), (128, 3), (245, 0.2)])
def test_poisson_noise_has_the_deviation_of_its_photons(level, gain):
    flat = np.full((200, 200, 3), level, np.uint8)
    deviation = gain * stats.poisson(level * 256 / 255).std() * 255 / 256
    for gray in (False, True):
        noise = get("poisson_noise", gain=gain, gray=gray)(flat, seed=0) - float(level)
        assert noise.std() == pytest.approx(np.hypot(deviation, 12**-0.5), rel=0.02)
        assert abs(noise.mean()) < 0.02 * deviation + 0.02
        assert (noise[..., 0] == noise[..., 2]).all() == gray


def test_edge_sharpen_is_the_unsharp_mask_of_the_training_targets(photo):
    def blur(values):
        return ndimage.gaussian_filter(values.astype(float), (8, 8, 0), mode="mirror", radius=25)

    detail = photo - blur(photo)
    share = blur(np.abs(detail) > 10)
    expected = share * (photo + 0.5 * detail).clip(0, 255) + (1 - share) * photo
    assert np.abs(get("edge_sharpen")(photo) - expected).mean() < 0.5
    assert np.abs(photo - expected).mean() > 3


def test_the_draws_follow_the_published_options():
    preset = get("realesrgan", low_resolution=True)
    recipes = [preset.sample(seed).steps for seed in range(3000)]

    def shares(values):
        return {value: count / len(recipes) for value, count in Counter(values).items()}

    def blur_kind(step):
        blur = step.parameters
        if step.op == "sinc_filter":
            return "sinc"
        family = "plain" if (blur["profile"], blur["beta"]) == ("gaussian", 1) else blur["profile"]
        return family, blur["sigma"] == blur["cross_sigma"]

    round_and_not = {"plain": (0.45, 0.25), "gaussian": (0.12, 0.03), "plateau": (0.12, 0.03)}
    blurs = {"sinc": 0.1}
    for family, (round_, oval) in round_and_not.items():
        blurs |= {(family, True): 0.9 * round_, (family, False): 0.9 * oval}
    assert shares(blur_kind(steps[0]) for steps in recipes) == pytest.approx(blurs, abs=0.025)
    second_blurs = shares(steps[4].op != "resize" for steps in recipes)
    assert second_blurs[True] == pytest.approx(0.8, abs=0.025)

    scales = np.array([[s.parameters["scale"] for s in r if s.op == "resize"] for r in recipes])
    for found, chances, ends in [
        (scales[:, 0], {1: 0.2, -1: 0.7, 0: 0.1}, (0.15, 1.5)),
        (scales[:, 1] * 4, {1: 0.3, -1: 0.4, 0: 0.3}, (0.3, 1.2)),
    ]:
        assert shares(np.sign(found - 1)) == pytest.approx(chances, abs=0.025)
        assert (found.min(), found.max()) == pytest.approx(ends, abs=0.01)
    assert set(scales[:, 2]) == {0.25}

    noises = shares((steps[2].op, steps[2].parameters["gray"]) for steps in recipes)
    expected = {
        (f"{kind}_noise", gray): 0.2 if gray else 0.3
        for kind in ("gaussian", "poisson")
        for gray in (False, True)
    }
    assert noises == pytest.approx(expected, abs=0.025)
    qualities = {s.parameters["quality"] for steps in recipes for s in steps if s.op == "jpeg"}
    assert qualities == set(range(30, 96))
    endings = shares(tuple(step.op for step in steps[-2:]) for steps in recipes)
    assert endings == pytest.approx(
        {
            ("sinc_filter", "jpeg"): 0.4,
            ("resize", "jpeg"): 0.1,
            ("resize", "sinc_filter"): 0.4,
            ("jpeg", "resize"): 0.1,
        },
        abs=0.025,
    )


@pytest.mark.parametrize("size", [(1, 1), (37, 53), (96, 120)])
def test_it_keeps_the_size_or_gives_the_low_resolution_image(size, photo):
    image = photo[: size[0], : size[1]]
    for seed in range(6):
        recipe = get("realesrgan").sample(seed)
        assert Recipe.from_json(recipe.to_json()) == recipe
        assert (recipe(image).shape, recipe.tolerance) == (image.shape, 0)
        for scale in (1, 3, 4):
            small = get("realesrgan", scale=scale, low_resolution=True)(image, seed=seed)
            assert small.shape == (*(max(side // scale, 1) for side in size), 3)


def test_a_lower_severity_is_milder(photo):
    def error(severity):
        preset = from_spec(get("realesrgan", severity).spec())
        return np.mean([np.abs(preset(photo, seed=s) - photo.astype(int)) for s in range(6)])

    errors = [error(severity) for severity in (0, 0.4, 0.7, 1)]
    assert errors[0] < 2.5
    assert (np.diff(errors) > 0).all()


def test_the_margin_counts_shrunken_pixels_at_their_full_width():
    chain = get("resize", scale=0.25) >> get("sinc_filter", radius=5) >> get("resize", scale=1)
    assert chain.sample(0).margin == 4 * (2 + 5 + 2)


def test_a_low_resolution_image_cannot_be_a_patch(photo):
    with pytest.raises(SpecError, match="leave out `low_resolution`"):
        apply_many([get("realesrgan", low_resolution=True).sample(0)], [photo], crop=8)
