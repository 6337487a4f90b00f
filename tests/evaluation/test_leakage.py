"""A metric is never scored on rows that it was trained on."""

import functools
import json
import shutil
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import bapps
from bapps import BappsError
from bapps.learning.loop import Settings
from bapps.metrics.pretrained import SHIPPED
from bapps.store.folder import Store
from bapps.store.labels import HUMAN, Labels
from tests.evaluation.conftest import gap

SUBSET = "2afc/val/a"
VERSION_1 = Path(__file__).parents[1] / "store" / "version_1"
QUICK = {"backbone": "mini", "settings": Settings(1)}


@pytest.fixture(scope="module")
def rows(make_triplets):
    return make_triplets(20, size=64) | {"judge": np.random.default_rng(0).integers(2, size=20)}


@pytest.fixture(scope="module")
def root(tmp_path_factory, make_store, rows):
    return make_store(tmp_path_factory.mktemp("data"), {SUBSET: rows}).root


@pytest.fixture(scope="module")
def trained(root, tmp_path_factory):
    return bapps.train(root, tmp_path_factory.mktemp("metric") / "m.safetensors", **QUICK)


def test_only_the_held_out_rows_are_scored_for_every_metric(root, trained, tmp_path):
    renamed = shutil.copy(trained, tmp_path / "other-name")
    result = bapps.evaluate(["l2", renamed], root)
    assert [score.rows for score in result.scores] == [4, 4]
    assert result.score(metric="other-name") == trained["curve"][-1]["score"]
    assert result.trained_on == {SUBSET: 16}
    assert f"trained on them: 16 of {SUBSET}" in str(result)


def test_a_copy_with_other_names_and_swapped_sides_is_recognised(
    trained, rows, make_store, tmp_path
):
    copy = {"ref": rows["ref"], "p0": rows["p1"], "p1": rows["p0"], "judge": 1 - rows["judge"]}
    store = make_store(tmp_path, {"2afc/test/b": {key: copy[key][::-1] for key in copy}})
    assert bapps.evaluate(trained, store).trained_on == {"2afc/test/b": 16}


def test_a_copy_in_the_published_view_is_recognised_both_ways(root, trained, tmp_path, monkeypatch):
    monkeypatch.setenv("BAPPS_CACHE", str(tmp_path / "cache"))
    bapps.export(root, tmp_path / "folders", format="folders")
    # Without its description, the export is a plain official folder.
    official = shutil.copytree(tmp_path / "folders" / "2afc", tmp_path / "official" / "2afc").parent
    result = bapps.evaluate(trained, official)
    assert (result.scores[0].view, result.trained_on) == ("published", {SUBSET: 16})
    other = bapps.train(official, tmp_path / "m", **QUICK)
    assert bapps.evaluate(other, root).trained_on == {SUBSET: 16}


def test_a_module_that_holds_the_metric_is_recognised(root, trained):
    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = bapps.metric(trained, value_range=(0, 1))

        def forward(self, x, y):
            return 2 * self.inner(x, y)

    assert bapps.evaluate(Wrapper(), root, value_range=(0, 1)).trained_on == {SUBSET: 16}


def test_a_function_that_wraps_the_metric_is_recognised(root, trained, tmp_path):
    inner = bapps.metric(trained, value_range=(0, 1))
    several = {"inner": inner}

    def doubled(x, y):
        return 2 * inner(x, y)

    config = types.SimpleNamespace(metric=inner)

    @functools.cache
    def loaded():
        return bapps.metric(trained, value_range=(0, 1))

    class UsesAnOutsider(torch.nn.Module):
        def forward(self, x, y):
            return config.metric(x, y)

    def in_a_thread(x, y):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(inner, x, y).result()

    wrappers = [
        lambda x, y: config.metric(x, y),
        lambda x, y: loaded()(x, y),
        UsesAnOutsider(),
        in_a_thread,
        torch.compile(inner, backend="eager"),
        lambda x, y: inner.layers(x, y)[:, 2],
        lambda x, y: inner.map(x, y).amax((1, 2)),
        lambda x, y: inner.distances([x, y])[0],
        doubled,
        inner.forward,
        lambda x, y: doubled(x, y) + 1,
        lambda x, y, metric=inner: metric(x, y),
        lambda x, y: several["inner"](x, y),
        functools.partial(lambda metric, x, y: metric(x, y), inner),
        torch.no_grad()(doubled),
    ]
    for wrapper in wrappers:
        assert bapps.evaluate(wrapper, root, value_range=(0, 1)).trained_on == {SUBSET: 16}
    (tmp_path / "mine.py").write_text(
        f"import bapps\nm = bapps.metric({str(trained.path)!r}, value_range=(0, 1))\n"
        "def f(x, y): return m(x, y)"
    )
    from_a_file = bapps.evaluate(f"{tmp_path}/mine.py:f", root, value_range=(0, 1))
    assert from_a_file.trained_on == {SUBSET: 16}
    unrelated = bapps.evaluate(lambda x, y, unused=inner: gap(x, y), root, value_range=(0, 1))
    assert unrelated.trained_on == {}


