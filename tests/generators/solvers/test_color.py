import numpy as np
import pytest

import distortions
from distortions import Stream
from generators import Corruption
from generators.chroma import chroma_of
from generators.solvers.color import HintBlending, HintDiffusion

SPREADERS = [HintBlending, HintDiffusion]
HINTS = Corruption("hints", 32)
DARK_BLUE, LIGHT_ORANGE = (40, 70, 140), (230, 170, 110)


def two_objects():
    """A dark left half and a light right half, each with one hint near the outline."""
    hinted = np.full((160, 160, 3), 69, np.uint8)
    hinted[:, 80:] = 181
    hinted[76:80, 72:76], hinted[76:80, 96:100] = DARK_BLUE, LIGHT_ORANGE
    return hinted


@pytest.mark.parametrize("solver", SPREADERS)
def test_colour_fills_an_object_and_stops_at_its_outline(solver):
    found = solver.restore(two_objects(), HINTS, tolerance=8, fading=0, guess="sepia").astype(int)
    assert np.abs(found[64:96, 64:78] - DARK_BLUE).max() <= 3
    assert np.abs(found[64:96, 82:96] - LIGHT_ORANGE).max() <= 3


@pytest.mark.parametrize("solver", SPREADERS)
def test_a_large_tolerance_bleeds_across_the_outline(solver):
    found = solver.restore(two_objects(), HINTS, tolerance=255, fading=0, guess="sepia")
    red, _, blue = found[78, 83].astype(int)
    assert red - blue < (LIGHT_ORANGE[0] - LIGHT_ORANGE[2]) / 2


@pytest.mark.parametrize("solver", SPREADERS)
def test_the_guess_takes_over_by_fading_and_where_no_hint_reaches(solver):
    sepia = np.array([11, -16])
    faded = solver.restore(two_objects(), HINTS, tolerance=8, fading=0.5, guess="sepia")
    expected = (np.array([40 - 69, 140 - 69]) + sepia) / 2
    assert chroma_of(faded)[:, 70, 70] == pytest.approx(expected, abs=1.5)
    grey = np.full((160, 160, 3), 128, np.uint8)
    guessed = solver.restore(grey, HINTS, tolerance=8, fading=0, guess="sepia")
    assert (sepia == chroma_of(guessed)[:, 64:96, 64:96].T).all()


@pytest.mark.parametrize("solver", SPREADERS)
def test_hints_bring_a_photo_closer_than_grey_and_leave_its_luma(solver, photo):
    found = solver(fading=0).draw_for(Corruption("hints", 16, 1), Stream(0))(photo)
    grey = distortions.get("unrestored", corruption="grey")(photo)
    assert np.abs(found - photo.astype(int)).mean() < 0.6 * np.abs(grey - photo.astype(int)).mean()
    assert np.abs((found - photo.astype(int)) @ [0.299, 0.587, 0.114]).max() < 2


@pytest.mark.parametrize("solver", SPREADERS)
def test_tiles_change_nothing(solver, photo, monkeypatch):
    recipe, image = solver().sample(2), photo[:90, :75]
    expected = recipe(image)
    monkeypatch.setattr("generators.canvas.TILE", 29)
    np.testing.assert_array_equal(recipe(image), expected)
