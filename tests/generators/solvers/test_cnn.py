"""The shipped zoo, and `cnn` as a distortion."""

import hashlib
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

import bapps
import distortions
from distortions import Recipe, SpecError, Stream
from generators import read_restorers, read_zoo
from generators.canvas import mirrored, whole
from generators.networks.settings import NORMALIZATIONS, RESTORERS, TASKS, UPSAMPLINGS
from generators.solvers.base import split_parameters
from generators.zoo_training import Probe
from tests.generators.test_presets import VERSION_1_SPECS


def recipe_of(generator, seed=0):
    return distortions.get("cnn", sha256=generator.sha256).sample(seed)


def around_centre(image, margin):
    border = len(image) // 2 - 32 - margin
    return image[border:-border, border:-border]


def test_the_zoo_is_small_and_spans_the_space():
    zoo = read_zoo()
    settings = [generator.settings for generator in zoo]
    assert len(zoo) == 96 and sum(each.path.stat().st_size for each in zoo) <= 12_000_000
    assert {each.corruption for each in settings} == TASKS.keys() - {"hints"}
    assert {each.architecture.upsampling for each in settings} == set(UPSAMPLINGS)
    assert {each.architecture.normalization for each in settings} == set(NORMALIZATIONS)
    assert sum(bool(each.learning.perceptual) for each in settings) >= 10
    assert sum(bool(each.learning.adversarial) for each in settings) >= 10


def test_the_restorers_are_small_and_have_the_settings_that_train_them_again():
    restorers = read_restorers()
    assert {each.settings for each in restorers} == set(RESTORERS)
    assert sum(each.path.stat().st_size for each in restorers) <= 5_000_000


def restored_and_given(name, photo):
    recipe = distortions.get("cnn", generator=name).sample(0)
    corruption, _ = split_parameters(recipe.steps[0].parameters)
    return recipe(photo), corruption.full_size(mirrored(photo), *whole(photo))


@pytest.mark.parametrize("factor", [2, 3, 4, 6, 8])
def test_one_upscaler_is_more_accurate_and_the_other_has_more_texture(factor, photo):
    accurate, bicubic = restored_and_given(f"superres{factor}-pixel", photo)
    invented, _ = restored_and_given(f"superres{factor}-invent", photo)
    decibels = [peak_signal_noise_ratio(photo, each) for each in (accurate, bicubic, invented)]
    assert decibels[0] > max(decibels[1:]) + 0.5

    def roughness(pixels):
        return np.abs(np.diff(pixels.astype(int), 2, axis=0)).mean()

    assert roughness(invented) > 1.3 * roughness(accurate)


def test_a_colouriser_keeps_the_luma(photo):
    coloured, grey = restored_and_given("grey-invent", photo)
    assert np.abs(coloured @ [0.299, 0.587, 0.114] - grey[..., 0]).max() < 0.51
    assert np.ptp(coloured, axis=2).mean() > 10


def test_no_generator_is_dead_or_a_near_duplicate(kodak):
    probe, seen = Probe([bapps.read_photo(path) for path in sorted(kodak.glob("*.png"))[:18]]), []
    for generator in read_zoo():
        outputs = probe.outputs(generator.settings, generator.network)
        assert probe.fault(generator.settings, outputs, seen) is None, generator.name
        seen.append(outputs)


@pytest.mark.parametrize(
    ("name", "least_gain"),
    [
        ("000-superres", 1),
        ("001-denoise", 6),
        ("002-deblur", 1.5),
        ("005-superres", 0),
        ("006-superres", 0),
        ("007-deblur", 0),
    ],
)
def test_the_fixed_generators_restore_unseen_photos(name, least_gain, kodak):
    gains = []
    for number in range(19, 25):
        clean = bapps.read_photo(kodak / f"kodim{number}.png")[128:384, 128:384]
        after, before = (peak_signal_noise_ratio(clean, x) for x in restored_and_given(name, clean))
        gains.append(after - before)
    assert np.mean(gains) > least_gain


def test_the_margin_gives_what_the_whole_image_gives(photo):
    for generator in (*read_zoo(), *read_restorers()):
        recipe = recipe_of(generator)
        margin = recipe.margin
        (ample,) = distortions.apply_many([recipe], [photo], 104)
        (tight,) = distortions.apply_many([recipe], [around_centre(photo, margin)], margin)
        np.testing.assert_array_equal(tight, ample[8:-8, 8:-8], generator.name)
        assert margin <= 80


def test_batches_and_tiles_change_nothing(photo, monkeypatch):
    recipes = [recipe_of(generator, seed) for generator in read_zoo()[::12] for seed in range(5)]
    patches = [photo[at : at + 45, 2 * at : 2 * at + 53] for at in range(len(recipes))]
    batched = distortions.apply_many(recipes, patches)
    monkeypatch.setattr("generators.canvas.TILE", 29)
    for recipe, patch, expected in zip(recipes, patches, batched, strict=True):
        np.testing.assert_array_equal(recipe(patch), expected)


