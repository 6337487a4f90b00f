import json
import pickle
import re
import subprocess
import sys
from collections import Counter

import pytest

from distortions import Graded, OneOf, Operator, Recipe, SomeOf, SpecError, Stream, from_spec, get
from distortions.registry import OPERATORS, shipped_names


def ops(recipe):
    return tuple(step.op for step in recipe.steps)


def drawn(distortion, count=2000):
    return Counter(ops(distortion.sample(seed)) for seed in range(count))


def test_a_chain_keeps_its_order_and_severities():
    recipe = (get("gaussian_blur", severity=0.4) >> get("jpeg", severity=(0.2, 0.8))).sample(seed=7)
    assert ops(recipe) == ("gaussian_blur", "jpeg")
    assert recipe.steps[0].severity == 0.4
    assert 0.2 <= recipe.steps[1].severity <= 0.8


def test_physical_parameters_replace_severity():
    steps = [get("jpeg", quality=(30, 32)).sample(seed).steps[0] for seed in range(40)]
    assert {step.parameters["quality"] for step in steps} == {30, 31, 32}
    assert {step.severity for step in steps} == {None}


def test_one_physical_parameter_leaves_the_other_graded_ones_fixed():
    recipes = {get("pixelate", factor=4).sample(seed) for seed in range(5)}
    assert [recipe.steps[0].parameters for recipe in recipes] == [{"factor": 4, "opacity": 1}]


def test_one_of_follows_its_weights():
    counts = drawn(OneOf([get("jpeg"), get("hue")], weights=[1, 4]))
    assert counts["hue",] / 2000 == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(("shared", "agreement"), [(True, 1), (False, 0.5)])
def test_a_shared_choice_serves_both_sides_even_inside_a_chain(shared, agreement):
    distortion = OneOf([get("jpeg"), get("hue")], shared=shared) >> get("fog")
    pairs = [distortion.draw_pair(Stream(row)) for row in range(400)]
    assert all(first != second for first, second in pairs)
    assert sum(ops(a) == ops(b) for a, b in pairs) / 400 == pytest.approx(agreement, abs=0.07)


def test_some_of_picks_different_members_as_listed():
    members = [get(name) for name in ("jpeg", "hue", "fog", "gamma")]
    found = drawn(SomeOf(members, count=2, weights=[1, 1, 0, 1]), 200)
    assert set(found) == {("jpeg", "hue"), ("jpeg", "gamma"), ("hue", "gamma")}


def test_traditional_has_the_papers_20_distortions_and_308_pairs():
    found = drawn(get("traditional"), 12_000)
    assert Counter(map(len, found)) == {1: 20, 2: 308}
    of_the_paper = {name for name in shipped_names() if OPERATORS[name].aliases.paper}
    assert {name for names in found for name in names} == of_the_paper


@pytest.mark.parametrize(
    "spec",
    [
        "traditional",
        "extended",
        {"name": "traditional_jnd", "severity": [0.1, 0.2]},
        {"name": "rescale", "factor": [2, 3], "down": ["area", "nearest"], "up": "cubic"},
        {"chain": ["hue", {"one_of": ["jpeg", {"chain": []}], "weights": [2, 1], "shared": True}]},
        {"some_of": ["hue", "jpeg", "fog"], "count": [0, 2], "shuffle": True},
    ],
)
def test_a_spec_and_a_pickle_draw_the_same(spec):
    original = from_spec(spec)
    text = json.dumps(original.spec())
    assert "traditional" not in text
    for copy in from_spec(json.loads(text)), pickle.loads(pickle.dumps(original)):
        assert copy.spec() == json.loads(text)
        for row in range(30):
            assert copy.draw_pair(Stream(row)) == original.draw_pair(Stream(row))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gausian_blur", "did you mean 'gaussian_blur'"),
        ({"chain": ["hue", {"one_of": ["jpg"]}]}, "chain[1].one_of[0]: unknown distortion 'jpg'"),
        ({"name": "jpeg", "qualty": 3}, "did you mean 'quality'"),
        ({"name": "jpeg", "quality": 101}, "quality: must be a whole number from 1 to 100"),
        ({"name": "jpeg", "quality": 3.5}, "whole number"),
        ({"name": "jpeg", "quality": True}, "whole number"),
        ({"name": "jpeg", "severity": float("nan")}, "severity: must be a number from 0 to 1"),
        ({"name": "jpeg", "severity": [0.5, 0.1]}, "[low, high]"),
        ({"name": "jpeg", "severity": 0.5, "quality": 3}, "severity: has no effect"),
        ({"name": "rescale", "up": "bicubic"}, "did you mean 'cubic'"),
        ({"name": "fog", "seed": -1}, "seed: must be a whole number"),
        ({"name": "traditional", "severty": 1}, "did you mean 'severity'"),
        ({"name": "traditional", "severity": 2}, "severity: must be"),
        ({"one_of": ["hue"], "weight": [1]}, "did you mean 'weights'"),
        ({"one_of": ["hue"], "weights": [1, 2]}, "weights: must be 1 numbers"),
        ({"one_of": ["hue"], "weights": [0]}, "above 0"),
        ({"one_of": ["hue"], "shared": "no"}, "shared: must be true or false"),
        ({"one_of": []}, "at least one"),
        ({"some_of": ["hue"], "count": 2}, "count: must be a whole number from 0 to 1"),
        ({"chain": "hue"}, "chain: must be a list"),
        ({"oneof": ["hue"]}, "exactly one of the keys name, chain, one_of, some_of"),
        (["hue"], "a name or a table"),
    ],
)
def test_a_wrong_spec_is_refused_with_its_place_and_the_fix(spec, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        from_spec(spec)


def test_extended_does_not_change_when_the_package_gains_an_operator():
    before = get("extended").spec()
    body = {"__module__": "distortions.operators.tone", "levels": Graded(1, 9), "apply": None}
    type("Added", (Operator,), body)
    assert "added" in shipped_names()
    assert get("extended").spec() == before
    assert len(before["some_of"]) == 57


def test_importing_and_distorting_patches_load_nothing_heavy():
    code = (
        "import sys, numpy, distortions; preset = distortions.get('traditional');"
        "distortions.check_known_bytes(preset);"
        "[preset(numpy.zeros((224, 224, 3), 'uint8'), seed=seed) for seed in range(100)];"
        "print(*{'torch', 'numba', 'scipy', 'skimage', 'generators', 'bapps'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_rounding_takes_no_drawn_value_outside_its_limits():
    wiener = get("wiener", balance=(1e-5, 9e-5))
    recipes = [wiener.sample(seed) for seed in range(20)]
    assert {recipe.steps[0].parameters["balance"] for recipe in recipes} == {1e-5, 1e-4}
    assert all(Recipe.from_json(recipe.to_json()) == recipe for recipe in recipes)
    assert Graded(2e-5, 1.0).draw(Stream(0), severity=0) == 2e-5
