"""Finding and fetching trunks. Every address here is a server on loopback."""

import hashlib
import io
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import safetensors.torch
import torch

import bapps
from bapps import BappsError
from bapps.metrics import Trunk, WeightsUnavailable, at_hand, pretrained

NAME = "squeezenet1_1"


@pytest.fixture(scope="module")
def state():
    return Trunk("squeeze").state_dict()


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """An empty machine, and a publisher that has nothing until `publish` is called."""
    for variable in ("BAPPS_WEIGHTS", "BAPPS_CACHE", "TORCH_HOME"):
        (tmp_path / variable).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / variable))

    class Publisher(BaseHTTPRequestHandler):
        def do_GET(self):
            ranges.append(self.headers["Range"])
            self.send_response(200 if site.body else 404)
            self.end_headers()
            self.wfile.write(site.body)

    def publish(body, **fields):
        site.body = body
        digest = hashlib.sha256(body[: fields.get("length")]).hexdigest()
        url = f"http://127.0.0.1:{site.server_port}/weights"
        source = original._replace(**{"url": url, "sha256": digest, **fields})
        monkeypatch.setitem(pretrained.SOURCES, NAME, source)

    original, ranges = pretrained.SOURCES[NAME], []
    with HTTPServer(("127.0.0.1", 0), Publisher) as site:
        site.publish, site.ranges = publish, ranges
        publish(b"")
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield site
        site.shutdown()


def as_pth(content, zipped=True):
    file = io.BytesIO()
    torch.save(content, file, _use_new_zipfile_serialization=zipped)
    return file.getvalue()


def assert_loads(state):
    torch.testing.assert_close(bapps.metric("lpips-squeeze").backbone.state_dict(), state)


def test_a_trunk_is_fetched_once_and_its_classifier_dropped(server, state):
    server.publish(as_pth({**state, "classifier.1.bias": torch.ones(3)}))
    assert not at_hand("lpips-squeeze")
    assert not server.ranges
    assert_loads(state)
    assert at_hand("lpips-squeeze")
    assert_loads(state)
    assert len(server.ranges) == 1
    assert safetensors.torch.load_file(pretrained.find_trunk(NAME)).keys() == state.keys()


def test_only_the_start_of_a_large_file_is_asked_for_and_kept(server, state):
    body = safetensors.torch.save({**state, "head.weight": torch.ones(100)})
    server.publish(body, length=len(body) - 400, decode=pretrained.SOURCES["vgg16"].decode)
    assert_loads(state)
    assert server.ranges == [f"bytes=0-{len(body) - 401}"]


@pytest.mark.parametrize(("body", "cause"), [(b"", "404"), (b"other bytes", "SHA-256")])
def test_a_failed_fetch_says_why_and_how_to_supply_the_weights(server, body, cause):
    server.publish(body, sha256="0" * 64)
    with pytest.raises(WeightsUnavailable, match=f"{cause}.*{NAME}.pth.*BAPPS_WEIGHTS") as caught:
        bapps.metric("squeeze")
    assert "\n" not in str(caught.value)
    assert len(server.ranges) == 1
    assert not at_hand("squeeze")


@pytest.mark.parametrize(
    ("place", "encode"),
    [
        (f"BAPPS_WEIGHTS/{NAME}.safetensors", safetensors.torch.save),
        (f"BAPPS_WEIGHTS/{NAME}.pth", as_pth),
        ("BAPPS_WEIGHTS/squeezenet1_1-b8a52dc0.pth", as_pth),
        ("TORCH_HOME/hub/checkpoints/squeezenet1_1-b8a52dc0.pth", as_pth),
    ],
)
def test_weights_on_the_machine_need_no_request(server, state, tmp_path, place, encode):
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / place).write_bytes(encode(state))
    assert_loads(state)
    assert not server.ranges


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("features.0.bias", None),
        ("features.0.bias", torch.ones(5)),
        ("features.0.bias", "text"),
        ("features.99.bias", torch.ones(5)),
    ],
)
def test_wrong_or_missing_keys_are_an_error(state, tmp_path, key, value):
    altered = {name: given for name, given in {**state, key: value}.items() if given is not None}
    (tmp_path / "BAPPS_WEIGHTS" / f"{NAME}.pth").write_bytes(as_pth(altered))
    with pytest.raises(BappsError, match=f"{NAME}.pth does not hold .*{key}"):
        bapps.metric("squeeze")


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>Not found</html>",
        as_pth(1),
        as_pth({})[:-30],
        as_pth({"a": torch.ones(9)}, zipped=False)[:-8],
    ],
    ids=["empty", "a web page", "a number", "cut", "old and cut"],
)
def test_a_damaged_file_is_named(tmp_path, suffix, body):
    (tmp_path / "BAPPS_WEIGHTS" / f"{NAME}{suffix}").write_bytes(body)
    with pytest.raises(BappsError, match=f"{NAME}{suffix} is damaged"):
        bapps.metric("squeeze")


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_weights_file_is_not_run(tmp_path, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "BAPPS_WEIGHTS" / f"{NAME}.pth").write_bytes(
        as_pth({"features.0": MakesAFolder()}, zipped)
    )
    with pytest.raises(BappsError, match="not a plain file of tensors"):
        bapps.metric("squeeze")
    assert not (tmp_path / "made").exists()


def test_the_format_from_before_zip_archives_needs_no_help_from_torch(server, state, tmp_path):
    server.publish(as_pth(state, zipped=False))
    assert_loads(state)
    whole = torch.arange(24.0).view(4, 6)
    tensors = {"part": whole[1:].T, "count": torch.tensor(3), "learnt": torch.nn.Parameter(whole)}
    (tmp_path / "old.pth").write_bytes(as_pth(tensors | {"note": "text"}, zipped=False))
    torch.testing.assert_close(pretrained.read_tensors(tmp_path / "old.pth"), tensors)
