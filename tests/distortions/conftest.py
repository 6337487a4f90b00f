from unittest.mock import patch

import pytest
import skimage.data

import generators  # noqa: F401  (registers its operators, which must not be forgotten)
from distortions import registry


@pytest.fixture(scope="session")
def photo():
    pixels = skimage.data.astronaut()[30:158, 150:310].copy()
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(autouse=True)
def forget_custom_operators():
    with patch.dict(registry.OPERATORS):
        yield
