import sys

import numpy as np
import pytest
import skimage.data
import timm
import torch
from PIL import Image
from torch.nn import functional

import bapps
from bapps import BappsError
from bapps.learning import kmeans
from bapps.metrics import FeatureDistance
from bapps.metrics.backbones import untrained
from bapps.metrics.metric_file import save_metric
from tests.triplets import as_batch


def assert_grows_with_noise(metric, clean):
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    light, heavy = ((clean + sigma * noise).clamp(0, 255).byte() for sigma in (3, 40))
    near, far = metric.triplet(clean, light, heavy)
    assert (near > 0).all() and (near < far).all()
    assert metric(clean, clean).max() < 1e-8


def test_random_weights_are_gaussian_and_follow_the_seed_alone():
    state = torch.get_rng_state()
    first, again, other = map(bapps.metric, ("random", "random-alex:0", "random:1"))
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(first.state_dict(), again.state_dict(), rtol=0, atol=0)
    assert not torch.equal(first.backbone.features[0].weight, other.backbone.features[0].weight)
    weights = first.backbone.features[3].weight.flatten()
    assert (weights.abs() > 2 * weights.std()).float().mean() == pytest.approx(0.0455, abs=0.002)


@pytest.mark.parametrize("name", ["random-squeeze", "timm:resnet18.a1_in1k", "dinov2"])
def test_a_named_backbone_is_a_metric(name, make_triplets, published):
    assert_grows_with_noise(published(name), as_batch(make_triplets(2, size=64)["ref"]))


def test_dino_equals_the_definition_on_timms_own_tokens(make_triplets, published):
    dino = published("dino")
    x, y, _ = map(as_batch, make_triplets(2, size=64).values())
    model = timm.create_model("vit_small_patch16_224.dino", pretrained=True, img_size=64).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    with torch.no_grad():
        of_x, of_y = (
            model.get_intermediate_layers((images / 255 - mean) / std, [2, 4, 7, 9, 11])
            for images in (x, y)
        )
    expected = sum(
        (2 - 2 * functional.cosine_similarity(a, b, dim=-1)).mean(dim=1)
        for a, b in zip(of_x, of_y, strict=True)
    )
    torch.testing.assert_close(dino(x, y), expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize("model", ["test_resnet", "test_vit", "test_convnext", "test_mambaout"])
def test_timm_models_take_any_size_and_survive_a_file(model, tmp_path):
    metric = FeatureDistance(untrained(f"timm:{model}", seed=3))
    save_metric(metric, tmp_path / "m", {})
    x, y = torch.randint(256, (2, 2, 3, 50, 70), dtype=torch.uint8)
    assert metric.map(x, y).shape == (2, 50, 70)
    torch.testing.assert_close(
        metric.with_taps([1, -1]).layers(x, y), metric.layers(x, y)[:, [1, -1]]
    )
    torch.testing.assert_close(bapps.metric(tmp_path / "m")(x, y), metric(x, y).detach())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kmeans", "bapps kmeans PHOTOS"),
        ("timm:resnett18", "did you mean 'resnet18'"),
        ("timm:resnet18.a1_in1", "did you mean 'resnet18.a1_in1k'"),
        ("timm:local-dir:x", "unknown timm model"),
    ],
)
def test_bad_names_say_the_fix(name, message):
    with pytest.raises(BappsError, match=message):
        bapps.metric(name)


def test_without_timm_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(BappsError, match=r"\.\[timm\]"):
        bapps.metric("dino")


def test_clustering_finds_planted_directions():
    random = torch.Generator().manual_seed(0)
    planted = torch.eye(20)[:3]
    points = planted.repeat(200, 1) + 0.05 * torch.randn(600, 20, generator=random)
    assert ((planted @ kmeans.cluster(points, 8, random).T).amax(dim=1) > 0.99).all()


def test_kmeans_learns_smooth_filters_from_a_folder_of_photos(cli, tmp_path, make_triplets):
    photos = tmp_path / "photos"
    photos.mkdir()
    Image.fromarray(skimage.data.astronaut()).save(photos / "a.png")
    (photos / "broken.jpg").write_bytes(b"not a photo")
    Image.new("RGB", (20, 20)).save(photos / "small.png")
    result = cli("kmeans", photos, "-o", tmp_path / "k.safetensors")
    assert "broken.jpg" in result.stderr and "small.png" in result.stderr

    metric = bapps.metric(tmp_path / "k.safetensors")
    assert_grows_with_noise(metric, as_batch(make_triplets(2, size=64)["ref"]))
    # Neighbouring weights go together, as in edge detectors. In random filters they do not.
    filters = metric.backbone.features[0].weight
    assert np.corrcoef(filters[..., 1:].flatten(), filters[..., :-1].flatten())[0, 1] > 0.2
    with torch.no_grad():
        taps = metric.backbone(kmeans.photo_patches(photos, seed=1)[:20] / 255)
    assert all(0.2 < (tap > 0).float().mean() < 0.8 for tap in taps)


def test_kmeans_refuses_blank_photos():
    with pytest.raises(BappsError, match="blank"):
        kmeans.kmeans_metric(torch.zeros(4, 3, 64, 64, dtype=torch.uint8))
