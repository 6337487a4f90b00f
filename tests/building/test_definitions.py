"""A subset has one definition, however presets, plugins and libraries change."""

import hashlib
import json
import shutil

import numpy as np
import pytest

import bapps
import distortions
from bapps.building import missing_rows, plugins, replay, worker
from bapps.building.manifest import shipped_manifests
from bapps.building.request import read_request
from bapps.store.record import Record
from distortions.registry import PRESETS
from tests.building.conftest import contents

pytestmark = pytest.mark.usefixtures("in_process")

VAL = "2afc/val/a"
BEGUN_IN_VERSION_1 = Record(seed=0)
PLUGIN = """
import numpy as np
from distortions import Graded, Operator

class Dimmed(Operator):
    levels = Graded(2, 120)

    @staticmethod
    def apply(image, levels):
        return np.maximum(image, levels) - levels
"""
EDITS = {
    "what it does": PLUGIN.replace("- levels", "- 1"),
    "what it draws": PLUGIN.replace("120", "60"),
    "its strongest tenth": PLUGIN.replace("- levels", "- levels + (levels > 90)"),
}


@pytest.fixture(autouse=True)
def forgetting_plugins():
    before = dict(distortions.registry.OPERATORS), dict(PRESETS)
    yield
    for registry, entries in zip((distortions.registry.OPERATORS, PRESETS), before, strict=True):
        registry.clear()
        registry.update(entries)
    forget_workers_caches()


def forget_workers_caches():
    """Real workers end with their build, but the thread of `in_process` shares this process."""
    worker._load.cache_clear()
    plugins._register.cache_clear()


def asking_for(distortion, subset=VAL, **settings):
    return {"size": 16, "subsets": {subset: {"rows": 40, "distortion": distortion}}} | settings


