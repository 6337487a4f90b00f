import cv2
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio as psnr

from generators.interpolation import METHODS, blend
from tests.conftest import needed

FLOWS = ["farneback", "dis", "dis_fast"]


def test_blending_is_the_rounded_mean(photo):
    other = photo[::-1]
    np.testing.assert_array_equal(blend(photo, other), np.floor(photo / 2 + other / 2 + 0.5))


@pytest.mark.parametrize("name", FLOWS)
def test_flow_finds_the_middle_of_a_pan(name, photo):
    before, middle, after = (photo[at : at + 200, 2 * at : 2 * at + 200] for at in (0, 2, 4))
    found = METHODS[name](before, after)
    errors = [
        np.abs(each - middle.astype(int))[16:-16, 16:-16] for each in (found, blend(before, after))
    ]
    assert errors[0].mean() < errors[1].mean() / 8
    np.testing.assert_array_equal(found, METHODS[name](before, after))


def test_blocks_find_the_middle_of_a_pan_exactly(photo):
    before, middle, after = (photo[2 * at :, 5 * at :][:150, :171] for at in range(3))
    found = METHODS["blocks"](before, after)
    assert found.shape == middle.shape
    assert (found == middle).all(axis=2)[16:-16, 16:-16].mean() > 0.9


def test_each_block_moves_by_itself():
    ground = np.random.default_rng(0).integers(0, 256, (64, 160, 3), np.uint8)
    frames = [
        np.vstack([np.roll(ground, 3 * at, 1), np.roll(ground, -8 * at, 1)]) for at in range(3)
    ]
    found = METHODS["blocks"](frames[0], frames[2])
    np.testing.assert_array_equal(found[:, 16:-16], frames[1][:, 16:-16])


@pytest.mark.parametrize("name", ["farneback", "dis"])
def test_flow_beats_blending_on_people_walking(name):
    video = cv2.VideoCapture(str(needed("/usr/share/doc/opencv-doc/examples/data/vtest.avi")))
    before, middle, after = (video.read()[1] for _ in range(3))
    assert psnr(middle, METHODS[name](before, after)) > psnr(middle, blend(before, after)) + 1


@pytest.mark.parametrize("name", FLOWS)
def test_unusable_frames_are_refused(name, photo):
    with pytest.raises(ValueError, match="differ in size"):
        METHODS[name](photo, photo[1:])
    with pytest.raises(ValueError, match="at least 32 px"):
        METHODS[name](photo[:20], photo[:20])
    for shape in (photo[:32, :32], photo[:32], photo[:, :32]):
        assert METHODS[name](shape, shape).shape == shape.shape
