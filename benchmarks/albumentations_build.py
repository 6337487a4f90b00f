"""The peer of `bapps build`: traditional triplets by albumentations and h5py.

It does the same job as plainly and quickly as we know how: upright sRGB photos, each decoded once;
an 80 px context; one or two of the paper's kinds of distortion a side; the drawn parameters kept;
an HDF5 file a process. It neither hashes anything nor looks for copies or equal sides.

Usage: PHOTOS OUT ROWS PROCESSES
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


def read(path):
    image = Image.open(path)
    ImageOps.exif_transpose(image, in_place=True)
    if profile := image.info.get("icc_profile"):
        srgb = ImageCms.createProfile("sRGB")
        ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, inPlace=True)
    return np.asarray(image)


def work(number, paths, rows_each, out):
    cv2.setNumThreads(1)
    rng, operators = np.random.default_rng(number), pipeline(number)
    with h5py.File(out / f"{number}.h5", "w") as file:
        shape = (len(paths) * rows_each, 64, 64, 3)
        columns = [file.create_dataset(name, shape, np.uint8) for name in ("ref", "p0", "p1")]
        provenance = []
        for path in paths:
            photo = read(path)
            for start in range(0, rows_each, BATCH):
                patches = np.empty((3, min(BATCH, rows_each - start), 64, 64, 3), np.uint8)
                for row in range(patches.shape[1]):
                    top, left = (int(rng.integers(side - 80)) for side in photo.shape[:2])
                    context = np.ascontiguousarray(photo[top : top + 80, left : left + 80])
                    patches[0, row], drawn = context[8:-8, 8:-8], []
                    for side in (1, 2):
                        image = context
                        for choice in rng.integers(len(operators), size=rng.integers(1, 3)):
                            result = operators[choice](image=image)
                            image = result["image"]
                            drawn.append([side, result["applied_transforms"]])
                        patches[side, row] = image[8:-8, 8:-8]
                    provenance.append(
                        json.dumps([path.name, left, top, drawn], default=lambda _: None)
                    )
                for column, batch in zip(columns, patches, strict=True):
                    column[len(provenance) - len(batch) : len(provenance)] = batch
        file.create_dataset("provenance", data=provenance, dtype=h5py.string_dtype())


if __name__ == "__main__":
    photos, out = sorted(Path(sys.argv[1]).iterdir()), Path(sys.argv[2])
    rows, processes = map(int, sys.argv[3:])
    out.mkdir()
    shares = [(n, photos[n::processes], rows // len(photos), out) for n in range(processes)]
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        pool.starmap(work, shares)
