import numpy as np

from distortions import exact
from generators.chroma import chroma_of, colored

BT601 = [0.299, 0.587, 0.114]


def test_luma_and_chroma_give_the_pixels_back(photo):
    again = colored(exact.luma(photo), chroma_of(photo))
    assert np.abs(again - photo.astype(int)).max() <= 3
    assert np.abs(again - photo.astype(int)).mean() < 0.2


def test_chroma_past_the_gamut_is_reduced_and_keeps_its_luma_and_hue():
    luma = np.arange(256, dtype=np.uint8)[None]
    pixels = colored(luma, np.array([300.0, -150.0])[:, None, None].repeat(256, axis=2))[0]
    assert np.abs(pixels @ BT601 - luma[0]).max() <= 0.5
    assert ((pixels == 0) | (pixels == 255)).any(axis=1).all()
    red, _, blue = (pixels - luma.T.astype(int)).T
    assert np.abs(red + 2 * blue).max() <= 1
