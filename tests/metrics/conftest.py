import functools
from unittest import mock

import numpy as np
import pytest
import skimage.data
import torch

import bapps
from bapps.metrics import Trunk, WeightsUnavailable, at_hand
from bapps.metrics.backbones import untrained
from tests.conftest import SHARED, needed

NAMES = ["l2", "psnr", "ssim", "ms-ssim", "fsim", "gmsd", "dists", "mini"]
NAMES += ["lpips-alex", "lpips-vgg", "lpips-squeeze"]


def as_batch(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]


def random_trunk(name):
    """A frozen trunk with seeded weights and biases, which needs no download."""
    trunk, random = untrained(name).requires_grad_(False), torch.Generator().manual_seed(0)
    for key, values in trunk.named_parameters():
        if key.endswith("bias"):
            values.normal_(std=0.1, generator=random)
    return trunk


@pytest.fixture(scope="session")
def built():
    """Metrics on random trunks, for `uint8` and for floats on [0, 1]. Do not alter them."""

    @functools.cache
    def build(name):
        with mock.patch.object(Trunk, "pretrained", random_trunk):
            return bapps.metric(name, value_range=(0, 1))

    return build


@pytest.fixture(params=NAMES)
def metric(request, built):
    return built(request.param)


@pytest.fixture(scope="session")
def published():
    """Metrics on their real weights. The test skips where those cannot be had."""

    @functools.cache
    def build(name):
        if name.endswith("alex") and not at_hand(name):  # no test downloads its 244 MB
            needed(SHARED / "weights" / "alexnet.safetensors")
        try:
            return bapps.metric(name, value_range=(0, 1))
        except WeightsUnavailable as error:
            return needed(str(error))

    return build


@pytest.fixture(scope="session")
def known(shared):
    return lambda name: as_batch(bapps.read_photo(shared / "data" / "metric-pairs" / name))


@pytest.fixture(scope="session")
def patches():
    """Cut a batch of references from a photo, with a noisy and a shifted copy."""
    photo = as_batch(np.hstack([skimage.data.astronaut()[:400], skimage.data.coffee()]))[0]

    def cut(count, height, width):
        stream = np.random.default_rng([count, height, width])
        corners = stream.integers(0, (398 - height, 1110 - width), (count, 2))
        ref, shifted = (
            torch.stack([photo[:, y : y + height, x : x + width] for y, x in corners + shift])
            for shift in (0, 1)
        )
        noise = torch.from_numpy(stream.normal(0, 12, ref.shape))
        return ref, (ref + noise).clamp(0, 255).to(torch.uint8), shifted

    return cut
