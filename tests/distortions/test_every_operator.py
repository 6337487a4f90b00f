import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from distortions import Choice, Recipe, Uniform, get
from distortions.registry import OPERATORS, shipped_names

NAMES = shipped_names()
every_operator = pytest.mark.parametrize("name", NAMES)
sides = st.integers(1, 70)


@every_operator
@settings(max_examples=8)
@given(
    size=st.tuples(sides, sides),
    severity=st.floats(0, 1),
    seed=st.integers(0, 99),
    flat=st.none() | st.integers(0, 255),
)
@example(size=(1, 1), severity=1, seed=0, flat=255)
@example(size=(4, 1), severity=0, seed=0, flat=0)
@example(size=(37, 53), severity=0.5, seed=0, flat=None)
def test_the_contract(name, photo, size, severity, seed, flat):
    pixels = photo.copy() if flat is None else np.full_like(photo, flat)
    strided = pixels[::-1, ::2][: size[0], : size[1]]
    image = strided.copy()
    recipe = get(name, severity).sample(seed)
    result = recipe(image)
    assert (result.shape, result.dtype) == ((*size, 3), np.uint8)
    assert result.flags.writeable
    assert not np.shares_memory(result, image)
    assert np.array_equal(image, strided)
    strided.flags.writeable = False
    for copy in Recipe.from_json(recipe.to_json()), pickle.loads(pickle.dumps(recipe)):
        assert {copy} == {recipe}
        assert np.array_equal(copy(strided), result)


def extremes(name):
    """Every operator with each corner of its parameters' limits."""
    corners = {
        key: kind.limits if isinstance(kind, Uniform) else kind.options
        for key, kind in OPERATORS[name].parameters.items()
        if isinstance(kind, Uniform | Choice) and key != "angle"
    }
    for values in itertools.product(*corners.values()):
        yield get(name, **dict(zip(corners, values, strict=True)))


@every_operator
def test_whatever_is_accepted_can_be_applied(name, photo):
    for distortion in extremes(name):
        recipe = distortion.sample(0)
        assert recipe(photo[:13, :18]).shape == (13, 18, 3)
        assert recipe.margin >= 0


@every_operator
def test_severity_0_is_no_no_op(name, photo):
    patch = photo[32:96, 48:112]
    assert all((get(name, 0)(patch, seed=seed) != patch).any() for seed in range(5))


def test_no_two_operators_do_the_same(photo):
    assert len(NAMES) >= 50
    results = {name: get(name, 0.6)(photo[32:96, 48:112], seed=0).astype(int) for name in NAMES}
    for first, second in itertools.combinations(NAMES, 2):
        assert np.abs(results[first] - results[second]).mean() > 0.5, (first, second)


@pytest.mark.parametrize(
    "name",
    [
        "anisotropic_blur",
        "bilateral_blur",
        "chromatic_aberration",
        "color_diffusion",
        "gaussian_blur",
        "ghosting",
        "glass_blur",
        "jitter",
        "lens_blur",
        "masked_noise",
        "motion_blur",
        "ringing",
        "sharpen",
        "shift",
        "denoise",
    ],
)
def test_nothing_beyond_the_margin_reaches_a_patch(name, photo):
    for seed in range(6):
        recipe = get(name).sample(seed)
        kept = (slice(50 - recipe.margin, 70 + recipe.margin),) * 2
        altered = 255 - photo
        altered[kept] = photo[kept]
        assert np.array_equal(recipe(altered)[50:70, 50:70], recipe(photo)[50:70, 50:70])


@pytest.mark.parametrize("name", ["bilateral_blur", "cubic_warp", "pink_noise", "rescale"])
def test_a_12_megapixel_image_needs_a_few_copies_of_memory(name, photo):
    image = np.tile(photo, (24, 25, 1))[:3000]
    tracemalloc.start()
    result = get(name, 0.3)(image, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result[-64:, -64:] != image[-64:, -64:]).any()
    assert peak < 8 * image.nbytes
