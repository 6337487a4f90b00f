"""However the user's code reaches a build, an edit that changes any stored row is refused.

The script has real workers, since only those import the user's files anew.
"""

import subprocess
import sys

import pytest
import torch

import bapps
import distortions
import generators
from distortions.registry import OPERATORS

VAL = "2afc/val/a"
# An edit of the helper changes only the rows of the highest levels, which no small sample has.
HELPER = """
with open("limit.txt") as file:
    LIMIT = int(file.read())

def dimmed(image, levels):
    return image // 2 + levels + (levels > min(LIMIT, {}))
"""
SCRIPT = """
import sys
import bapps
from distortions import Graded, Operator

class Dimmed(Operator):
    levels = Graded(2, 120)

    @staticmethod
    def apply(image, levels):
        import helper  # Only the workers ever load it.

        with open("calls", "a") as calls:
            calls.write("x")
        return helper.dimmed(image, levels)

rows = int(sys.argv[1])
manifest = {"size": 16, "subsets": {"2afc/val/a": {"rows": rows, "distortion": "dimmed"}}}
bapps.build(manifest, "out", photos=sys.argv[2], workers=1)
"""


def test_files_that_a_scripts_operator_imports_and_reads_as_it_runs(photos, tmp_path):
    def run(rows):
        (tmp_path / "calls").write_text("")
        command = [sys.executable, "script.py", str(rows), photos]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        return done, len((tmp_path / "calls").read_text())

    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "helper.py").write_text(HELPER.format(1000))
    (tmp_path / "limit.txt").write_text("1000")
    assert run(200)[0].returncode == 0
    grown, calls = run(202)
    assert (grown.returncode, calls < 20) == (0, True)
    (tmp_path / "limit.txt").write_text("105")
    assert "of 202 stored rows no longer come out the same" in run(204)[0].stderr
    (tmp_path / "limit.txt").write_text("1000")
    (tmp_path / "helper.py").write_text(HELPER.format(105))
    assert "of 202 stored rows no longer come out the same" in run(204)[0].stderr


@pytest.mark.usefixtures("in_process")
def test_an_operator_whose_variable_changed_in_no_file(photos, tmp_path, monkeypatch):
    def build(rows, limit):
        class Limited(distortions.Operator):
            levels = distortions.Graded(2, 120)
            apply = staticmethod(lambda image, levels: image // 2 + min(levels, limit))

        manifest = {"size": 16, "subsets": {VAL: {"rows": rows, "distortion": Limited()}}}
        bapps.build(manifest, tmp_path / "out", photos=photos)

    try:
        build(200, limit=120)
        with pytest.raises(bapps.BappsError, match=r"of 200 stored rows .* through limited"):
            build(210, limit=105)
    finally:
        del OPERATORS["limited"]


@pytest.mark.usefixtures("in_process")
def test_a_network_whose_forward_changed_for_some_images(photos, tmp_path):
    def build(rows, odd_one):
        class Halving(torch.nn.Module):
            def forward(self, images):
                seen.append(images)
                is_odd = odd_one is not None and odd_one.equal(images)
                return images * (0.6 if is_odd else 0.5) + torch.rand(()) / 4

        network = generators.from_module(Halving(), context=0, name="halving")
        manifest = {"size": 16, "subsets": {VAL: {"rows": rows, "distortion": network}}}
        bapps.build(manifest, tmp_path / "out", photos=photos)

    seen = _Seen()
    build(60, None)
    with pytest.raises(bapps.BappsError, match=r"1 of 60 stored rows .* through module"):
        build(70, seen.latest[0])


@pytest.mark.usefixtures("in_process")
def test_an_unchanged_network_is_not_checked_in_full(photos, tmp_path, capfd):
    def build(rows):
        class Shifting(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.mean = torch.tensor(0.25)  # As in SwinIR, this is not among the weights.

            def forward(self, images):
                return images / 2 + self.mean * torch.rand(())

        networks.append(generators.from_module(Shifting(), context=0, name="shifting"))
        manifest = {"size": 16, "subsets": {VAL: {"rows": rows, "distortion": networks[-1]}}}
        bapps.build(manifest, tmp_path / "out", photos=photos)

    networks = []
    build(20)
    build(22)
    assert capfd.readouterr().err.count("Checking stored rows") == 1


PLUGIN = """
import dimming
from distortions import Graded, Operator

class Dimmed(Operator):
    levels = Graded(2, 120)
    apply = staticmethod(dimming.dimmed)
"""


def test_a_file_that_a_plugins_import_reads_before_the_workers_fork(photos, tmp_path, cli):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "dimming.py").write_text(HELPER.format(1000))
    (tmp_path / "limit.txt").write_text("1000")
    (tmp_path / "m.toml").write_text(
        f'size = 16\nplugins = ["mine.py"]\n[subsets."{VAL}"]\nrows = 200\ndistortion = "dimmed"'
    )
    build = "build", "m.toml", "-o", "out", "--photos", photos, "--workers", 1, "--no-validate"
    cli(*build, cwd=tmp_path)
    (tmp_path / "limit.txt").write_text("105")
    assert "of 200 stored rows no" in cli(*build, "--scale", 2, cwd=tmp_path, fails=True).stderr


class _Seen:
    """A class's own attribute is not pickled with its instances, so all copies share it."""

    latest = [None]  # noqa: RUF012

    def append(self, images):
        self.latest[0] = images
