import numpy as np
import pytest
from PIL import Image

from bapps.store import views


@pytest.mark.parametrize("side", [1, 2, 3, 37, 64, 224])
def test_the_published_view_is_what_the_reference_loader_makes_of_an_official_file(side):
    patches = np.random.default_rng(0).integers(256, size=(4, side, side, 3), dtype=np.uint8)
    patches[2:] = 255 * (patches[2:] > 127)  # The largest steps show a wrong weight soonest.
    files = (Image.fromarray(views.enlarge(patch, 4 * side)) for patch in patches)
    expected = [np.array(file.resize((side, side), Image.Resampling.BILINEAR)) for file in files]
    np.testing.assert_array_equal(views.published(patches), expected)
    np.testing.assert_array_equal(views.published(patches[1]), expected[1])


def test_the_published_view_treats_height_and_width_alike():
    patch = np.random.default_rng(0).integers(256, size=(5, 9, 3), dtype=np.uint8)
    down, across = (np.rint(np.linspace(0, side - 1, 4 * side)).astype(int) for side in (5, 9))
    expected = Image.fromarray(patch[down][:, across]).resize((9, 5), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(views.published(patch), expected)
