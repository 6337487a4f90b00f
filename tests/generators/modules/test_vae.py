import json
import shutil
from types import SimpleNamespace

import diffusers
import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import distortions
import generators
from bapps._support.files import sha256_of
from distortions import Recipe, SpecError
from generators.modules import vae
from tests.generators.modules.networks import by_hand, rounds_to

WEIGHTS = "diffusion_pytorch_model.safetensors"


def plain_round_trip(folder, image):
    model = diffusers.AutoencoderKL.from_pretrained(folder)
    return by_hand(lambda batch: model(batch).sample, image, -1, 1)


def test_severity_0_is_the_plain_round_trip_and_more_moves_further_from_it(tiny_vae, photo):
    image = photo[:48, :64]
    results = [distortions.get("vae", level, model=tiny_vae)(image) for level in (0, 0.3, 0.6, 1)]
    assert rounds_to(plain_round_trip(tiny_vae, image), results[0])
    errors = [np.abs(result - results[0].astype(int)).mean() for result in results]
    assert (np.diff(errors) > 0).all()
    assert distortions.get("vae", model=tiny_vae)(photo[:37, :53]).shape == (37, 53, 3)


def test_latents_are_rounded_and_their_last_bits_do_not_matter():
    latents = torch.randn(1, 4, 64, 64, generator=torch.Generator().manual_seed(0))
    centred = latents - latents.mean((2, 3), keepdim=True)
    size = 0.5 * centred.std(correction=0)
    rounded = latents - centred + (centred / size).round() * size
    assert ((vae.coarsened(latents, 0.5) - rounded).abs() < 1e-5).float().mean() > 0.97
    nudged = latents + 1e-4 * latents.flip(3)
    assert (vae.coarsened(nudged, 0.5) - vae.coarsened(latents, 0.5)).abs().max() < 0.03


def test_a_folder_is_pinned_by_its_files_and_its_path_is_not_recorded(tiny_vae, photo):
    distortion = distortions.get("vae", model=tiny_vae.parent, subfolder="vae")
    spec, recipe = distortion.spec(), distortion.sample(0)
    assert "pipeline" not in json.dumps(spec)
    assert spec["sha256"] == sha256_of(tiny_vae / WEIGHTS)
    assert [file.name for file in generators.custom_weights(distortion)] == ["config.json", WEIGHTS]
    assert distortions.from_spec(spec).sample(0) == Recipe.from_json(recipe.to_json()) == recipe
    assert (recipe.tile, recipe.tolerance) == (256, 0.25)


@pytest.fixture
def hub(tiny_vae, tmp_path, monkeypatch):
    """A cache of the Hub that holds one commit of me/tiny, with attention's former names."""
    repository, commit = tmp_path / "models--me--tiny", "5" * 40
    snapshot = shutil.copytree(tiny_vae, repository / "snapshots" / commit / "vae")
    old_names = {
        key.replace("to_q", "query").replace("to_out.0", "proj_attn"): tensor
        for key, tensor in load_file(tiny_vae / WEIGHTS).items()
    }
    save_file(old_names, snapshot / WEIGHTS)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return SimpleNamespace(commit=commit, snapshot=snapshot)


def test_a_hub_model_is_pinned_to_its_commit_and_checked(hub, tiny_vae, photo):
    distortion = distortions.get("vae", 0, model="me/tiny", subfolder="vae")
    spec = distortion.spec()
    assert (spec["model"], spec["revision"]) == ("me/tiny", hub.commit)
    assert generators.custom_weights(distortion) == []
    assert rounds_to(plain_round_trip(tiny_vae, photo[:32, :32]), distortion(photo[:32, :32]))
    with pytest.raises(SpecError, match="not those that were recorded"):
        distortions.from_spec(spec | {"sha256": "0" * 64})
    with pytest.raises(SpecError, match=r'Hub did not give its config.json.*subfolder = "vae"'):
        distortions.get("vae", model="me/tiny")


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("AutoencoderTiny", {f"{a}coder_block_out_channels": (4,) * 4 for a in ("en", "de")}),
        ("VQModel", {"block_out_channels": (4,), "norm_num_groups": 2}),
    ],
)
def test_other_kinds_of_autoencoder(name, config, tmp_path, photo):
    torch.manual_seed(0)
    model = getattr(diffusers, name)(**config).eval()
    model.save_pretrained(tmp_path)
    expected = by_hand(lambda x: model.decode(model.encode(x).latents).sample, photo[:16, :24], -1)
    assert rounds_to(expected, distortions.get("vae", 0, model=tmp_path)(photo[:16, :24]))


@pytest.mark.parametrize("options", [{"variant": "fp16"}, {"safe_serialization": False}])
def test_other_ways_to_save_a_folder(options, tiny_vae, tmp_path, photo):
    model, image = diffusers.AutoencoderKL.from_pretrained(tiny_vae).half(), photo[:16, :16]
    model.save_pretrained(tmp_path, **options)
    expected = by_hand(lambda batch: model.float()(batch).sample, image, -1, 1)
    assert rounds_to(expected, distortions.get("vae", 0, model=tmp_path)(image))


def test_a_hub_model_that_has_only_a_variant(hub):
    file = (hub.snapshot / WEIGHTS).rename(hub.snapshot / WEIGHTS.replace(".", ".fp16."))
    spec = distortions.get("vae", model="me/tiny", subfolder="vae").spec()
    assert spec["sha256"] == sha256_of(file)


def test_what_is_no_sound_autoencoder_is_refused(tiny_vae, tmp_path):
    def refusal(**options):
        with pytest.raises(SpecError) as caught:
            distortions.get("vae", **options)
        return str(caught.value)

    assert "must be a folder or a Hub id" in refusal()
    assert "there is no folder" in refusal(model=tmp_path / "absent")
    assert 'add subfolder = "vae"' in refusal(model=tiny_vae.parent)
    folder = shutil.copytree(tiny_vae, tmp_path / "copy")
    save_file(dict(list(load_file(tiny_vae / WEIGHTS).items())[1:]), folder / WEIGHTS)
    assert "do not fit the network" in refusal(model=folder)
    (folder / "config.json").write_text('{"_class_name": "DiffusionPipeline"}')
    assert "DiffusionPipeline is not among the autoencoders" in refusal(model=folder)
    half = (folder / WEIGHTS).rename(folder / WEIGHTS.replace(".", ".fp16."))
    shutil.copy(half, folder / WEIGHTS.replace(".", ".ema."))
    assert f"ema.safetensors and {half.name}" in refusal(model=folder)


def test_the_path_that_a_model_came_from_is_not_kept(tiny_vae, tmp_path, photo):
    folder = shutil.copytree(tiny_vae, tmp_path / "tuned")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"_name_or_path": "/private/run-7"}))
    tuned, plain = (distortions.get("vae", severity=0.5, model=each) for each in (folder, tiny_vae))
    assert not any(b"private" in file.read_bytes() for file in tuned.weight_files())
    assert np.array_equal(tuned(photo[:32, :32], seed=0), plain(photo[:32, :32], seed=0))
