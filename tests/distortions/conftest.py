import pytest
import skimage.data

from distortions import registry


@pytest.fixture(scope="session")
def photo():
    pixels = skimage.data.astronaut()[30:158, 150:310].copy()
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(autouse=True)
def forget_custom_operators():
    before = set(registry.custom_operators())
    yield
    for cls in set(registry.custom_operators()) - before:
        for name in [name for name, known in registry.OPERATORS.items() if known is cls]:
            del registry.OPERATORS[name]
