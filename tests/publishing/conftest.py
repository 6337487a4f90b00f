import os
import socket
import time

import numpy as np
import pytest
from huggingface_hub import constants, file_download, utils

from tests.hub import Hub

REPO = "user/patches"
VAL = "2afc/val/cnn"
# The client renamed this in version 1, and we support both.
close_session = getattr(utils, "close_session", None) or utils.reset_sessions


def triplets(count, seed=0, **labels):
    pixels = np.random.default_rng(seed).integers(0, 256, (3, count, 16, 16, 3), np.uint8)
    return dict(zip(("ref", "p0", "p1"), pixels, strict=True)) | labels


@pytest.fixture
def store(tmp_path, make_store):
    pairs = triplets(5, seed=1)
    del pairs["ref"]
    subsets = {VAL: triplets(6, judge=np.arange(6) / 5), "jnd/val/cnn": pairs}
    return make_store(tmp_path / "dataset", subsets, shard_rows=4)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """Points this process at a stand-in, and lets it reach no other host."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"a request was meant for {host}")
        return resolve(host, *arguments, **options)

    with Hub(tmp_path / "client") as hub:
        for name in os.environ.keys() - hub.environment.keys():
            monkeypatch.delenv(name)
        for name, value in hub.environment.items():
            monkeypatch.setenv(name, value)
        # The client read the environment when it was imported.
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "client" / "hub"),
            "HF_TOKEN_PATH": str(tmp_path / "client" / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
            monkeypatch.setattr(file_download, name, value, raising=False)  # 0.36 keeps a copy.
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        close_session()
        yield hub
        close_session()


@pytest.fixture
def waits(monkeypatch):
    """The pauses between tries, which are noted instead of taken."""
    noted = []
    monkeypatch.setattr(time, "sleep", noted.append)
    return noted
