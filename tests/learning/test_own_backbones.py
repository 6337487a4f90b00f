import copy

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import bapps
from bapps import BappsError
from bapps.cli import app
from bapps.learning import loop, training
from bapps.metrics import Backbone, FeatureDistance
from bapps.metrics.backbones import untrained
from tests.learning.test_training import Killed, kill_at

QUICK = {"epochs": 2, "batch_size": 8, "device": "cpu"}
SOURCE = """
from torch import nn
from bapps.metrics import Backbone

class Mine(Backbone):
    channels, min_size = (4, 6), 8

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 4, 3, 2), nn.Conv2d(4, 6, 3)

    def forward(self, images):
        first = self.first(images).tanh()
        return [first, self.second(first)]
"""
exec(SOURCE, defined := {})
Mine = defined["Mine"]


class Hooked(Mine):
    def __init__(self):
        super().__init__()
        self.found = found = {}
        self.second.register_forward_pre_hook(lambda _, maps: self.found.update(first=maps[0]))
        self.second.register_forward_hook(lambda _, __, maps, *, to=found: to.update(second=maps))
        inherited = self.first.forward
        self.first.forward = lambda images: inherited(2 * images)
        self(torch.rand(1, 3, 8, 8))  # Its features now belong to autograd's graph.

    def forward(self, images):
        super().forward(images)
        return [*self.found.values()]


class Scripted(Mine):
    def __init__(self):
        super().__init__()
        if not hasattr(torch.jit, "script"):
            pytest.skip("this torch has no TorchScript")
        self.second = torch.jit.script(self.second)
        self.count = nn.Parameter(torch.tensor(2), requires_grad=False)


class Powered(FeatureDistance):
    def __init__(self):
        super().__init__(Mine())
        self.power = nn.Parameter(torch.tensor(0.5))
        self.floor = nn.Parameter(torch.tensor(2.0**-20), requires_grad=False)

    def distances(self, images):
        return (super().distances(images) + self.floor) ** self.power


