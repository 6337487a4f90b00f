import json

import lpips
import numpy as np
import pytest
import torch

import bapps
from bapps import BappsError
from bapps.evaluation.labelling import label
from bapps.learning import checkpoint as workspace
from bapps.learning import loop, training
from bapps.learning.checkpoint import read_record
from bapps.learning.loop import Settings
from bapps.learning.training import train
from bapps.metrics import FeatureDistance, Trunk
from bapps.metrics.backbones import backbone_metric, untrained
from bapps.metrics.metric_file import save_metric
from bapps.store.folder import Store
from tests.triplets import as_batch

QUICK = Settings(epochs=2, batch_size=8)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A metric file with a backbone small enough to train in a test."""
    path = tmp_path_factory.mktemp("tiny") / "tiny.safetensors"
    backbone = untrained("mini", seed=5)
    # Three channels that answer to colour, and hardly to noise.
    backbone.layers[0].weight.data[:3] = (torch.eye(3) - 0.3)[..., None, None] / 6
    backbone.layers[0].bias.data[:3] = 0.5
    save_metric(FeatureDistance(backbone), path, {})
    return str(path)


@pytest.fixture(scope="module")
def hidden(tmp_path_factory, tiny, make_store, judged):
    """Votes from a weighting that uses only the backbone's three colour channels."""
    teacher = bapps.metric(tiny)
    teacher.weights.data[3:] = 0
    subsets = {"2afc/train/a": judged(400, 1, teacher), "2afc/val/a": judged(50, 2, teacher)}
    root = make_store(tmp_path_factory.mktemp("hidden"), subsets, shard_rows=400).root
    return root, judged(400, 3, teacher)


def score(metric, rows):
    sides = metric.triplet(*(as_batch(rows[column]) for column in ("ref", "p0", "p1")))
    return bapps.score_2afc(*sides, rows["judge"])


@pytest.mark.parametrize("mode", training.MODES)
def test_each_mode_learns_a_hidden_weighting(mode, hidden, tiny, tmp_path):
    root, unseen = hidden
    start = training.starting_point(tiny, mode, None, seed=0)
    settings = Settings(15, 20, rate=2e-2) if mode == "lin" else Settings(3, 10, rate=3e-3)
    record = train(root, tmp_path / "m", backbone=tiny, mode=mode, settings=settings)
    trained = bapps.metric(tmp_path / "m")

    assert score(trained, unseen) > score(start, unseen) + 0.03
    assert trained.weights.min() >= 0
    pairs = zip(start.backbone.parameters(), trained.backbone.parameters(), strict=True)
    assert {torch.equal(before, after) for before, after in pairs} == {mode == "lin"}
    # The curve is of the held-out rows, from the starting point to the metric that was saved.
    held_out = bapps.load(root, "2afc/val")
    ends = [bapps.evaluate(metric, held_out).score() for metric in (start, trained)]
    assert [record["curve"][epoch]["score"] for epoch in (0, -1)] == pytest.approx(ends)
    assert record["curve"][-1]["loss"] < record["curve"][1]["loss"]


@pytest.mark.parametrize(
    ("rows", "rate"), [(151_400, 1e-4), (10**7, 1e-4), (15_000, 1e-3), (5000, 3e-3), (300, 1e-2)]
)
def test_the_default_rate_follows_the_steps_and_is_the_papers_on_all_of_bapps(rows, rate):
    assert training.default_rate(Settings().steps(rows)) == pytest.approx(rate)


def test_the_defaults_learn_from_a_few_hundred_rows(hidden, tiny, tmp_path):
    root, unseen = hidden
    trained = train(root, tmp_path / "m", backbone=tiny)
    assert score(bapps.metric(trained), unseen) > score(bapps.metric(tiny), unseen) + 0.03
    stated = train(root, tmp_path / "n", backbone=tiny, epochs=1, rate=0.002)
    assert [each["settings"]["rate"] for each in (trained, stated)] == [0.01, 0.002]
    assert len(stated["curve"]) == 2


def test_the_command_trains_on_real_triplets_and_writes_for_lpips(cli, shared, tmp_path):
    output, curve, weights = (tmp_path / name for name in ("m.safetensors", "c.png", "m.pth"))
    sample = shared / "data" / "bapps-sample"
    result = cli("train", sample, "-o", output, "--curve", curve, "--lpips", weights)
    assert "on 5 held-out human rows" in result.stdout
    assert result.stderr.count("held-out score") == 11
    assert sorted(tmp_path.iterdir()) == [curve, weights, output]
    assert curve.read_bytes().startswith(b"\x89PNG")

    theirs = lpips.LPIPS(pnet_rand=True, model_path=weights, verbose=False)
    trunk = Trunk.pretrained("alex").parameters()
    for other, ours in zip(theirs.net.parameters(), trunk, strict=True):
        other.data.copy_(ours)
    batch = bapps.load(sample, value_range=(-1, 1))[:4]
    ours = bapps.metric(output, value_range=(-1, 1))
    assert ours.weights.std() > 0
    assert sum(bapps.evaluate(weights, sample).trained_on.values()) == 19
    expected = theirs(batch["ref"], batch["p0"]).flatten()
    torch.testing.assert_close(ours(batch["ref"], batch["p0"]), expected, rtol=1e-4, atol=0)


