"""spandrel, with small architectures that are initialised here."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from spandrel import ModelLoader
from spandrel.architectures.Compact import Compact
from spandrel.architectures.NAFNet import NAFNet

import distortions
import generators
from distortions import SpecError, Stream
from generators.corruptions import shrink


def compact(scale, channels=3):
    torch.manual_seed(scale)
    return Compact(num_in_ch=channels, num_out_ch=channels, num_feat=8, num_conv=2, upscale=scale)


def run(model, image):
    with torch.no_grad():
        result = model(torch.tensor(image).permute(2, 0, 1)[None] / 255)
    return result[0].permute(1, 2, 0).clamp(0, 1).numpy() * 255


@pytest.fixture(scope="module")
def upscaler(tmp_path_factory):
    path = tmp_path_factory.mktemp("published") / "x2.pth"
    torch.save({"params_ema": compact(2).state_dict()}, path)
    return path


def test_an_upscaler_restores_the_shrunken_image_across_tiles(upscaler, photo):
    found = distortions.get("spandrel", path=upscaler)(photo)
    assert np.abs(found - run(compact(2), shrink(photo, 2)))[16:-16, 16:-16].max() < 0.51


def test_a_checkpoint_from_before_zip_archives_loads(upscaler, tmp_path, photo):
    expected = distortions.get("spandrel", path=upscaler)(photo[:64, :64])
    checkpoint = {"epoch": 7, "params": compact(2).state_dict(), "none": torch.empty(0)}
    torch.save(checkpoint, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    found = distortions.get("spandrel", path=tmp_path / "old.pth")(photo[:64, :64])
    assert np.array_equal(found, expected)


def test_a_model_that_uses_the_images_mean_shows_no_seams(tmp_path, photo):
    torch.manual_seed(0)
    model = NAFNet(width=4, middle_blk_num=1, enc_blk_nums=[1], dec_blk_nums=[1]).eval()
    for name, tensor in model.state_dict().items():
        if name.endswith("beta"):
            tensor.fill_(5)
    save_file(model.state_dict(), path := tmp_path / "naf.safetensors")
    image = np.hstack([photo[:32], photo[:32], photo[:32] // 4])
    distortion = distortions.get("spandrel", path=path, padding=0)
    for apply in (distortion, distortions.Transform(distortion)):
        assert np.abs(apply(image) - run(model, image)).max() < 0.51


def test_a_grey_model_takes_each_channel(tmp_path, photo):
    save_file(compact(1, channels=1).state_dict(), tmp_path / "grey.safetensors")
    found = distortions.get("spandrel", path=tmp_path / "grey.safetensors")(photo[:64, :64])
    expected = np.dstack([run(compact(1, 1), photo[:64, :64, [at]]) for at in range(3)])
    assert np.abs(found - expected)[8:-8, 8:-8].max() < 0.51


def test_it_solves_its_own_factor_and_is_pinned_by_hash(upscaler):
    solvers = [{"name": "spandrel", "path": str(upscaler)}, "interpolate", "back_projection"]
    problem = distortions.get("superres", solvers=solvers)
    steps = [side.steps[0] for row in range(40) for side in problem.draw_pair(Stream(row))]
    assert {step.parameters["level"] for step in steps if step.op == "spandrel"} == {2}
    assert upscaler.name not in str(problem.spec())
    assert generators.custom_weights(distortions.from_spec(problem.spec())) == [upscaler]


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    (tmp_path / "model.pth").write_bytes(pickle.dumps(Touches(tmp_path / "ran"), protocol=2))
    with pytest.raises(SpecError, match="not a plain file of tensors"):
        distortions.get("spandrel", path=tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_bad_checkpoints_and_options_are_named(upscaler, tmp_path):
    save_file({"weight": torch.ones(3)}, tmp_path / "other.safetensors")
    for options, message in [
        ({}, "needs the `path`"),
        ({"path": tmp_path / "absent.pth"}, "path: there is no file"),
        ({"path": tmp_path / "other.safetensors"}, "does not know the architecture"),
        ({"path": upscaler, "level": 3}, "must be 2 for a ×2 model"),
    ]:
        with pytest.raises(SpecError, match=message):
            distortions.get("spandrel", **options)


def test_a_published_denoiser_removes_noise_as_spandrel_itself_does(shared, photo):
    path, clean = shared / "weights" / "dncnn_25.safetensors", photo[:48, :48]
    noise = {"corruption": "white_noise", "level": 25, "seed": 1}
    noisy = distortions.get("unrestored", **noise)(clean)
    recipe = distortions.get("spandrel", path=path, padding=0, **noise).sample(0)
    model = ModelLoader().load_from_file(path).eval()
    expected = np.dstack([run(model, noisy[..., [at]]) for at in range(3)])
    assert np.abs(recipe(clean) - expected).max() < 0.51
    assert np.std(expected - clean) < 0.5 * np.std(noisy - clean.astype(int))
    assert recipe.tolerance == 0.25
