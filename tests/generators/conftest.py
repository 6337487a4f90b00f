import numpy as np
import pytest
from skimage import data


@pytest.fixture(scope="session")
def photo():
    """A photo that no shipped generator has seen."""
    pixels = np.ascontiguousarray(data.astronaut()[:288, 100:388])
    pixels.flags.writeable = False
    return pixels
