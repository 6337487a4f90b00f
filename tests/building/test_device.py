"""A GPU holds one copy of each network. Here the CPU stands in for it, on the same path."""

import os

import pytest

import bapps
from bapps.building import executors
from tests.building.conftest import contents
from tests.generators.modules.conftest import tiny_vae  # noqa: F401  (a fixture)

PLUGIN = """
import os, torch

class Noting(torch.nn.Module):
    def forward(self, images):
        if images.shape[-1] == {failing_side}:
            raise RuntimeError("no such size")
        with open({log!r}, "a") as log:
            print(os.getpid(), id(self), file=log)
        return images / 2 + torch.rand(()) / 4
"""


def build(tmp_path, photos, out, failing_side=0, workers=2, **subsets):
    """Return the copies of the plugin's network that ran, as (process, object)."""
    log, plugin = tmp_path / f"{out}.log", tmp_path / "mine.py"
    plugin.write_text(PLUGIN.format(log=str(log), failing_side=failing_side))
    subsets["net"] = {"name": "module", "network": "Noting", "context": 0}
    tables = {f"2afc/val/{name}": {"rows": 18, "distortion": d} for name, d in subsets.items()}
    manifest = {"size": 32, "plugins": [plugin], "subsets": tables}
    bapps.build(manifest, tmp_path / out, photos=photos, workers=workers, device="cpu")
    return {tuple(map(int, line.split())) for line in log.read_text().splitlines()}


def test_workers_share_one_copy_and_give_the_same_rows(
    photos,
    tmp_path,
    monkeypatch,
    tiny_vae,  # noqa: F811
):
    from generators.modules import vae

    autoencoder = {"name": "vae", "model": str(tiny_vae)}
    copies = build(tmp_path, photos, "each", workers=1, vae=autoencoder)
    assert len({process for process, _ in copies}) == 2

    trips, round_trip = [], vae._Autoencoder.round_trip
    monkeypatch.setattr(
        vae._Autoencoder, "round_trip", lambda *a: trips.append(a[0]) or round_trip(*a)
    )
    monkeypatch.setattr(executors, "_DEVICES_OF_EACH_WORKER", ())
    copies = build(tmp_path, photos, "shared", vae=autoencoder)
    assert [process for process, _ in copies] == [os.getpid()]
    assert (len(trips) >= 4, len(set(trips))) == (True, 1)
    assert contents(tmp_path / "shared") == contents(tmp_path / "each")


def test_an_error_of_the_shared_network_ends_the_build(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "_DEVICES_OF_EACH_WORKER", ())
    with pytest.raises(ValueError, match="no such size"):
        build(tmp_path, photos, "out", failing_side=32, workers=1)


def test_a_device_that_is_not_there_is_refused_at_once(manifest, tmp_path):
    with pytest.raises(bapps.BappsError, match="cannot use the device 'cuda:99'"):
        bapps.build(manifest, tmp_path / "out", device="cuda:99")
    assert not (tmp_path / "out").exists()
