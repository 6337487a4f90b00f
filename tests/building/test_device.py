"""A GPU holds one copy of each network. Here the CPU stands in for it, on the same path."""

import threading

import psutil
import pytest
import torch

import bapps
import generators
from bapps.building import executors
from generators.modules import placement, vae
from tests.building.conftest import contents
from tests.conftest import sockets_of
from tests.generators.modules.conftest import tiny_vae  # noqa: F401  (a fixture)


class Watched(torch.nn.Module):
    def forward(self, images):
        if images.shape[-1] == 32:  # A patch, and no trial.
            self.on_patch()
        return images / 2 + torch.rand(()) / 4

    def on_patch(self):
        pass


def build(photos, out, workers=2, **subsets):
    subsets["net"] = generators.from_module(Watched(), context=0)
    tables = {f"2afc/val/{name}": {"rows": 18, "distortion": d} for name, d in subsets.items()}
    manifest = {"size": 32, "subsets": tables}
    return bapps.build(manifest, out, photos=photos, workers=workers, device="cpu")


def workers():
    children = psutil.Process().children()
    alive = (child for child in children if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in alive if "--process-name" in child.cmdline()]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(executors, "_DEVICES_OF_EACH_WORKER", ())


def test_workers_share_one_copy_and_give_the_same_rows(photos, tmp_path, monkeypatch, tiny_vae):  # noqa: F811
    def note(network):
        calls.add((id(network), threading.current_thread()))

    calls, round_trip = set(), vae._Autoencoder.round_trip
    monkeypatch.setattr(Watched, "on_patch", note)
    monkeypatch.setattr(vae._Autoencoder, "round_trip", lambda *a: note(a[0]) or round_trip(*a))
    autoencoder = {"name": "vae", "model": str(tiny_vae)}
    build(photos, tmp_path / "each", workers=1, vae=autoencoder)
    assert not calls

    monkeypatch.setattr(executors, "_DEVICES_OF_EACH_WORKER", ())
    store = build(photos, tmp_path / "shared", vae=autoencoder)
    assert [thread for _, thread in calls] == [threading.current_thread()] * 2
    assert contents(tmp_path / "shared") == contents(tmp_path / "each")

    built = calls.copy()
    calls.clear()
    assert bapps.verify(store, replay=True, photos=photos, workers=1, device="cpu").faults == []
    assert calls == built


@pytest.mark.skipif(not psutil.LINUX, reason="it reads the workers' memory maps")
@pytest.mark.usefixtures("as_on_a_gpu")
def test_no_worker_loads_torch_and_nothing_listens(photos, tmp_path, monkeypatch):
    def look(_):
        for worker in workers():
            libraries.update(part.path for part in worker.memory_maps())
        addresses.update(each.laddr for each in sockets_of(psutil.Process(), "all"))

    before = {each.laddr for each in sockets_of(psutil.Process(), "all")}
    libraries, addresses = set(), set()
    monkeypatch.setattr(Watched, "on_patch", look)
    build(photos, tmp_path / "out", workers=1)
    assert libraries
    assert not [name for name in libraries if "libtorch" in name]
    assert addresses - before <= {""}


def fail(_):
    raise RuntimeError("no such size")


def press_ctrl_c(_):
    raise KeyboardInterrupt


def kill_a_worker(network):
    network.on_patch = lambda: None  # Once is enough.
    workers()[0].kill()


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize(
    ("mishap", "error", "message"),
    [
        (fail, ValueError, "no such size"),
        (press_ctrl_c, KeyboardInterrupt, None),
        (kill_a_worker, ChildProcessError, "a worker was killed"),
    ],
)
def test_a_mishap_in_a_shared_call_ends_the_build_and_its_workers(
    photos, tmp_path, monkeypatch, mishap, error, message
):
    monkeypatch.setattr(Watched, "on_patch", mishap)
    with pytest.raises(error, match=message):
        build(photos, tmp_path / "out")
    assert not workers()


def test_the_host_does_not_wait_to_answer_a_worker_that_is_gone():
    host = placement.Host(executors.multiprocessing.get_context())
    with host.pipe:
        with host.line.pipe:
            host.line.pipe.send(_large_result)
        host.serve(1)
        host.serve(1)
        assert _large_result.calls == 1


def _large_result():
    _large_result.calls = getattr(_large_result, "calls", 0) + 1
    return bytes(2**24)


def test_a_device_that_is_not_there_is_refused_at_once(manifest, tmp_path):
    with pytest.raises(bapps.BappsError, match="cannot use the device 'cuda:99'"):
        bapps.build(manifest, tmp_path / "out", device="cuda:99")
    assert not (tmp_path / "out").exists()