def files_of(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return tmp_path / "mine.py"


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("subset", [VAL, "jnd/val/new"])
def test_an_edited_plugin_is_refused_before_anything_is_written(
    plugin, photos, tmp_path, edit, subset
):
    options = {"out": tmp_path / "out", "photos": photos, "plugins": plugin}
    before = files_of(bapps.build(asking_for({"one_of": ["dimmed", "jpeg"]}), **options).root)
    plugin.write_text(EDITS[edit])
    with pytest.raises(bapps.BappsError, match=r"no longer come out the same.* through dimmed"):
        bapps.build(asking_for({"one_of": ["dimmed", "jpeg"]}, subset), scale=2, **options)
    assert files_of(tmp_path / "out") == before


def test_an_edit_that_changes_a_single_row_is_refused(plugin, photos, tmp_path):
    def build(rows):
        forget_workers_caches()
        manifest = {"size": 16, "subsets": {VAL: {"rows": rows, "distortion": "dimmed"}}}
        return bapps.build(manifest, tmp_path / "out", photos=photos, plugins=plugin)

    ds = bapps.load(build(400))
    # The last row of the last shard is the one that a sample reaches last.
    last = int(np.lexsort((ds.rows.table["position"], ds.rows.table["shard"]))[-1])
    patch = ds[last]["ref"].permute(1, 2, 0).numpy().tobytes()
    plugin.write_text(PLUGIN.replace("- levels", f"- levels + (image.tobytes() == {patch!r})"))
    with pytest.raises(bapps.BappsError, match=r"of 400 stored rows .* through dimmed"):
        build(410)


def test_all_rows_are_checked_only_once_after_an_edit(plugin, photos, tmp_path, monkeypatch):
    def rows_checked(rows):
        checked.clear()
        manifest = {"size": 16, "subsets": {VAL: {"rows": rows, "distortion": "dimmed"}}}
        bapps.build(manifest, tmp_path / "out", photos=photos, plugins=plugin)
        return len(checked)

    def counting(rows, positions, made, compare=replay._drifts):
        checked.update(rows.ids(positions))
        return compare(rows, positions, made)

    checked = set()
    monkeypatch.setattr(replay, "_drifts", counting)
    assert [rows_checked(100), rows_checked(110)] == [0, 2]
    plugin.write_text(PLUGIN + "# A harmless edit.")
    assert [rows_checked(120), rows_checked(130)] == [110, 2]


def test_a_build_does_not_resume_with_an_edited_plugin(plugin, photos, tmp_path, monkeypatch):
    def build(out="out"):
        return bapps.build(asking_for("dimmed"), tmp_path / out, photos=photos, plugins=plugin)

    def keep_and_stop(*arguments, keep=missing_rows.Journal.keep):
        keep(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(missing_rows.Journal, "keep", keep_and_stop)
        build()
    plugin.write_text(EDITS["what it does"])
    with pytest.raises(bapps.BappsError, match="through dimmed"):
        build()
    plugin.write_text(PLUGIN + "# A harmless edit.")
    assert contents(build().root) == contents(build("at-once").root)


def test_lost_rows_are_not_replaced_by_an_edited_plugins(plugin, photos, tmp_path):
    def build():
        return bapps.build(asking_for("dimmed"), tmp_path / "out", photos=photos, plugins=plugin)

    before = contents(build().root)
    shutil.rmtree(tmp_path / "out/shards")
    plugin.write_text(EDITS["what it does"])
    with pytest.raises(bapps.BappsError, match="rebuilt with other pixels"):
        build()
    assert not bapps.verify(tmp_path / "out")
    plugin.write_text(PLUGIN)
    forget_workers_caches()
    assert contents(build().root) == before


def test_another_manifest_needs_no_plugin_that_it_does_not_use(plugin, photos, tmp_path):
    bapps.build(asking_for("dimmed"), tmp_path / "out", photos=photos, plugins=plugin, scale=0.1)
    del distortions.registry.OPERATORS["dimmed"]
    store = bapps.build(asking_for("jpeg", "jnd/val/a"), tmp_path / "out", photos=photos, scale=0.1)
    assert store.count("jnd/val/a") == 4


def test_a_subset_that_is_not_asked_for_needs_neither_its_network_nor_its_plugin(
    plugin, photos, tmp_path
):
    manifest = asking_for("jpeg")
    manifest["subsets"]["2afc/train/b"] = {"rows": 8, "size": 24, "distortion": "dimmed"}
    store = bapps.build(manifest, tmp_path / "out", photos=photos, only=VAL)
    assert list(store.index.record.designs) == [VAL]
    bapps.build(manifest, tmp_path / "out", photos=photos, plugins=plugin)
    at_once = bapps.build(manifest, tmp_path / "at-once", photos=photos, plugins=plugin)
    assert contents(tmp_path / "out") == contents(at_once.root)


def test_swapped_weights_are_refused(photos, tmp_path):
    from generators import read_zoo

    smallest = sorted(read_zoo(), key=lambda generator: generator.path.stat().st_size)[:2]
    (tmp_path / "zoo").mkdir()
    manifest = asking_for({"chain": [{"name": "cnn", "zoo": tmp_path / "zoo"}, "gaussian_noise"]})
    shutil.copy(smallest[0].path, tmp_path / "zoo/mine.safetensors")
    bapps.build(manifest, tmp_path / "out", photos=photos, scale=0.05)
    shutil.copy(smallest[1].path, tmp_path / "zoo/mine.safetensors")
    with pytest.raises(bapps.BappsError, match=r"sha256\[0\] was"):
        bapps.build(manifest, tmp_path / "out", photos=photos)


def test_a_dataset_keeps_a_preset_that_a_later_release_changes(photos, tmp_path, monkeypatch):
    at_once = bapps.build(asking_for("extended"), tmp_path / "at-once", photos=photos, scale=0.2)
    bapps.build(asking_for("extended"), tmp_path / "out", photos=photos, scale=0.1)
    monkeypatch.setitem(PRESETS, "extended", PRESETS["traditional"])
    bapps.build(asking_for("extended"), tmp_path / "out", photos=photos, scale=0.2)
    assert contents(tmp_path / "out") == contents(at_once.root)
    with pytest.raises(bapps.BappsError, match="built with other settings"):
        bapps.build(
            asking_for({"name": "extended", "severity": 1}), tmp_path / "out", photos=photos
        )


def test_a_users_own_preset_may_not_change(photos, tmp_path):
    distortions.register_preset("my_mixture", lambda: distortions.get("jpeg"))
    bapps.build(asking_for("my_mixture"), tmp_path / "out", photos=photos, scale=0.1)
    distortions.register_preset("my_mixture", lambda: distortions.get("webp"))
    with pytest.raises(bapps.BappsError, match='was "jpeg", and is now "webp"'):
        bapps.build(asking_for("my_mixture"), tmp_path / "out", photos=photos)


# The hashes below were taken with release 0.1.0, which wrote format version 1.


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("demo", "6ebfd97efabd"),
        ("paper", "830983180465"),
        ("extended", "1bd2d47871fb"),
        ("realesrgan", "36b92d312b93"),
        ("mini", "ae9fc4619295"),
    ],
)
def test_a_shipped_manifest_means_to_an_old_dataset_what_it_meant(name, expected):
    designs = read_request(shipped_manifests()[name], BEGUN_IN_VERSION_1).record.designs
    fields = "pool", "size", "margin", "distortion", "interpolation"
    assert digest({n: [getattr(d, f) for f in fields] for n, d in designs.items()}) == expected
    assert {(design.patches, design.run) for design in designs.values()} == {("uniform", 1)}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"name": "superres", "factor": [2, 4]}, "7a121d71a97c"),
        ({"name": "superres", "factor": 3}, "d2d8aafc147c"),
        ({"name": "deblur", "kernel": "defocus", "radius": 2}, "d228792437c4"),
        ({"name": "color", "solvers": ["unrestored", "cnn"]}, "7f4fc228dddb"),
        ({"name": "cnn", "task": "denoise"}, "7b69d27da01a"),
        (
            {
                "chain": [
                    {"name": "extended", "severity": 0.5},
                    {"one_of": ["color", "traditional"], "shared": True},
                ]
            },
            "00dbc2f92072",
        ),
    ],
)
def test_a_preset_with_options_means_to_an_old_dataset_what_it_meant(spec, expected):
    request = read_request(asking_for(spec), BEGUN_IN_VERSION_1)
    assert digest(request.record.designs[VAL].distortion) == expected
