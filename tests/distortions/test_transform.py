import pickle
import subprocess
import sys

import numpy as np
import pytest
import threadpoolctl
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from distortions import SpecError, Transform, get

# With no random values, it has one right result.
FIXED = get("gaussian_blur", sigma=1.5) >> get("jpeg", quality=30)
NOISE = get("gaussian_noise", sigma=10)


def tensor(pixels):
    return torch.tensor(pixels).movedim(-1, -3).contiguous()


def grey(*batch):
    return torch.full((*batch, 3, 16, 16), 128, dtype=torch.uint8)


def distinct(images):
    return len({image.numpy().tobytes() for image in images})


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1)])
def test_floats_give_the_same_image_in_their_own_type(dtype, low, high, photo):
    def floats(pixels):
        return (tensor(pixels) / 255 * (high - low) + low).to(dtype)

    found = Transform(get("darken", 0.5), value_range=(low, high))(floats(photo))
    assert found.is_contiguous()
    levels = 3 if dtype == torch.bfloat16 else 0.2
    expected = floats(get("darken", 0.5)(photo))
    torch.testing.assert_close(found, expected, rtol=0, atol=levels * (high - low) / 255)


def test_arrays_and_pillow_images_keep_their_kind_and_channels(photo):
    transform, expected, plane = Transform(FIXED), FIXED(photo), photo[..., 0]
    grey_result = FIXED(np.dstack([plane] * 3))[..., 0]
    with_alpha = np.dstack([expected, plane])
    for given, right in [
        (photo, expected),
        (photo[None], expected[None]),
        (plane, grey_result),
        (plane[..., None], grey_result[..., None]),
        (np.dstack([photo, plane]), with_alpha),
        (torch.tensor(plane), grey_result),
        (torch.tensor(plane)[None], grey_result[None]),
        (Image.fromarray(photo), expected),
        (Image.fromarray(plane), grey_result),
        (Image.fromarray(np.dstack([photo, plane])), with_alpha),
    ]:
        found = transform(given)
        assert type(found) is type(given)
        assert np.array_equal(found, right)
    assert transform(photo / 255) == pytest.approx(expected / 255)
    assert transform(plane / np.float32(255)) == pytest.approx(grey_result / 255)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (5, 7)])
def test_floats_of_any_shape_and_layout_get_the_levels_that_bytes_get(size, channels, dtype):
    levels = torch.randint(256, (2, channels, *size), generator=torch.Generator().manual_seed(0))
    transform = Transform(get("lightness_shift", levels=20))
    expected, floats = transform(levels.byte()), (levels / 255).to(dtype)
    assert not torch.equal(expected, levels)
    interleaved = floats.permute(0, 2, 3, 1).contiguous()
    as_array = torch.from_numpy(transform(interleaved.numpy())).permute(0, 3, 1, 2)
    for found in (transform(floats), transform(interleaved.permute(0, 3, 1, 2)), as_array):
        assert torch.equal((255 * found.double()).round(), expected)


def test_noise_keeps_its_strength_on_a_grey_image():
    assert Transform(NOISE)(np.full((100, 100), 128, np.uint8)).std() == pytest.approx(10, rel=0.05)


def test_labels_masks_and_boxes_pass_through_a_torchvision_pipeline(photo):
    target = {
        "mask": tv_tensors.Mask(tensor(photo)),
        "boxes": tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYXY", canvas_size=(128, 160)),
        "weights": tensor(photo),
    }
    pipeline = v2.Compose([v2.ToImage(), Transform(FIXED)])
    image, label, passed = pipeline(Image.fromarray(photo), 3, target)
    assert isinstance(image, tv_tensors.Image)
    assert torch.equal(image, tensor(FIXED(photo)))
    assert label == 3
    assert all(passed[key] is target[key] for key in target)


def test_among_plain_tensors_only_the_first_is_an_image():
    clean = grey()
    noisy, target = Transform(NOISE)((clean, clean))
    assert target is clean
    assert torch.equal(clean, grey())
    assert not torch.equal(noisy, clean)


