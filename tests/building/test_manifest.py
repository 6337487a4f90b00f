import re

import numpy as np
import pytest

import bapps
import distortions
from bapps import BappsError
from bapps.building.manifest import shipped_manifests
from bapps.building.request import read_request
from tests.building.conftest import MANIFEST


@pytest.mark.parametrize("name", sorted(shipped_manifests()))
def test_shipped_manifests_are_valid(name):
    assert read_request(name).rows


def test_the_paper_manifest_has_the_papers_sizes():
    rows = read_request("paper").rows
    assert [rows[f"2afc/train/{n}"] for n in ("traditional", "cnn", "mix")] == [56600, 38100, 56600]
    assert sum(count for name, count in rows.items() if name.startswith("2afc/val")) == 36344
    assert rows["jnd/val/traditional"] == rows["jnd/val/cnn"] == 4800


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size", "sise", "sise: unknown key 'sise'; did you mean 'size'?"),
        ("rows = 60", "Rows = 60", 'subsets."2afc/train/traditional".Rows: unknown key'),
        ("rows = 60", "", 'subsets."2afc/train/traditional".rows is missing'),
        ("rows = 60", "rows = -1", "rows: should be greater than 0, not -1"),
        ("rows = 60", 'rows = "many"', "rows: should be a valid integer, not 'many'"),
        (
            '"traditional_jnd"',
            '{ chain = ["jpg"] }',
            "distortion.chain[0]: unknown distortion 'jpg'; did you mean 'jpeg'?",
        ),
        ('distortion = "traditional_jnd"', "", "needs exactly one of the keys"),
        ("jnd/val", "jnd/vall", "unknown split 'vall'; did you mean 'val'?"),
        ("jnd/val", "jdn/val", "did you mean 'jnd'?"),
        ("jnd/val/traditional", "jnd/../x", "KIND/SPLIT/NAME"),
        ("size = 32", "size 32", "is not TOML"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_nearest_choice(tmp_path, old, new, message):
    (tmp_path / "mine.toml").write_text(MANIFEST.replace(old, new))
    with pytest.raises(BappsError, match=f"mine.toml.*{re.escape(message)}"):
        read_request(tmp_path / "mine.toml")


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(BappsError, match="did you mean 'paper'"):
        read_request("papre")


def test_a_manifest_saved_on_windows_reads_the_same(tmp_path, manifest):
    (tmp_path / "m.toml").write_bytes(MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_request(tmp_path / "m.toml") == read_request(manifest)


def test_a_dict_is_a_manifest_and_may_hold_python_values(tmp_path):
    table = {"rows": np.int64(5), "distortion": distortions.get("jpeg", severity=(0.1, 0.2))}
    asked = read_request({"photos": tmp_path, "subsets": {"2afc/val/a": table}})
    assert (asked.rows, asked.photos) == ({"2afc/val/a": 5}, {None: [tmp_path]})
    assert asked.record.designs["2afc/val/a"].distortion == {"name": "jpeg", "severity": [0.1, 0.2]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"manifest": {"subset": {}}}, "the manifest: subset: unknown key"),
        ({"manifest": 5}, "a manifest is a path, a shipped name, a dict or a dataset, not int"),
        ({"manifest": "~nouser/x.toml"}, "there is no manifest ~nouser"),
        ({"photos": "~nouser/x"}, "there is no folder ~nouser"),
        ({"scale": 1e308}, "over the limit of 10,000,000,000 rows"),
        ({"scale": float("nan")}, "must be above 0"),
    ],
)
def test_bad_arguments_are_named(manifest, tmp_path, options, message):
    with pytest.raises(BappsError, match=message):
        bapps.build(**{"manifest": manifest, "out": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()