def test_the_file_records_backbone_data_and_label_origin(tmp_path, make_store, judged, tiny):
    root = make_store(tmp_path / "data", {"2afc/train/a": judged(10)}).root
    label(root, bapps.metric("ssim"))
    for name, labels, origin in [("a", None, "human"), ("b", "model:ssim", "model-labelled")]:
        train(root, tmp_path / name, backbone=tiny, labels=labels, settings=QUICK)
        record = read_record(tmp_path / name)
        assert record["labels"] == {"set": labels or "human", "origin": origin}
        assert record["data"]["fingerprint"] == Store(root).index.fingerprint
        assert (record["backbone"], record["architecture"]) == ("tiny.safetensors", "mini")
        assert str(tmp_path.parent) not in json.dumps(record)


class Killed(BaseException):
    pass


def kill_at(monkeypatch, owner, name, call):
    real, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(arguments)
        if len(calls) == call:
            raise Killed
        return real(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.mark.parametrize("mode", ["lin", "tune"])
def test_a_run_killed_within_an_epoch_resumes_exactly(mode, small, tiny, tmp_path, monkeypatch):
    options = {"backbone": tiny, "mode": mode, "settings": QUICK, "device": "cpu"}
    train(small, tmp_path / "unbroken", **options)
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    steps = kill_at(monkeypatch, training._Ranker, "learn", call=5)
    with pytest.raises(Killed):
        train(small, tmp_path / "resumed", **options)
    with pytest.raises(BappsError, match="unfinished run with other settings"):
        train(small, tmp_path / "resumed", backbone=tiny, mode=mode)
    train(small, tmp_path / "resumed", **options)
    assert len(steps) == 6 + 1
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "unbroken"]


def test_lin_sees_each_row_once_even_across_a_kill(small, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "ROWS_AT_A_TIME", 8)
    train(small, tmp_path / "unbroken", backbone=tiny)
    calls = kill_at(monkeypatch, training, "moments", call=4)
    with pytest.raises(Killed):
        train(small, tmp_path / "resumed", backbone=tiny)
    with (tmp_path / "resumed.unfinished" / "training.bin").open("ab") as file:
        file.write(b"half a row")
    train(small, tmp_path / "resumed", backbone=tiny)
    # Each start also measures one row, to learn the shape.
    assert [len(batches[0]) for _, batches in calls] == [1, 8, 8, 8, 1, 8]
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()


def test_nothing_is_overwritten(small, tiny, tmp_path):
    output = tmp_path / "m.safetensors"
    record = train(small, output, backbone=tiny, settings=QUICK)
    written = output.stat().st_mtime_ns
    assert train(small, output, backbone=tiny, settings=QUICK)["curve"] == record["curve"]
    (tmp_path / "notes").write_text("mine")
    for path in (output, tmp_path / "notes", tmp_path):
        with pytest.raises(BappsError, match="exists"):
            train(small, path, backbone=tiny)
    assert output.stat().st_mtime_ns == written
    (tmp_path / "n.unfinished").mkdir()
    (tmp_path / "n.unfinished" / "notes").write_text("mine")
    with pytest.raises(BappsError, match="holds other files"):
        train(small, tmp_path / "n", backbone=tiny)


def test_two_runs_do_not_share_an_output(small, tiny, tmp_path):
    with workspace.workspace(tmp_path / "m", {}), pytest.raises(BappsError, match="another bapps"):
        train(small, tmp_path / "m", backbone=tiny)


def test_scratch_needs_no_pretrained_weights(small, monkeypatch):
    monkeypatch.delattr(Trunk, "pretrained")
    start = training.starting_point("squeeze", "scratch", None, seed=0)
    expected = backbone_metric("random-squeeze").backbone.state_dict()
    torch.testing.assert_close(start.backbone.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "linear"}, "did you mean 'lin'"),
        ({"backbone": "ssim"}, "no channel weights"),
        ({"backbone": "alx"}, "did you mean 'alex'"),
        ({"labels": "model:l2"}, "unknown label set"),
        ({"device": "cuda:99"}, "device"),
        ({"mode": "tune", "settings": Settings(rate=1e30)}, "lower --rate"),
    ],
)
def test_bad_options_are_refused_and_leave_no_result(options, message, small, tiny, tmp_path):
    with pytest.raises(BappsError, match=message):
        train(small, tmp_path / "m", **{"backbone": tiny} | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("bad", [{"epochs": 0}, {"rate": np.nan}, {"batch_size": -1}, {"seed": -1}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(BappsError, match=next(iter(bad))):
        Settings(**bad)
