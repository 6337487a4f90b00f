"""The choice of scale and box, judged by the plain definitions of detail and of blank."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image
from skimage import data

from bapps.building.sources.boxes import DetailedBoxes, UniformBoxes
from bapps.photos.photo import Photo
from distortions import Stream


def detailed(pixels, size=64, factors=(1, 2)):
    return DetailedBoxes([Photo.of(pixels).reduced(factor) for factor in factors], size, 80)


def draws(boxes, count=300):
    return [boxes.draw(Stream(number)) for number in range(count)]


def greys(places):
    return np.array([photo.cut(box).mean(axis=2) for photo, box in places])


def detail(grey):
    return np.mean([np.abs(np.diff(grey, axis=axis)).mean(axis=(1, 2)) for axis in (1, 2)], axis=0)


def test_references_have_the_detail_of_real_bapps_where_uniform_boxes_do_not():
    photos = data.astronaut(), data.coffee(), data.rocket(), data.stereo_motorcycle()[0]
    ours = greys([place for photo in photos for place in draws(detailed(photo))])
    plain = greys([p for photo in photos for p in draws(UniformBoxes(Photo.of(photo), 64, 80))])
    assert np.quantile(detail(ours), [0.1, 0.5, 0.9]) == pytest.approx([3.1, 9.1, 16.9], rel=0.25)
    assert (ours.std(axis=(1, 2)) < 5).mean() < 0.01
    assert (plain.std(axis=(1, 2)) < 5).mean() > 0.05


def test_boxes_are_spread_over_the_photo_and_its_scales():
    places = draws(detailed(data.astronaut()), 1000)
    assert len({(photo.factor, box) for photo, box in places}) > 980
    assert min(Counter(photo.factor for photo, _ in places).values()) > 250
    cells = Counter(
        ((box[0] + 32) * photo.factor // 128, (box[1] + 32) * photo.factor // 128)
        for photo, box in places
    )
    assert len(cells) == 16
    assert max(cells.values()) < 200


def test_a_small_object_on_white_is_in_every_box():
    product = np.full((700, 900, 3), 255, np.uint8)
    product[600:630, 40:70] = data.chelsea()[100:130, 150:180]
    boxes = detailed(product, factors=(1, 2, 4))
    assert boxes.show_something
    assert greys(draws(boxes)).std(axis=(1, 2)).min() > 4


def test_a_photo_without_detail_says_so_and_still_gives_boxes():
    fog = np.asarray(Image.fromarray(data.chelsea() // 40 + 120))
    boxes = detailed(fog)
    assert not boxes.show_something
    assert greys(draws(boxes)).shape == (300, 64, 64)


@pytest.mark.parametrize("size", [8, 15, 16, 33, 64, 100, 224])
@pytest.mark.parametrize("spare", [(0, 0), (1, 70), (37, 3)])
def test_boxes_lie_inside_a_photo_of_any_size(size, spare):
    height, width = size + spare[0], size + spare[1]
    for _, (left, top, right, bottom) in draws(
        detailed(data.coffee()[:height, :width], size, [1]), 40
    ):
        assert (right - left, bottom - top) == (size, size)
        assert min(left, top, width - right, height - bottom) >= 0