def is_equal(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


@pytest.mark.parametrize("mode", training.MODES)
@pytest.mark.parametrize(
    "make", [Hooked, Scripted, Powered, lambda: FeatureDistance(Mine(), taps=[1])]
)
def test_each_mode_trains_a_copy_that_loads_into_a_new_object(mode, make, small, tmp_path):
    given = make()
    before = copy.deepcopy(given.state_dict())
    trained = bapps.train(small, tmp_path / "m", backbone=given, mode=mode, **QUICK)
    loaded = bapps.metric(tmp_path / "m", backbone=make())

    torch.testing.assert_close(given.state_dict(), before, rtol=0, atol=0)
    backbone = getattr(given, "backbone", given)
    for layer in ("first", "second"):
        pair = (getattr(each, layer) for each in (loaded.backbone, backbone))
        assert is_equal(*pair) == (mode == "lin")
    assert loaded.weights.std() > 0
    assert getattr(loaded, "power", None) != 0.5
    assert getattr(loaded, "floor", 2**-20) == 2**-20
    for metric in (trained, loaded):
        result = bapps.evaluate(metric, small)
        assert result.score() == pytest.approx(trained["curve"][-1]["score"])
        assert result.trained_on == {"2afc/train/mix": 24}


@pytest.mark.parametrize("mode", training.MODES)
def test_a_backbone_in_a_file_resumes_unless_its_code_has_changed(
    mode, small, tmp_path, monkeypatch
):
    (code := tmp_path / "net.py").write_text(SOURCE)
    options = {"backbone": f"{code}:Mine", "mode": mode, **QUICK}
    bapps.train(small, tmp_path / "unbroken", **options)
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    kill_at(monkeypatch, training._Ranker, "learn", call=5)
    with pytest.raises(Killed):
        bapps.train(small, tmp_path / "resumed", **options)
    code.write_text(SOURCE.replace("tanh", "sin"))
    with pytest.raises(BappsError, match="unfinished run with other start"):
        bapps.train(small, tmp_path / "resumed", **options)
    code.write_text(SOURCE.replace("tanh", "relu"))
    with pytest.raises(BappsError, match="code or its settings have changed"):
        bapps.metric(tmp_path / "unbroken", backbone=options["backbone"])
    code.write_text(SOURCE)
    bapps.train(small, tmp_path / "resumed", **options)
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()


def test_the_commands_train_and_score_a_backbone_in_a_file(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(SOURCE)
    own, run = ["--backbone", "net.py:Mine"], CliRunner().invoke
    run(app, ["train", str(small), "-o", "m.safetensors", "--taps", "1", *own])
    assert bapps.metric("m.safetensors", backbone=Mine()).weights.shape == (6,)
    scoring = ["eval", str(small), "-m", "l2", "m.safetensors"]
    assert "m.safetensors" in run(app, [*scoring, *own]).stdout
    assert "--backbone FILE.py:Mine" in str(run(app, scoring).exception)
    assert "no effect" in str(run(app, [*scoring[:-1], *own]).exception)


def test_scratch_forgets_all_weights_but_frozen_ones(small, tmp_path):
    given = [Mine(), Mine()]
    for backbone in given:
        backbone.first.load_state_dict(given[0].first.state_dict())
        backbone.first.requires_grad_(False)
    first, second = (
        bapps.metric(bapps.train(small, tmp_path / name, backbone=each, mode="scratch", **QUICK))
        for name, each in zip("ab", given, strict=True)
    )
    assert is_equal(first, second)
    assert is_equal(first.backbone.first, given[0].first)


def test_chosen_taps_are_kept_in_the_file(small, tmp_path):
    trained = bapps.train(small, tmp_path / "m", backbone="mini", taps=[0, 2], **QUICK)
    loaded = bapps.metric(tmp_path / "m")
    assert (loaded.taps, loaded.weights.shape) == ((0, 2), (16 + 32,))
    assert bapps.evaluate(loaded, small).score() == pytest.approx(trained["curve"][-1]["score"])


def test_a_bundled_backbone_with_a_changed_layer_is_not_rebuilt_by_its_name(small, tmp_path):
    backbone = untrained("mini")
    bapps.train(small, tmp_path / "plain", backbone=backbone, **QUICK)
    assert bapps.metric(tmp_path / "plain").channels == list(backbone.channels)
    backbone.layers[1].padding_mode = "reflect"
    bapps.train(small, tmp_path / "changed", backbone=backbone, **QUICK)
    with pytest.raises(BappsError, match="backbone=Student"):
        bapps.metric(tmp_path / "changed")


class WithoutGradient(Mine):
    forward = torch.no_grad(Mine.forward)


class Colours(Backbone):
    channels, min_size = (3,), 1

    def forward(self, images):
        return [images]


class Unweighted(FeatureDistance):
    def distances(self, images):
        first, *others = (self.backbone(batch)[0].flatten(1) for batch in images)
        return torch.stack([torch.cosine_similarity(first, other) for other in others])


@pytest.mark.parametrize(
    ("make", "mode", "message"),
    [
        (WithoutGradient, "tune", "no gradient reaches a weight"),
        (Colours, "tune", "no gradient reaches a weight"),
        (nn.ReLU, "tune", "is no backbone"),
        (lambda: Unweighted(Mine()), "lin", "no gradient reaches the channel weights"),
        (lambda: Unweighted(Mine()), "tune", "let it return a distance"),
    ],
)
def test_what_cannot_be_trained_is_refused(make, mode, message, small, tmp_path):
    with pytest.raises(BappsError, match=message):
        bapps.train(small, tmp_path / "m", backbone=make(), mode=mode)
    assert not list(tmp_path.iterdir())


def test_taps_are_refused_if_a_subclass_ignores_them(small, tmp_path):
    with pytest.raises(BappsError, match="ignores `taps`"):
        bapps.train(small, tmp_path / "m", backbone=Unweighted(Mine()), taps=[1], mode="tune")
    assert (
        bapps.train(small, tmp_path / "m", backbone=Powered(), taps=[1], **QUICK)["mode"] == "lin"
    )


def test_the_comparison_takes_objects_and_names_them(small, tmp_path):
    backbones = {"mine": Mine(), "colours": Colours()}
    families = ["supervised", "lin", "tune"]
    compared = bapps.compare(small, tmp_path, backbones=backbones, families=families, **QUICK)
    assert list(compared.families) == ["mine", "colours", "mine-lin", "colours-lin", "mine-tune"]
    assert list(compared.left_out) == ["colours-tune"]
    with pytest.raises(BappsError, match="two backbones are called Mine"):
        bapps.compare(small, tmp_path / "other", backbones=[Mine(), Mine()])
