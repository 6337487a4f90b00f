"""What the names `superres`, `deblur` and `color` draw, now and in the first release."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import distortions
import generators
from distortions import Stream

VERSION_1_SPECS = json.loads((Path(__file__).parent / "version_1_specs.json").read_text())
"""The three names as release 0.1.0 stored them in a dataset."""


def sides(name, rows=1000):
    problem = distortions.get(name)
    steps = [side.steps[0] for row in range(rows) for side in problem.draw_pair(Stream(row))]
    return [
        {"solver": step.parameters.get("generator", step.op), **step.parameters} for step in steps
    ]


def share(drawn, condition):
    return np.mean([condition(side) for side in drawn])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("superres", "a6715ad297458a09"),
        ("deblur", "1883754ff1323ffa"),
        ("color", "b3aa0890abbd37ac"),
    ],
)
def test_a_stored_spec_draws_what_release_0_1_drew(name, expected):
    problem = distortions.from_spec(VERSION_1_SPECS[name])
    recipes = (side.to_json() for row in range(200) for side in problem.draw_pair(Stream(row)))
    assert hashlib.sha256("".join(recipes).encode()).hexdigest()[:16] == expected
    assert problem.spec() == VERSION_1_SPECS[name]


def test_superres_is_mostly_networks_and_often_invents_texture():
    drawn = sides("superres")
    assert share(drawn, lambda side: side["solver"] in ("interpolate", "back_projection")) <= 0.2
    assert share(drawn, lambda side: side["solver"].endswith("-invent")) > 0.25
    assert {side["level"] for side in drawn} == {2, 3, 4, 6, 8}


def test_deblur_has_long_shake_and_wrong_kernels():
    drawn = sides("deblur")
    assert share(drawn, lambda side: side["corruption"] == "shake" and side["level"] > 4) > 0.1
    assert share(drawn, lambda side: side["solver"] == "wrong_kernel_wiener") > 0.15


def test_color_is_mostly_from_hints_and_seldom_plain_grey():
    drawn = sides("color")
    assert share(drawn, lambda side: side["corruption"] == "hints") > 0.5
    assert 0 < share(drawn, lambda side: side["solver"] == "unrestored") < 0.03


@pytest.mark.parametrize("name", VERSION_1_SPECS)
def test_a_preset_fits_the_usual_margin_and_needs_only_shipped_weights(name):
    problem = distortions.get(name)
    assert max(problem.sample(seed).margin for seed in range(300)) <= 80
    assert generators.custom_weights(problem) == []


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("superres", {"factor": factor}) for factor in range(2, 9)),
        ("deblur", {"kernel": "defocus", "radius": 12}),
        ("deblur", {"kernel": "shake", "radius": 0.5}),
        ("color", {"hints": 8}),
        ("color", {"hints": 128}),
    ],
)
def test_an_option_gives_that_one_problem_up_to_its_limits(name, options, photo):
    level = options.get("factor") or options.get("radius") or options["hints"]
    for side in distortions.get(name, **options).draw_pair(Stream(0)):
        assert side.steps[0].parameters["level"] == level
        assert side(photo[:24, :24]).shape == (24, 24, 3)
