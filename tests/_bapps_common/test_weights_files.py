from collections import Counter
from pathlib import Path

import lpips
import pytest
import torch

from _bapps_common.weights_files import read_weights


@pytest.fixture(autouse=True)
def only_zip_archives(monkeypatch):
    """As from torch 2.16 on."""
    load = torch.load

    def load_zip_archive(file, *arguments, weights_only):
        assert weights_only
        assert file.read(2) == b"PK"
        file.seek(0)
        return load(file, *arguments, weights_only=True)

    monkeypatch.setattr(torch, "load", load_zip_archive)
    return load


@pytest.mark.parametrize("zipped", [False, True])
def test_every_plain_value_and_kind_of_tensor_is_read(tmp_path, zipped):
    whole = torch.arange(600.0).view(20, 30)
    dtypes = [torch.int8, torch.int16, torch.bool, torch.bfloat16, torch.complex64, torch.float64]
    tensors = {
        "in a list": [torch.arange(-2, 3).to(dtype) for dtype in dtypes],
        "views": (whole.T, whole[3:, 5], torch.empty(0, 3)),
        "many": {number: torch.tensor(number) for number in range(300)},
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "state": torch.nn.BatchNorm2d(3).state_dict(),
    }
    plain = {"shape": torch.Size([1, 2]), "milestones": Counter([5, 5, 9]), "none": (1, None)}
    torch.save(tensors | plain, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    found = read_weights(tmp_path / "a.pth", ValueError)
    assert {key: found.pop(key) for key in plain} == plain
    torch.testing.assert_close(found, tensors, rtol=0, atol=0)


def test_a_list_is_read_by_position(tmp_path):
    torch.save([torch.ones(2), 7], tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    expected = {"0": torch.ones(2), "1": 7}
    torch.testing.assert_close(read_weights(tmp_path / "a.pth", ValueError), expected)


def test_a_file_that_python_2_wrote_on_a_gpu_is_read(only_zip_archives):
    path = Path(lpips.__file__).parent / "weights/v0.1/alex.pth"
    expected = only_zip_archives(path, "cpu", weights_only=False)
    torch.testing.assert_close(read_weights(path, ValueError), expected, rtol=0, atol=0)
