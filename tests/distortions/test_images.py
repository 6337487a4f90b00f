import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from distortions import SpecError, apply_many, get

RECIPE = (get("hue") >> get("gaussian_noise")).sample(0)


def test_each_kind_of_image_comes_back_as_its_kind_with_the_same_pixels(photo):
    expected = RECIPE(photo)
    assert np.array_equal(RECIPE(Image.fromarray(photo)).convert("RGB"), expected)
    tensor = RECIPE(torch.tensor(photo).permute(2, 0, 1))
    assert torch.equal(tensor, torch.tensor(expected).permute(2, 0, 1))


def test_alpha_is_kept_and_grey_becomes_rgb(photo):
    layers = np.dstack([photo, photo[..., 0]])
    expected = np.dstack([RECIPE(photo), photo[..., 0]])
    assert np.array_equal(RECIPE(Image.fromarray(layers)), expected)
    assert RECIPE(Image.fromarray(photo[..., 0])).mode == "RGB"


def test_a_distortion_is_a_torchvision_transform(photo):
    pipeline = v2.Compose([v2.ToImage(), get("darken", 1), v2.ToDtype(torch.float32, scale=True)])
    result = pipeline(Image.fromarray(photo))
    assert torch.allclose(
        result.permute(1, 2, 0) * 255, torch.tensor(get("darken", 1)(photo)).float()
    )


def test_a_label_is_never_taken_for_the_seed(photo):
    with pytest.raises(SpecError, match=r"only as `seed=`; distortions\.Transform"):
        v2.Compose([v2.ToImage(), get("gaussian_noise")])(photo.copy(), 3)


def test_torch_seeds_what_is_done_to_a_tensor():
    def run(seed):
        torch.manual_seed(seed)
        grey = torch.full((3, 8, 8), 128, dtype=torch.uint8)
        return [get("gaussian_noise")(grey).numpy().tobytes() for _ in range(2)]

    assert run(0) == run(0)
    assert len({*run(0), *run(1)}) == 4


def test_apply_many_takes_a_batch_of_tensors(photo):
    images = [photo, photo[::-1]]
    recipes = [RECIPE, get("jpeg").sample(1)]
    batch = torch.tensor(np.stack(images)).permute(0, 3, 1, 2)
    found = torch.stack(apply_many(recipes, batch, crop=4)).permute(0, 2, 3, 1)
    expected = [recipe(image)[4:-4, 4:-4] for recipe, image in zip(recipes, images, strict=True)]
    assert np.array_equal(found, expected)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((8, 8, 3)), "must be uint8"),
        (np.zeros((3, 8, 8), np.uint8), "H×W×3"),
        (np.zeros((8, 8), np.uint8), "H×W×3"),
        (np.zeros((0, 8, 3), np.uint8), "1 to 32,000"),
        (np.zeros((1, 40_000, 3), np.uint8), "1 to 32,000"),
        (torch.zeros(3, 8, 8), r"distortions.Transform\(distortion\) takes floats"),
        (Image.new("I;16", (8, 8)), "over 8 bits"),
        ("photo.png", "not str"),
    ],
)
def test_an_unfit_image_is_refused(image, message):
    with pytest.raises(SpecError, match=message):
        RECIPE(image)


class Noisy(Dataset):
    def __init__(self, keyed):
        self.keyed, self.transform = keyed, get("gaussian_noise")

    def __len__(self):
        return 8

    def __getitem__(self, index):
        grey = torch.full((3, 8, 8), 128, dtype=torch.uint8)
        return self.transform(grey, seed=(0, index) if self.keyed else None)


def epoch(dataset, workers):
    return [batch.numpy().tobytes() for batch in DataLoader(dataset, num_workers=workers)]


def test_seeded_by_index_any_number_of_workers_gives_the_same_samples():
    samples = [epoch(Noisy(keyed=True), workers) for workers in (0, 1, 2)]
    assert samples[0] == samples[1] == samples[2]
    assert len(set(samples[0])) == 8


def test_unseeded_samples_never_repeat_and_follow_the_global_seeds():
    def run():
        random.seed(0)
        torch.manual_seed(0)
        return [sample for workers in (0, 2, 2) for sample in epoch(Noisy(keyed=False), workers)]

    samples = run()
    assert len(set(samples)) == 24
    assert run() == samples