@pytest.mark.filterwarnings("ignore")
def test_a_graph_of_the_metric_is_recognised(root, trained, tmp_path):
    inner, pair = bapps.metric(trained, value_range=(0, 1)), tuple(torch.rand(2, 1, 3, 64, 64))
    graphs = [torch.export.export(inner, pair).module()]
    if hasattr(torch.jit, "trace"):  # torch 2.16 has no TorchScript.
        torch.jit.trace(inner, pair).save(tmp_path / "traced.pt")
        graphs.append(torch.jit.load(tmp_path / "traced.pt"))
    for graph in graphs:

        def pair_by_pair(x, y, graph=graph):
            return graph(x[:1], y[:1])

        assert bapps.evaluate(pair_by_pair, root, value_range=(0, 1)).trained_on == {SUBSET: 16}


def test_training_further_remembers_both_runs(root, trained, small, tmp_path):
    further = bapps.train(small, tmp_path / "m", backbone=trained, settings=Settings(1))
    result = bapps.evaluate(further, [root, small])
    assert result.trained_on == {SUBSET: 16, "2afc/train/mix": 24}
    fresh = bapps.train(
        small, tmp_path / "n", backbone=trained, mode="scratch", settings=Settings(1)
    )
    assert bapps.evaluate(fresh, root).trained_on == {}


def test_with_no_other_rows_there_is_no_score(small, tmp_path):
    with pytest.raises(BappsError, match="all 24 labelled rows are left out"):
        bapps.evaluate(bapps.train(small, tmp_path / "m", **QUICK), small, only="*/train/*")


@pytest.fixture
def old(tmp_path):
    """The header is what the first release wrote on training with `VERSION_1`'s labels of l2."""
    header = json.loads((Path(__file__).parent / "version_1_header.json").read_text())
    weights = safetensors.torch.load_file(SHIPPED / "mini.safetensors")
    safetensors.torch.save_file(weights, tmp_path / "old", {"bapps": json.dumps(header)})
    return tmp_path / "old"


def test_a_version_1_file_is_scored_on_its_held_out_rows(old, small, tmp_path):
    result = bapps.evaluate(old, VERSION_1, only="2afc", labels="model:l2")
    assert result.trained_on == {"2afc/val/mix": 5}
    assert result.score() == pytest.approx(
        bapps.learning.checkpoint.read_record(old)["curve"][0]["score"]
    )
    further = bapps.train(small, tmp_path / "m", backbone=old, settings=Settings(1))
    result = bapps.evaluate(further, VERSION_1, only="2afc", labels="model:l2")
    assert result.trained_on == {"2afc/val/mix": 5}


def test_a_version_1_file_whose_labels_are_gone_still_knows_its_dataset(old, tmp_path):
    store = Store(shutil.copytree(VERSION_1, tmp_path / "data", ignore=lambda *_: ["labels"]))
    names = store.rows("2afc").table["name"]
    store.write_labels(HUMAN, "2afc/val/mix", Labels(names, np.ones(6), np.ones(6), "test data"))
    with pytest.raises(BappsError, match="all 6 labelled rows are left out"):
        bapps.evaluate(old, store, only="2afc")


def test_a_version_1_file_warns_of_what_it_cannot_tell(old, small, capsys):
    bapps.evaluate("mini", small)
    assert "warning" not in capsys.readouterr().err
    assert bapps.evaluate(old, small).trained_on == {}
    assert "cannot tell whether these are the same rows" in capsys.readouterr().err
