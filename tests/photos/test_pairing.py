import pytest

from bapps.photos.pairing import pair_names


@pytest.mark.parametrize(
    "expected",
    [
        {"a.png": "a.png", "a.jpg": "a.jpg", "deep/B.png": "deep/b.JPG"},
        {"a.png": "a.png.png", "a.jpg": "a.jpg.png"},
        {"a.png": "a_out.png", "b.png": "b.png.png", "c.png": "c.png"},
        {"a.png": "a_out.png", "a_1.png": "a_1_out.png"},
        {"1.png": "1_x2.png", "2.png": "2_x2.png", "12.png": "12_x2.png"},
        {"0801.png": "0801x4_SwinIR.png", "0802.png": "0802x4_SwinIR.png"},
        {"baby.png": "baby_5000.png", "bird.png": "bird_5000.png"},
        {"a_HR.png": "a_SR.png", "b_gt.png": "b.png"},
        {"x/a.png": "x/restored_a.png", "y/a.png": "y/restored_a.png"},
    ],
)
def test_outputs_find_their_truth(expected):
    assert pair_names(expected, reversed(expected.values())) == expected


@pytest.mark.parametrize(
    ("truths", "outputs", "paired"),
    [
        (["a.png"], ["a_out.png", "a_x4.png"], []),
        (["a.png", "a.jpg"], ["a.webp"], []),
        (["img1.png"], ["img12.png"], []),
        (["x/a.png"], ["y/a_out.png"], []),
        (["cat.png", "dog.png"], ["black_cat.png", "dog.png"], ["dog.png"]),
        (["1.png", "2.png", "3.png"], ["1_v2.png", "3_v2.png", "4_v2.png"], ["1.png", "3.png"]),
    ],
)
def test_what_is_in_doubt_stays_unpaired(truths, outputs, paired):
    assert list(pair_names(truths, outputs)) == paired
