import json

import pytest
import safetensors.torch
import torch

import bapps
from bapps import BappsError
from bapps.metrics import FeatureDistance
from bapps.metrics.backbones import untrained
from bapps.metrics.metric_file import save_for_lpips, save_metric


@pytest.fixture
def metric():
    return FeatureDistance(untrained("mini", seed=1))


@pytest.mark.parametrize(
    ("header", "change", "message"),
    [
        ({"format_version": 99}, {}, "upgrade bapps"),
        ({"architecture": "squeeze"}, {}, "does not fit"),
        ({"architecture": "lenet"}, {}, "unknown trunk"),
        ({}, {"weights": None}, "weights is missing"),
        ({}, {"extra": torch.ones(1)}, "extra is missing, surplus"),
        ({}, {"weights": torch.ones(3)}, "another shape"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(header, change, message, metric, tmp_path):
    state = {k: v for k, v in (metric.state_dict() | change).items() if v is not None}
    record = {"format_version": 1, "architecture": "mini"} | header
    safetensors.torch.save_file(state, tmp_path / "m", {"bapps": json.dumps(record)})
    with pytest.raises(BappsError, match=message):
        bapps.metric(tmp_path / "m")


def test_other_files_are_refused(metric, tmp_path):
    save_metric(metric, tmp_path / "whole", {})
    (tmp_path / "cut").write_bytes((tmp_path / "whole").read_bytes()[:-10])
    (tmp_path / "empty").touch()
    torch.save(metric.state_dict(), tmp_path / "pickled")
    safetensors.torch.save_file(metric.state_dict(), tmp_path / "foreign")
    metric.weights.data[0] = torch.nan
    save_metric(metric, tmp_path / "nan", {})
    for name in ("cut", "empty", "pickled", "foreign", "nan"):
        with pytest.raises(BappsError, match=f"{name} is damaged"):
            bapps.metric(tmp_path / name)


@pytest.mark.parametrize(("backbone", "mode"), [("alex", "tune"), ("random", "lin")])
def test_only_weights_of_its_own_trunks_are_written_for_lpips(backbone, mode, metric, tmp_path):
    save_metric(metric, tmp_path / "m", {"backbone": backbone, "mode": mode})
    with pytest.raises(BappsError, match="--mode lin and all taps of one of alex"):
        save_for_lpips(tmp_path / "m", tmp_path / "m.pth")