HASH_OF_EVERYTHING = """
import hashlib, sys, distortions, generators, numpy as np
image, digest = np.load(sys.argv[1]), hashlib.sha256()
networks = generators.read_zoo() + generators.read_restorers()
recipes = [generators.Cnn(sha256=each.sha256).sample(0) for each in networks]
for name in ("superres", "deblur", "color"):
    recipes += map(distortions.get(name).sample, range(25))
recipes.append(distortions.get("richardson_lucy", level=6, iterations=3).sample(0))
for recipe in recipes:
    digest.update(recipe.to_json().encode() + recipe(image).tobytes())
print(digest.hexdigest(), "torch" in sys.modules)
"""
PLAIN_CPU = {
    "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX2,AVX,FMA3,FP16,SSE4.2,SSE4.1",
    "OPENCV_IPP": "disabled",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3,X86_V4,AVX512_ICL,AVX512_SPR",
    "JSIMD_FORCENONE": "1",
    "OPENBLAS_CORETYPE": "Nehalem",
    "NUMBA_CPU_NAME": "generic",  # Then the convolution is the one that ARM runs.
    "OMP_NUM_THREADS": "2",
}


def test_the_bytes_are_the_same_without_vector_instructions_and_torch_is_not_needed(
    photo, tmp_path
):
    np.save(tmp_path / "image.npy", photo[60:100, 90:138])
    command = [sys.executable, "-c", HASH_OF_EVERYTHING, tmp_path / "image.npy"]
    usual, plain = (
        subprocess.check_output(command, env=os.environ | extra, text=True).split()
        for extra in ({}, PLAIN_CPU)
    )
    assert usual == plain and usual[1] == "False"


def test_golden_hash():
    """Guards against change: stored recipes must keep their pixels."""
    image = (np.arange(40 * 40 * 3).reshape(40, 40, 3) ** 2 % 251).astype(np.uint8)
    digest = hashlib.sha256()
    for spec in ("cnn", *VERSION_1_SPECS.values()):
        for recipe in map(distortions.from_spec(spec).sample, range(20)):
            digest.update(recipe(image).tobytes())
    assert digest.hexdigest()[:16] == "2a3da0904cddeccc"


def test_memory_does_not_follow_the_image(photo):
    recipe, extra = distortions.get("cnn", generator="004-autoencode").sample(0), []
    recipe(photo)
    for repeats in (2, 6):
        image = np.tile(photo, (repeats, repeats, 1))
        tracemalloc.start()
        recipe(image)
        extra.append(tracemalloc.get_traced_memory()[1] - image.nbytes)
        tracemalloc.stop()
    assert extra[1] < 1.2 * extra[0]


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (37, 53)])
def test_any_size_works_and_the_input_is_left_alone(shape, photo):
    image = np.tile(photo, (1, 3, 1))[: shape[0], : 2 * shape[1] : 2]
    image.flags.writeable = False
    for name in ("cnn", "superres", "deblur", "color"):
        for seed in range(4):
            assert distortions.get(name)(image, seed=seed).shape == (*shape, 3)


def test_it_composes_and_replays(photo):
    chain = distortions.get("cnn", task="denoise") >> distortions.get("jpeg", severity=0.3)
    recipe = distortions.from_spec(chain.spec()).sample(3)
    assert recipe == chain.sample(3) == Recipe.from_json(recipe.to_json())
    generator = next(each for each in read_zoo() if each.name in str(recipe))
    assert hashlib.sha256(generator.path.read_bytes()).hexdigest() in recipe.to_json()
    first, second = (Recipe((step,)) for step in recipe.steps)
    np.testing.assert_array_equal(recipe(photo[:64]), second(first(photo[:64])))


def test_a_pair_has_two_generators():
    cnn = distortions.get("cnn", generator=["000-superres", "001-denoise"])
    for seed in range(10):
        pair = cnn.draw_pair(Stream(seed))
        assert len({side.steps[0].parameters["generator"] for side in pair}) == 2


def test_mild_generators_are_drawn_more_often():
    cnn = distortions.get("cnn")
    mild = {generator.name for generator in cnn.generators[:48]}
    drawn = [side for row in range(1000) for side in cnn.draw_pair(Stream(row))]
    share = np.mean([side.steps[0].parameters["generator"] in mild for side in drawn])
    assert share == pytest.approx(2.5 / 4, abs=0.03)  # chances fall evenly from 3 to 1


def test_jnd_generators_are_the_mildest_quarter():
    mild = distortions.get("cnn_jnd").generators
    others = [each.record["psnr"] for each in read_zoo() if each not in mild]
    assert len(mild) == 24 and min(each.record["psnr"] for each in mild) >= max(others)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "denoize"}, "task: .*did you mean 'denoise'"),
        ({"generator": "000-superes"}, "did you mean '000-superres'"),
        ({"generator": []}, "cannot be empty"),
        ({"zooo": "x"}, "did you mean 'zoo'"),
        ({"zoo": "absent"}, "zoo: absent holds no generators"),
        ({"severity": 2}, "from 0 to 1"),
        ({"sha256": "0" * 64}, "add_weights_folder"),
        ({"sha256": "../x"}, "64 hexadecimal"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(SpecError, match=message):
        distortions.get("cnn", **options)
