"""Training, the zoo's folder, and the commands."""

import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import distortions
import generators
from bapps._support.errors import BappsError
from bapps.learning.zoo import TILE, _pieces, train_generators
from generators.networks.settings import (
    RESTORERS,
    Architecture,
    GeneratorSettings,
    Learning,
    sample_settings,
)
from generators.training import train
from generators.zoo_training import Probe, rms

SMALL = GeneratorSettings(
    "small", 1, "white_noise", 40, Architecture(width=6, max_width=6, dropout=1)
)
QUICK = {"count": 2, "size": 0.5, "effort": 0.04}


def weights_of(network):
    return np.concatenate([layer.weight.ravel() for layer in network.layers])


@pytest.fixture(scope="module")
def photos(photo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for at, pixels in enumerate((photo, photo[::-1, 100:], photo[:20])):
        Image.fromarray(pixels).save(folder / f"{at}.png")
    (folder / "broken.jpg").write_bytes(b"no photo")
    return folder


@pytest.fixture(scope="module")
def zoo(photos, tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("zoo")
    options = ("--count", 2, "--size", 0.5, "--effort", 0.04, "--hold-out", 1)
    result = cli("generators", "train", photos, "-o", folder, *options)
    assert "broken.jpg" in result.stderr and "2.png is under 64 px" in result.stderr
    return folder


def test_a_denoiser_learns(photo):
    settings, probe = replace(SMALL, learning=Learning(150, 1e-2)), Probe([photo], patches=8)
    network, losses = train(settings, [photo])
    assert losses[-1] < losses[0] / 2
    noise = rms(probe.corrupted(settings), probe.clean)
    assert rms(probe.outputs(settings, network), probe.clean) < 0.7 * noise


def test_a_stopped_run_goes_on_to_the_same_weights(photo, tmp_path, monkeypatch):
    monkeypatch.setattr("generators.training.ROUND", 4)
    monkeypatch.setattr("generators.training.CHECKPOINT_SECONDS", 0)
    architecture = replace(SMALL.architecture, normalization="batch")
    settings = replace(SMALL, architecture=architecture, learning=Learning(10, adversarial=0.1))

    def stop(steps):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(settings, [photo], checkpoint=tmp_path / "state", advance=stop)
    assert (tmp_path / "state").exists()
    resumed = train(settings, [photo], checkpoint=tmp_path / "state")[0]
    np.testing.assert_array_equal(weights_of(resumed), weights_of(train(settings, [photo])[0]))


def test_each_loss_pulls_by_itself(photo):
    def trained(**weights):
        settings = replace(SMALL, learning=Learning(3, **{"l1": 0} | weights))
        return weights_of(train(settings, [photo], perceptual=lambda x, y: (x - y) ** 2)[0])

    results = [trained(), trained(l1=1), trained(perceptual=1), trained(adversarial=1)]
    assert len({each.tobytes() for each in results}) == 4
    with pytest.raises(ValueError, match="pass a perceptual loss"):
        train(replace(SMALL, learning=Learning(perceptual=1)), [photo])


def test_a_deep_upscaler_learns_when_it_starts_from_details(photo):
    (shipped,) = (each for each in RESTORERS if each.name == "superres4-pixel")
    learning = replace(shipped.learning, steps=60, batch_pixels=4 * 48 * 48, bfloat16=False)
    settings, probe = replace(shipped, learning=learning), Probe([photo], patches=8)
    outputs = probe.outputs(settings, train(settings, [photo])[0])
    assert rms(outputs, probe.clean) < 0.97 * rms(probe.corrupted(settings), probe.clean)


def test_only_l1_counts_during_the_warm_up(photo):
    def trained(**options):
        return weights_of(train(replace(SMALL, learning=Learning(3, **options)), [photo])[0])

    weak, strong = (trained(adversarial=each, warm_up=1) for each in (0.1, 1))
    np.testing.assert_array_equal(weak, strong)
    assert not np.array_equal(weak, trained(adversarial=1, warm_up=0.5))


def test_useless_networks_are_told_apart(photo):
    probe = Probe([photo], patches=4)
    noisy = probe.corrupted(SMALL)
    halved = (noisy // 2 + probe.clean // 2).astype(np.uint8)
    assert probe.fault(SMALL, halved, [noisy]) is None
    assert "copies" in probe.fault(SMALL, noisy, [])
    assert "constant" in probe.fault(SMALL, np.full_like(noisy, 90), [])
    assert "repeats" in probe.fault(SMALL, halved, [halved ^ 1])


def test_the_shipped_zoo_is_what_the_sampler_draws():
    for generator in generators.read_zoo():
        record = generator.record
        assert generator.settings == sample_settings(record["number"], attempt=record["attempt"])


def test_a_zoo_grows_and_keeps_what_it_has(zoo, photos, tmp_path):
    folder = shutil.copytree(zoo, tmp_path / "zoo")
    grown = train_generators(photos, folder, **QUICK | {"count": 3}, hold_out=1)
    assert [each.sha256 for each in grown[:2]] == [each.sha256 for each in generators.read_zoo(zoo)]
    assert sorted(path.stem for path in folder.iterdir()) == [each.name for each in grown]
    assert len(grown) == 3


def test_another_run_is_not_mixed_into_a_zoo(zoo, photos):
    with pytest.raises(ValueError, match="differs in seed"):
        train_generators(photos, zoo, **QUICK, seed=1, hold_out=1)


def test_bad_requests_are_named(photos, tmp_path):
    with pytest.raises(BappsError, match="2 usable photos"):
        train_generators(photos, tmp_path, **QUICK, hold_out=2)
    with pytest.raises(BappsError, match="cannot use the device"):
        train_generators(photos, tmp_path, **QUICK, device="abacus")
    with pytest.raises(ValueError, match="size must be above 0"):
        train_generators(photos, tmp_path, size=0)
    with pytest.raises(ValueError, match="copies its input: raise the effort"):
        train_generators(photos, tmp_path, **QUICK | {"effort": 1e-6})


def test_large_photos_are_kept_as_tiles(photo):
    pieces = _pieces(np.tile(photo, (4, 4, 1)), share=5 * TILE**2)
    assert [piece.shape for piece in pieces] == [(TILE, TILE, 3)] * 5
    assert all(piece.base is None for piece in pieces)


def test_listing(zoo, cli):
    assert "001-denoise" in cli("generators", "list").stdout
    listed = json.loads(cli("generators", "list", zoo, "--json").stdout)
    assert [entry["architecture"]["width"] for entry in listed] == [16, 16]


REPLAY = """
import pickle, sys, distortions, generators, numpy as np
recipe, image, folder, distortion = pickle.load(sys.stdin.buffer)
generators.add_weights_folder(folder) if folder else pickle.loads(distortion)
sys.stdout.buffer.write(distortions.Recipe.from_json(recipe)(image).tobytes())
"""


def test_custom_weights_are_found_by_hash_in_another_process(zoo, photo, tmp_path):
    mixture = distortions.from_spec({"one_of": ["cnn", {"name": "cnn", "zoo": str(zoo)}]})
    needed = generators.custom_weights(mixture)
    assert sorted(needed) == sorted(zoo.iterdir()) and str(zoo) not in str(mixture.spec())
    for at, path in enumerate(needed):
        shutil.copy(path, tmp_path / f"renamed{at}")
    recipe, image = mixture.members[1].sample(0), photo[:40, :40]
    for folder in (tmp_path, None):
        job = pickle.dumps((recipe.to_json(), image, folder, pickle.dumps(mixture)))
        replayed = subprocess.check_output([sys.executable, "-c", REPLAY], input=job)
        assert replayed == recipe(image).tobytes()


def test_damaged_and_newer_files_are_refused(zoo, tmp_path):
    source, copy = zoo / "000-superres.safetensors", tmp_path / "copy.safetensors"
    copy.write_bytes(source.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"copy\.safetensors is damaged"):
        generators.read_zoo(tmp_path)
    with safe_open(source, "numpy") as file:
        stored = json.loads(file.metadata()["generator"]) | {"version": 3}
    save_file(load_file(source), copy, {"generator": json.dumps(stored)})
    with pytest.raises(ValueError, match=r"format version 3 .* upgrade"):
        generators.read_zoo(tmp_path)
