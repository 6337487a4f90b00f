"""The peer of `bapps build`: traditional triplets by albumentations and h5py.

It does the same job as plainly and quickly as we know how: upright sRGB photos, each decoded once
and at a reduced size; boxes of a drawn detail, at several scales; 8 px of context; one or two of
the paper's kinds of distortion a side, drawn again if the sides look alike; the drawn parameters
kept; an HDF5 file a process. It hashes nothing, and does not group photos by scene.

With `uniform`, it takes any box of the full-size photo, and draws nothing again.

Usage: PHOTOS OUT ROWS PROCESSES detailed|uniform
"""

import io
import json
import multiprocessing
import sys
from pathlib import Path

sys.modules["torch"] = None  # Or albumentations would spend seconds importing it.

import albumentations as A  # noqa: E402
import cv2  # noqa: E402
import h5py  # noqa: E402
import numpy as np  # noqa: E402
from PIL import Image, ImageCms, ImageOps  # noqa: E402

BATCH = 128
WORKING_SIDE = 720
CANDIDATES = 8  # At each scale.


def pipeline(seed):
    border = {"border_mode": cv2.BORDER_REFLECT_101}
    operators = [
        A.RandomBrightnessContrast(0.3, 0),
        A.RGBShift(40, 40, 40),
        A.RandomBrightnessContrast(0, 0.6),
        A.HueSaturationValue(0, 80, 0),
        A.AdditiveNoise("uniform", "per_pixel", {"ranges": [(-0.2, 0.2)]}),
        A.GaussNoise((0.01, 0.2)),
        A.GaussNoise((0.01, 0.2), noise_scale_factor=0.5),
        A.GaussNoise((0.01, 0.2), noise_scale_factor=0.25),
        A.GaussNoise((0.01, 0.2), per_channel=False),
        A.GaussianBlur(sigma_limit=(0.4, 3)),
        A.MedianBlur((3, 5)),
        A.Affine(translate_px=(-8, 8), **border),
        A.Affine(scale=(0.9, 1.1), rotate=(-8, 8), shear=(-8, 8), **border),
        A.Perspective((0.01, 0.08), **border),
        A.GridDistortion(4, 0.3, **border),
        A.ElasticTransform(alpha=60, sigma=8, approximate=True, **border),
        A.MotionBlur((3, 9)),
        A.ChromaticAberration(0.1, 0.1),
        A.ImageCompression(quality_range=(5, 80)),
    ]
    for operator in operators:
        operator.p = 1
    return [A.Compose([operator], seed=seed, save_applied_params=True) for operator in operators]


def read(path, detailed):
    """The photo at each scale."""
    image = Image.open(path)
    if detailed:
        factor = 1 << ((min(image.size) - 1) // WORKING_SIDE).bit_length()
        image.draft(None, (image.width // factor, image.height // factor))
    ImageOps.exif_transpose(image, in_place=True)
    if profile := image.info.get("icc_profile"):
        srgb = ImageCms.createProfile("sRGB")
        ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, inPlace=True)
    scales = [np.asarray(image)]
    while detailed and min(scales[-1].shape[:2]) >= 320:
        scales.append(cv2.resize(scales[-1], None, None, 0.5, 0.5, cv2.INTER_AREA))
    return scales


def boxes(scales, count, rng, detailed):
    """Each row's scale, and the top and left of its context."""
    found, details = [], []
    for number, photo in enumerate(scales):
        shape = CANDIDATES if detailed else 1, count
        top, left = (rng.integers(side - 80, size=shape) for side in photo.shape[:2])
        found.append(np.stack([np.full(shape, number), top, left], axis=-1))
        if not detailed:
            return found[0][0].tolist()
        grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
        across, down = (cv2.absdiff(grey[1:, 1:], each) for each in (grey[1:, :-1], grey[:-1, 1:]))
        sums = cv2.integral(cv2.add(across, down))
        rows = [sums[y, left + 72] - sums[y, left + 8] for y in (top + 8, top + 72)]
        details.append((rows[1] - rows[0] + 1) / (2 * 64 * 64))
    misses = np.abs(np.log(np.concatenate(details)) - rng.normal(np.log(8), 0.65, count))
    return np.concatenate(found)[misses.argmin(axis=0), np.arange(count)].tolist()


def distort(context, operators, rng):
    drawn = []
    for choice in rng.integers(len(operators), size=rng.integers(1, 3)):
        result = operators[choice](image=context)
        context = result["image"]
        drawn.append(result["applied_transforms"])
    return context[8:-8, 8:-8], drawn


def work(number, paths, rows_each, out, detailed):
    cv2.setNumThreads(1)
    rng, operators = np.random.default_rng(number), pipeline(number)
    with h5py.File(out / f"{number}.h5", "w") as file:
        shape = (len(paths) * rows_each, 64, 64, 3)
        columns = [file.create_dataset(name, shape, np.uint8) for name in ("ref", "p0", "p1")]
        provenance = []
        for path in paths:
            scales = read(path, detailed)
            places = boxes(scales, rows_each, rng, detailed)
            for start in range(0, rows_each, BATCH):
                patches = np.empty((3, min(BATCH, rows_each - start), 64, 64, 3), np.uint8)
                for row, (scale, top, left) in enumerate(places[start : start + BATCH]):
                    context = np.ascontiguousarray(scales[scale][top : top + 80, left : left + 80])
                    for _ in range(8):
                        (p0, one), (p1, other) = (distort(context, operators, rng) for _ in "01")
                        if not detailed or cv2.norm(p0, p1, cv2.NORM_L1) >= p0.size:
                            break
                    patches[0, row], patches[1, row], patches[2, row] = context[8:-8, 8:-8], p0, p1
                    recipe = [path.name, scale, left, top, one, other]
                    provenance.append(json.dumps(recipe, default=lambda _: None))
                for column, batch in zip(columns, patches, strict=True):
                    column[len(provenance) - len(batch) : len(provenance)] = batch
        file.create_dataset("provenance", data=provenance, dtype=h5py.string_dtype())


if __name__ == "__main__":
    photos, out = sorted(Path(sys.argv[1]).iterdir()), Path(sys.argv[2])
    rows, processes = map(int, sys.argv[3:5])
    out.mkdir()
    common = rows // len(photos), out, sys.argv[5] == "detailed"
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        pool.starmap(work, [(n, photos[n::processes], *common) for n in range(processes)])