def test_each_image_of_a_batch_has_its_own_recipe_and_its_own_chance():
    torch.manual_seed(0)
    batch = torch.rand(2, 100, 3, 8, 8)
    untouched = (Transform(NOISE, p=0.3)(batch) == batch).flatten(2).all(2)
    assert untouched.float().mean() == pytest.approx(0.7, abs=0.1)
    assert torch.equal(Transform(NOISE, p=0)(batch), batch)
    assert distinct(Transform(NOISE)(grey(8))) == 8
    assert Transform(NOISE)(grey(0)).shape == (0, 3, 16, 16)


def test_the_frames_of_a_video_and_the_images_of_a_sample_share_a_recipe():
    videos = Transform(NOISE)(tv_tensors.Video(grey(2, 3)))
    assert (distinct(videos[0]), distinct(videos[:, 0])) == (1, 2)
    assert distinct(Transform(NOISE)(tv_tensors.Image(grey()), tv_tensors.Image(grey()))) == 1


def test_a_batch_can_become_low_resolution():
    transform = Transform({"name": "realesrgan", "low_resolution": True})
    assert transform(torch.rand(2, 3, 32, 48)).shape == (2, 3, 8, 12)


class Greys(Dataset):
    transform = pickle.loads(pickle.dumps(Transform(NOISE)))

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.transform(grey().permute(1, 2, 0).numpy())


def test_torch_alone_seeds_it_and_no_sample_repeats():
    def run():
        torch.manual_seed(0)
        return torch.cat(
            [x for count in (0, 0, 2, 2) for x in DataLoader(Greys(), num_workers=count)]
        )

    samples = run()
    assert distinct(samples) == 16
    assert torch.equal(run(), samples)


def blas_threads_after_a_call(sample):
    threadpoolctl.threadpool_limits(2, "blas")
    Transform(NOISE)(sample)
    return {
        pool["num_threads"]
        for pool in threadpoolctl.threadpool_info()
        if pool["user_api"] == "blas"
    }


def test_a_loaders_worker_keeps_to_one_thread():
    loader = DataLoader(
        [grey()], None, num_workers=1, collate_fn=blas_threads_after_a_call, timeout=60
    )
    assert list(loader) == [{1}]


def test_albumentations_seed_and_additional_targets_are_followed(photo):
    import albumentations as A

    from distortions.albumentations import Distort

    def run(seed):
        pipeline = A.Compose([Distort(NOISE)], additional_targets={"right": "image"}, seed=seed)
        pipeline = pickle.loads(pickle.dumps(pipeline))
        return [pipeline(image=photo, right=photo, mask=photo[..., 0]) for _ in range(2)]

    first, second = run(1)
    assert np.array_equal(first["image"], first["right"])
    assert np.array_equal(first["mask"], photo[..., 0])
    assert np.array_equal(second["image"], run(1)[1]["image"])
    assert len({each["image"].tobytes() for each in (first, second, run(2)[0])}) == 3
    for step in (A.Lambda(image=Transform(FIXED)), A.from_dict(A.to_dict(Distort(FIXED)))):
        assert np.array_equal(A.Compose([step])(image=photo)["image"], FIXED(photo))
    for wrong in (FIXED, Transform(FIXED)):
        with pytest.raises(SpecError, match=r"distortions\.albumentations\.Distort"):
            A.Compose([wrong])


COLOR, MASK = Image.new("RGB", (16, 16), (128,) * 3), Image.new("L", (16, 16), 7)


@pytest.mark.parametrize("image", [COLOR, np.asarray(COLOR), grey(), tv_tensors.Image(grey())])
def test_each_row_of_a_batch_in_lists_has_its_own_recipe(image):
    def count(images):
        return len({np.asarray(each).tobytes() for each in [image, *images]}) - 1

    transform, boxes = Transform(NOISE), [torch.ones(2, 4)] * 5
    found = transform({"image": [image] * 5, "boxes": boxes, "label": torch.arange(5)})
    assert count(found["image"]) == 5
    assert found["boxes"] == boxes
    assert count(transform([image] * 5, list(range(5)))[0]) == 5
    assert count(row["image"] for row in transform([{"image": image, "label": 1}] * 5)) == 5


