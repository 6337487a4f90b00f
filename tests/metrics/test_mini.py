"""The shipped weights."""

import pytest
import torch

import bapps
from bapps.evaluation import row_distances
from bapps.learning.checkpoint import read_record
from bapps.learning.distillation import fidelity
from bapps.metrics import at_hand
from bapps.metrics.pretrained import SHIPPED

WEIGHTS = SHIPPED / "mini.safetensors"


def test_it_is_small_and_says_what_it_is():
    assert at_hand("mini")
    assert WEIGHTS.stat().st_size <= 1_000_000
    assert read_record(WEIGHTS)["labels"] == {"set": "model:lpips-vgg", "origin": "model-labelled"}


def test_it_follows_its_teacher_on_unseen_photos(kodak, tmp_path, published):
    published("lpips-vgg")
    photos = tmp_path / "photos"
    photos.mkdir()
    for photo in sorted(kodak.glob("*.png"))[18:]:
        (photos / photo.name).symlink_to(photo)
    options = {"photos": {"val": photos}, "only": "2afc/val/mix", "scale": 0.08, "workers": 1}
    rows = bapps.load(bapps.build("mini", tmp_path / "data", **options).root)
    ours, theirs, l2 = (row_distances(name, rows) for name in ("mini", "lpips-vgg", "l2"))
    # The bounds allow for a sample of 80 rows. The benchmark measures 1,000.
    found = fidelity(ours, theirs)
    assert found["rank_correlation"] > 0.95 > fidelity(l2, theirs)["rank_correlation"]
    assert found["same_side"] > 0.85


@pytest.mark.parametrize("value", [0.0, 0.45, 1.0])
def test_as_a_loss_it_is_zero_and_smooth_on_flat_images(value):
    image = torch.full((1, 3, 17, 40), value, requires_grad=True)
    distance = bapps.metric("mini", value_range=(0, 1))(image, image.detach())
    distance.backward()
    assert distance < 1e-9
    assert image.grad.isfinite().all()
