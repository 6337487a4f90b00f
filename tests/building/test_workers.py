"""What real worker processes need: the user's code, and few open files."""

import resource

from tests.building.conftest import contents

CACHING_PLUGIN = """
import functools, threading
from pathlib import Path
from distortions import Graded, Operator

@functools.cache
def model():
    with Path("loads").open("a") as loads:
        loads.write("x")
    return threading.Lock()  # Like many a model, it cannot be pickled.

class Halved(Operator):
    levels = Graded(2, 120)

    @staticmethod
    def apply(image, levels):
        with model():
            return image // 2 + levels
"""


def test_a_plugins_cached_model_is_loaded_once_a_worker(photos, tmp_path, cli):
    (tmp_path / "mine.py").write_text(CACHING_PLUGIN)
    (tmp_path / "m.toml").write_text(
        'plugins = ["mine.py"]\n[subsets."2afc/val/a"]\nrows = 18\ndistortion = "halved"'
    )
    options = "--photos", photos, "--workers", 1, "--no-validate"
    cli("build", "m.toml", "-o", "out", *options, cwd=tmp_path)
    assert len(list((tmp_path / "out").rglob("*.h5"))) > 2
    assert (tmp_path / "loads").read_text() == "x"


def test_more_subsets_than_open_files(photos, tmp_path, cli):
    tables = (f'[subsets."2afc/val/{n}"]\nrows = 1\ndistortion = "contrast"' for n in range(70))
    (tmp_path / "m.toml").write_text("\n".join(["size = 8", *tables]))
    cli(
        *("build", tmp_path / "m.toml", "-o", tmp_path / "out", "--photos", photos),
        *("--workers", 1, "--no-validate"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert len(contents(tmp_path / "out")) == 70
