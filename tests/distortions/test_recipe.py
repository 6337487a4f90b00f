import json
import re
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import distortions
from distortions import (
    Choice,
    Graded,
    Operator,
    OperatorError,
    Recipe,
    SpecError,
    apply_many,
    from_spec,
    get,
)


def test_json_is_plain_and_versioned():
    recipe = (get("jpeg", severity=1) >> get("gaussian_blur", sigma=2)).sample(0)
    steps = [{"op": "jpeg", "severity": 1, "quality": 1}, {"op": "gaussian_blur", "sigma": 2}]
    assert json.loads(recipe.to_json()) == {"version": 1, "steps": steps}
    assert Recipe.from_json({"version": 1, "steps": steps}) == recipe
    assert str(recipe) == "jpeg 1.00 > gaussian_blur(sigma=2.0)"


def test_margins_add_up():
    chain = get("gaussian_blur", sigma=2) >> get("hue") >> get("shift", distance=5)
    assert chain.sample(0).margin == 11


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ("{", "not a recipe"),
        ("[]", "not a recipe"),
        ({"version": 1, "steps": [3]}, "not a recipe"),
        ({"version": 2, "stages": []}, "format version 2"),
        ({"version": 1, "steps": [{"op": "this"}]}, "steps[0]: unknown operator 'this'"),
        ({"version": 1, "steps": [{"op": "jpeg"}]}, "jpeg lacks quality"),
        ({"version": 1, "steps": [{"op": "lens_blur", "radius": 1e9}]}, "steps[0].radius: must"),
    ],
)
def test_a_wrong_recipe_is_refused(stored, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        Recipe.from_json(stored)
    assert "this" not in sys.modules


def test_apply_many_batches_by_key_and_equals_one_by_one(photo):
    batches = []

    class Flip(Operator):
        axis = Choice(0, 1)
        apply = staticmethod(lambda image, axis: np.flip(image, axis))
        batch_key = staticmethod(lambda axis: axis)

        @classmethod
        def apply_batch(cls, images, parameters, borders):
            batches.append(({each["axis"] for each in parameters}, set(borders)))
            return super().apply_batch(images, parameters, borders)

    chain = get("hue") >> Flip() >> get("jpeg") >> Flip()
    recipes = [chain.sample(seed) for seed in range(20)] + [Recipe()]
    results = apply_many(recipes, [photo] * 21, crop=3)
    for recipe, result in zip(recipes, results, strict=True):
        assert np.array_equal(result, recipe(photo)[3:-3, 3:-3])
        assert not np.shares_memory(result, photo)
    assert [(len(axes), borders) for axes, borders in batches] == [(1, {0})] * 2 + [(1, {3})] * 2


def define_dim():
    class Dim(Operator):
        levels = Graded(2, 120)

        @staticmethod
        def apply(image, levels):
            return np.maximum(image, levels) - levels

    return Dim


def test_a_users_class_is_found_by_name_and_may_be_defined_again(photo):
    define_dim()
    cls = define_dim()
    assert "dim" in distortions.names()
    assert cls in distortions.custom_operators()
    result = from_spec({"name": "dim", "severity": 1})(photo)
    assert np.array_equal(result, (photo.astype(int) - 120).clip(0))


def test_a_users_class_travels_to_another_process():
    code = (
        "import pickle, sys, numpy, distortions as d\n"
        "d.register(pickle.loads(sys.stdin.buffer.read()))\n"
        "print(d.get('dim', severity=1)(numpy.full((1, 1, 3), 200, 'uint8')).max())"
    )
    sent = cloudpickle.dumps(define_dim())
    assert int(subprocess.check_output([sys.executable, "-c", code], input=sent)) == 80


def test_a_users_class_cannot_take_a_shipped_name():
    with pytest.raises(SpecError, match="'jpeg' is taken"):

        class Jpeg(Operator):
            apply = staticmethod(np.flipud)


def test_an_operator_that_returns_floats_is_named(photo):
    class Halve(Operator):
        apply = staticmethod(lambda image: image / 2)

    with pytest.raises(SpecError, match=r"halve\.apply must return a uint8 array"):
        Halve()(photo)


@pytest.mark.parametrize("key", [None, "batched"])
@pytest.mark.parametrize(
    ("mistake", "raised"),
    [(lambda image: image + np.zeros(5), ValueError), (lambda image: np.load("absent"), OSError)],
)
def test_a_failing_operator_is_named_and_keeps_its_traceback(photo, key, mistake, raised):
    class Broken(Operator):
        apply = staticmethod(mistake)
        batch_key = staticmethod(lambda: key)

    recipe = (get("hue") >> Broken()).sample(0)
    for call in (lambda: recipe(photo), lambda: apply_many([recipe], [photo])):
        with pytest.raises(OperatorError, match="the operator broken failed") as caught:
            call()
        assert isinstance(caught.value.__cause__, raised)
