import numpy as np
import pytest
from skimage import data

from bapps.photos.colour import Converter
from bapps.photos.photo import Photo, shrunk_size

CAT = data.chelsea()


def block_means(pixels, factor):
    height, width = (side // factor for side in pixels.shape[:2])
    blocks = pixels[: height * factor, : width * factor].reshape(height, factor, width, factor, 3)
    return np.floor(blocks.mean(axis=(1, 3)) + 0.5)


@pytest.mark.parametrize("factor", [2, 4, 32])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_reducing_averages_the_squares_of_the_upright_photo(orientation, factor):
    photo = Photo(CAT, Converter("RGB", None), orientation)
    assert np.array_equal(photo.reduced(factor).pixels(), block_means(photo.pixels(), factor))


def test_reducing_16_bits_and_grey():
    deep = Photo(CAT[..., 0].astype(np.uint16) * 257, Converter("L", None))
    assert np.abs(deep.reduced(4).pixels() - block_means(deep.pixels(), 4)).max() <= 1


def test_reducing_does_not_reveal_hidden_colours():
    rgba = np.array([[[255, 0, 0, 0], [0, 0, 0, 255]]] * 2, np.uint8)
    assert Photo(rgba, Converter("RGBA", None)).reduced(2).pixels().tolist() == [[[128] * 3]]


@pytest.mark.parametrize(("side", "factor"), [(None, 1), (300, 1), (299, 2), (150, 2), (149, 4)])
def test_a_photo_is_halved_no_more_than_needed(side, factor):
    assert Photo.of(CAT).within(side).factor == factor


def test_any_large_max_side_changes_nothing():
    assert shrunk_size(451, 300, 10**400) == (451, 300)
