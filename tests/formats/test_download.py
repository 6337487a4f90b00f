import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bapps import BappsError
from bapps.formats.download import download
from bapps.formats.importing import import_dataset
from bapps.store.folder import Store
from tests.formats.layouts import snapshot, write_archive, write_subset


class Mirror(BaseHTTPRequestHandler):
    """Serves `server.files` with ranges, as S3 does. It hangs up early while `server.drops`."""

    def do_GET(self):
        data = self.server.files.get(self.path.lstrip("/"))
        if data is None:
            return self.send_error(404)
        etag, start = f'"{hashlib.md5(data).hexdigest()}"', 0
        if self.headers["If-Range"] == etag:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("ETag", etag)
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        return self.wfile.write(data[start : -1000 if self.server.drops else None])

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    root = tmp_path_factory.mktemp("archives")
    write_subset(root / "twoafc_val/val/cnn", 3)
    write_subset(root / "twoafc_train/train/mix", 1, votes=2)
    for name in ("traditional", "cnn"):
        write_subset(root / "jnd/jnd/val" / name, 1, jnd=True, votes=3)
    return [write_archive(root / f"{tree.name}.tar.gz", tree) for tree in list(root.iterdir())]


@pytest.fixture
def mirror(archives):
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files = {path.name: path.read_bytes() for path in archives}
        server.url, server.starts, server.drops = (
            f"http://127.0.0.1:{server.server_port}",
            [],
            False,
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_all_parts_arrive_and_no_archive_stays(mirror, archives, tmp_path, cache, cli):
    cli("download", "all", "-o", tmp_path / "out", "--url", mirror.url)
    import_dataset(archives, tmp_path / "imported")
    assert len(Store(tmp_path / "out").subsets()) == 4
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "imported")
    assert not list(cache.rglob("*.tar.*"))


def test_a_part_at_hand_is_fetched_again_only_to_repair_it(mirror, tmp_path):
    url = f"{mirror.url}/jnd.tar.gz"
    download("jnd", tmp_path, url=url)
    assert set(download("jnd", tmp_path, url=url).outcomes.values()) == {"unchanged"}
    with pytest.raises(BappsError, match="already has a different jnd/val"):
        download("jnd", tmp_path, url=url, resample="nearest")
    assert len(mirror.starts) == 1
    next((tmp_path / "shards").rglob("*.h5")).unlink()
    assert "repaired" in download("jnd", tmp_path, url=url).outcomes.values()


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_broken_download_goes_on_unless_the_file_changed(mirror, tmp_path, is_replaced):
    mirror.drops = True
    with pytest.raises(BappsError, match="run the command again"):
        download("val", tmp_path / "out", url=mirror.url)
    assert not (tmp_path / "out").exists()
    mirror.drops = False
    if is_replaced:
        mirror.files["twoafc_val.tar.gz"] = mirror.files["twoafc_train.tar.gz"]
    subsets = list(download("val", tmp_path / "out", url=mirror.url).outcomes)
    assert subsets == ["2afc/train/mix" if is_replaced else "2afc/val/cnn"]
    assert (mirror.starts[1] == 0) == is_replaced


def test_a_wrong_answer_is_named_and_not_kept(mirror, tmp_path):
    with pytest.raises(BappsError, match=r"answered 404.*--url"):
        download("val", tmp_path / "out", url=f"{mirror.url}/moved")
    good, mirror.files["jnd.tar.gz"] = mirror.files["jnd.tar.gz"], b"<html>Sign in</html>"
    with pytest.raises(BappsError, match="damaged archive"):
        download("jnd", tmp_path / "out", url=mirror.url)
    assert not (tmp_path / "out").exists()
    mirror.files["jnd.tar.gz"] = good
    assert len(download("jnd", tmp_path / "out", url=mirror.url).outcomes) == 2


def test_bad_input_is_refused_before_any_request(mirror, tmp_path):
    (tmp_path / "mine.txt").write_text("keep")
    with pytest.raises(BappsError, match="holds other files"):
        download("val", tmp_path, url=mirror.url)
    with pytest.raises(BappsError, match="did you mean 'val'"):
        download("vall", tmp_path / "out", url=mirror.url)
    assert mirror.starts == []


def test_a_mirror_may_keep_every_part_in_one_tgz(mirror, tmp_path):
    write_subset(tmp_path / "tree/2afc/val/cnn")
    write_subset(tmp_path / "tree/jnd/val/cnn", jnd=True, votes=3)
    mirror.files["bapps.tgz"] = write_archive(tmp_path / "a.tar.gz", tmp_path / "tree").read_bytes()
    url = f"{mirror.url}/bapps.tgz"
    assert download("val", tmp_path / "val", url=url).subsets() == ["2afc/val/cnn"]
    assert download("all", tmp_path / "all", url=url).subsets() == ["2afc/val/cnn", "jnd/val/cnn"]