def test_a_datasets_batch_may_mix_modes_and_its_rows_may_be_pairs():
    import datasets

    rows = datasets.Dataset.from_dict({"image": [COLOR, MASK, COLOR]})
    found = rows.with_transform(Transform(NOISE))[:]["image"]
    assert [image.mode for image in found] == ["RGB", "L", "RGB"]
    assert found[0] != found[2]
    pairs = Transform(NOISE)({"left": [COLOR] * 2, "right": [COLOR] * 2})
    assert pairs["left"] == pairs["right"]
    assert pairs["left"][0] != pairs["left"][1]
    first, *others = Transform(NOISE)({"frames": [COLOR] * 3, "label": 1})["frames"]
    assert others == [first] * 2


@pytest.mark.parametrize("count", [2, 3, 16])
@pytest.mark.parametrize("image", [COLOR, np.asarray(COLOR), grey(), tv_tensors.Image(grey())])
def test_a_bare_list_of_images_is_refused_and_both_readings_are_named(image, count):
    with pytest.raises(SpecError, match=r'batch or one sample: pass {"image".* tuple\(images\)'):
        Transform(NOISE)([image] * count)


def test_a_collated_sample_and_a_pair_of_photos_are_one_sample(photo):
    clean = grey(4)
    noisy, target = Transform(NOISE)([clean, clean])
    assert distinct(noisy) == 4
    assert target is clean
    assert distinct(Transform(NOISE)({"label": torch.arange(4), "image": clean})["image"]) == 4
    left, right = Transform(NOISE)(Image.fromarray(photo), Image.fromarray(photo))
    assert left == right != Image.fromarray(photo)


def test_a_colour_mask_beside_its_photo_is_never_distorted(photo):
    image, mask = Image.fromarray(photo), Image.fromarray(photo // 128 * 200)
    for sample in (image, mask), (mask, tensor(photo)), {"mask": [mask] * 2, "image": [image] * 2}:
        with pytest.raises(SpecError, match="an image to distort, or a mask"):
            Transform(NOISE)(sample)


@pytest.mark.parametrize(
    "sample",
    [
        (grey(), MASK),
        (grey(), COLOR),
        (COLOR, MASK.convert("P")),
        (MASK, MASK),
        (tv_tensors.Image(grey()), MASK.convert("1")),
        {"mask": np.asarray(MASK), "image": np.asarray(COLOR)},
        {"image": [COLOR] * 3, "annotation": [MASK] * 3},
    ],
)
def test_what_could_be_a_mask_is_never_distorted(sample):
    with pytest.raises(SpecError, match="an image to distort, or a mask"):
        Transform(NOISE)(sample)


@pytest.mark.parametrize("image", [COLOR, MASK, grey(), np.asarray(COLOR)])
def test_a_plain_mask_after_its_image_passes(image):
    mask = np.asarray(MASK)
    distorted, passed = Transform(NOISE)(image, mask)
    assert passed is mask
    assert not np.array_equal(distorted, image)


def test_a_seed_repeats_a_call():
    found = [Transform(NOISE)(grey(), seed=seed) for seed in (3, 3, (0, 3), (0, 3), "a")]
    assert distinct(found) == 3


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (torch.full((3, 8, 8), -1.0), "values from -1 to -1, not 0 to 1: distort it before"),
        (torch.full((3, 8, 8), 255.0), "give Transform its `value_range`"),
        (torch.full((3, 8, 8), torch.nan), "values from nan"),
        (torch.zeros(3, 8, 8, requires_grad=True), "no gradient passes"),
        (torch.zeros(8, 8, 3), r"C of 1, 3 or 4, not \(8, 8, 3\)"),
        (np.zeros((3, 8, 8), np.uint8), r"C of 1, 3 or 4, not \(3, 8, 8\)"),
        (np.zeros((8, 8, 3), np.uint16), "uint8 or floats, not uint16"),
        ({"path": "photo.png", "label": 3}, "holds no image"),
    ],
)
def test_what_would_go_wrong_silently_is_refused(sample, message):
    with pytest.raises(SpecError, match=message):
        Transform(NOISE)(sample)


def test_importing_the_packages_loads_no_torch():
    code = "import sys, distortions, generators; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
