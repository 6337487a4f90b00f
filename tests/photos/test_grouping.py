import hashlib
import io

import numpy as np
import pytest
from PIL import Image, ImageDraw
from skimage import data

from bapps.photos.grouping import group_by_scene
from bapps.photos.signatures import Signature

NAMES = "astronaut", "chelsea", "coffee", "rocket", "camera", "coins", "immunohistochemistry"


def signed(photo, quality=90):
    file = io.BytesIO()
    photo.convert("RGB").save(file, "JPEG", quality=quality)
    return Signature.of(np.asarray(Image.open(file))).to_text()


def branded(photo):
    square = photo.convert("RGB").resize((400, 400))
    ImageDraw.Draw(square).text((250, 350), "@Studio", "white", font_size=36, stroke_width=2)
    return square


@pytest.fixture(scope="module")
def photos():
    return [Image.fromarray(getattr(data, name)()) for name in NAMES]


CHANGES = {
    "burst": lambda photo: photo.rotate(2).crop((20, 20, *photo.size)),
    "crop": lambda photo: photo.crop((0, 0, photo.width * 3 // 4, photo.height)),
    "brighter": lambda photo: photo.point(lambda level: min(255, 1.4 * level)),
    "small": lambda photo: photo.reduce(5),
    "squashed": lambda photo: photo.resize((700, 200), Image.Resampling.NEAREST),
    "grey": lambda photo: photo.convert("L"),
    **{
        f"cropped, {turn.name}": lambda photo, turn=turn: CHANGES["crop"](photo).transpose(turn)
        for turn in Image.Transpose
    },
}


@pytest.mark.parametrize("change", CHANGES)
def test_another_picture_of_a_scene_joins_it_and_no_other(photos, change):
    others = [signed(CHANGES[change](photo), quality=40) for photo in photos]
    scenes = group_by_scene([signed(photo) for photo in photos] + others)
    assert scenes[: len(photos)] == scenes[len(photos) :]
    assert len(set(scenes)) == len(photos)


def test_a_shared_logo_makes_no_scene(photos):
    assert len(set(group_by_scene([signed(branded(photo)) for photo in photos]))) == len(photos)


def test_a_pan_is_one_scene_in_any_order(photos):
    """The first and last shots do not overlap, but those between link them."""
    shots = [signed(photos[2].crop((left, 0, left + 280, 400))) for left in range(0, 320, 40)]
    assert len(set(group_by_scene(shots))) == 1
    assert group_by_scene(shots[::-1]) == group_by_scene(shots)


@pytest.mark.parametrize(("side", "stride"), [(160, 80), (128, 96), (96, 48)])
def test_overlapping_tiles_are_one_scene_even_where_they_are_smooth(photos, side, stride):
    def tiles(photo):
        lefts, tops = (range(0, length - side + 1, stride) for length in photo.size)
        boxes = ((left, top, left + side, top + side) for left in lefts for top in tops)
        return [Signature.of(np.asarray(photo.crop(box))).to_text() for box in boxes]

    rocket, coffee = tiles(photos[3]), tiles(photos[2])
    scenes = group_by_scene(rocket + coffee)
    assert len(set(scenes[: len(rocket)])) == len(set(scenes[len(rocket) :])) == 1
    assert scenes[0] != scenes[-1]


@pytest.mark.parametrize("size", [(8, 8), (3000, 9), (9, 3000), (64, 64)])
def test_odd_and_plain_pictures_have_signatures(size):
    text = signed(Image.new("RGB", size, "grey"))
    assert Signature.from_text(text).is_blank
    assert len(group_by_scene([text, signed(Image.linear_gradient("L").resize(size))])) == 2


def test_a_signature_stays_as_it_is_since_datasets_store_them():
    y, x = np.indices((300, 400))
    pixels = np.dstack([(x // 7) * (y // 9) * 37 % 251] * 3).astype(np.uint8)
    text = Signature.of(pixels).to_text()
    assert hashlib.sha256(text.encode()).hexdigest().startswith("a772fcf2ab55")
