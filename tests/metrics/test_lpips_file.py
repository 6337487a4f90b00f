import os
from pathlib import Path

import lpips
import pytest
import torch

import bapps
from bapps import BappsError
from bapps.metrics import Trunk
from benchmarks.feature_peers import reference_lpips
from tests.metrics.conftest import random_trunk

THEIR_WEIGHTS = Path(lpips.__file__).parent / "weights"


@pytest.mark.parametrize("net", ["alex", "vgg", "squeeze"])
def test_the_packages_own_files_are_the_bundled_metrics(built, monkeypatch, net):
    bundled = built(f"lpips-{net}")
    monkeypatch.setattr(Trunk, "pretrained", {net: bundled.backbone}.get)
    loaded = bapps.metric(THEIR_WEIGHTS / "v0.1" / f"{net}.pth")
    torch.testing.assert_close(loaded.state_dict(), bundled.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("net", "dropout"), [("alex", True), ("squeeze", False)])
def test_a_whole_saved_model_brings_its_own_trunk(patches, tmp_path, net, dropout):
    theirs = reference_lpips(net, random_trunk(net), pretrained=False, use_dropout=dropout)
    torch.save(theirs.state_dict(), tmp_path / "latest_net_.pth")
    x, y, _ = (side / 127.5 - 1 for side in patches(2, 40, 40))
    ours = bapps.metric(tmp_path / "latest_net_.pth", (-1, 1))
    torch.testing.assert_close(ours(x, y), theirs(x, y).flatten(), atol=1e-6, rtol=0)


def test_other_files_are_refused_and_no_code_runs(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"lin0.model.1.weight": MakesAFolder()}, tmp_path / "code.pth")
    torch.save({"lin0.model.1.weight": torch.ones(1, 64, 1, 1)}, tmp_path / "part.pth")
    for path, message in (
        (tmp_path / "code.pth", "not a plain file of tensors"),
        (tmp_path / "part.pth", "does not hold the channel weights"),
        (THEIR_WEIGHTS / "v0.0" / "alex.pth", "v0.0"),
    ):
        with pytest.raises(BappsError, match=message):
            bapps.metric(path)
    assert not (tmp_path / "made").exists()
