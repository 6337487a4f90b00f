"""`distortions.Transform` in a `DataLoader`, against the same chains in albumentations."""

import warnings

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import distortions
from benchmarks.harness import KODAK, race, table

SIDE, IMAGES, BATCH = 256, 256, 16
KERNELS = (cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC)


class Crops(Dataset):
    """Crops of photos that are already decoded, so that only the transform is timed."""

    def __init__(self, transform, floats):
        photos = [np.asarray(Image.open(path)) for path in sorted(KODAK.glob("*.png"))]
        self.crops = [photo[128 : 128 + SIDE, 128 : 128 + SIDE].copy() for photo in photos]
        if floats:
            self.crops = [crop / np.float32(255) for crop in self.crops]
        self.transform = transform

    def __len__(self):
        return IMAGES

    def __getitem__(self, index):
        return torch.from_numpy(self.transform(self.crops[index % len(self.crops)]))


def plain_chains(A):
    """Two rounds of blur, resizing down and up again, noise and JPEG, all at full size."""
    ours, theirs = [], []
    for sigma, factor, noise in ((3.0, 4.0, 30), (1.5, 2.0, 25)):
        ours += [
            distortions.get("gaussian_blur", sigma=(0.2, sigma)),
            distortions.get("rescale", factor=(1.0, factor), opacity=1, down="area", up="linear"),
            distortions.get("gaussian_noise", sigma=(1, noise)),
            distortions.get("jpeg", quality=(30, 95)),
        ]
        pair = {"downscale": cv2.INTER_AREA, "upscale": cv2.INTER_LINEAR}
        theirs += [
            A.GaussianBlur(sigma_limit=(0.2, sigma), p=1),
            A.Downscale(scale_range=(1 / factor, 1), interpolation_pair=pair, p=1),
            A.GaussNoise(std_range=(1 / 255, noise / 255), p=1),
            A.ImageCompression(quality_range=(30, 95), p=1),
        ]
    return distortions.Chain(ours), A.Compose(theirs)


def complete_chains(A):
    """Real-ESRGAN's stages, chances and sizes. albumentations lacks plateau kernels."""

    def blur(sigma, chance):
        sigmas = {"sigma_x_limit": (0.2, sigma), "sigma_y_limit": (0.2, sigma)}
        kinds = [
            A.GaussianBlur(sigma_limit=(0.2, sigma), p=0.405),
            A.AdvancedBlur((7, 21), **sigmas, beta_limit=(0.5, 4), noise_limit=(1, 1), p=0.495),
            A.RingingOvershoot((7, 21), cutoff=(np.pi / 3, np.pi), p=0.1),
        ]
        return A.OneOf(kinds, p=chance)

    def noise(sigma, gain):
        deviations = (1 / 255, sigma / 255)
        kinds = [
            A.GaussNoise(deviations, p=0.3),
            A.GaussNoise(deviations, per_channel=False, p=0.2),
            A.ShotNoise((0.001, gain**2 / 256), p=0.5),
        ]
        return A.OneOf(kinds, p=1)

    def resized(*sides):
        return A.OneOf([A.Resize(side, side, kernel) for side in sides for kernel in KERNELS], p=1)

    scales = [
        A.RandomScale(limits, kernel, p=chance)
        for limits, chance in (((0, 0.5), 0.2), ((-0.85, 0), 0.7))
        for kernel in KERNELS
    ]
    jpeg = A.ImageCompression(quality_range=(30, 95), p=1)
    theirs = [
        *(blur(3, 1), A.OneOf(scales, p=0.9), noise(30, 3), jpeg),
        *(blur(1.5, 0.8), resized(25, 36, 47, 58, 64, 64, 64, 66, 70, 75), noise(25, 2.5), jpeg),
        *(resized(SIDE // 4), A.RingingOvershoot((7, 21), cutoff=(np.pi / 3, np.pi), p=0.8)),
    ]
    return distortions.get("realesrgan", low_resolution=True), A.Compose(theirs)


def epoch(transform, floats, workers):
    loader = DataLoader(
        Crops(transform, floats), BATCH, num_workers=workers, persistent_workers=workers > 0
    )

    def run():
        for _ in loader:
            pass

    run()  # Workers start, and load their compiled loops.
    return run


def main() -> None:
    import albumentations as A

    warnings.simplefilter("ignore")
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    rows = []
    # albumentations' shot noise fails on floats that a cubic resize has made negative.
    for name, chains, cases in (
        ("`realesrgan`", complete_chains, [(False, 0), (False, 2)]),
        ("Plain chain", plain_chains, [(False, 0), (False, 2), (True, 2)]),
    ):
        ours, theirs = chains(A)
        for floats, workers in cases:
            seconds = race(
                {
                    "ours": epoch(distortions.Transform(ours), floats, workers),
                    "theirs": epoch(lambda x, f=theirs: f(image=x)["image"], floats, workers),
                },
                rounds=2,
            )
            rates = [IMAGES / each for each in seconds.values()]
            rows.append(
                [name, "float32" if floats else "uint8", workers, *rates, rates[0] / rates[1]]
            )
    header = ["Chain", "Pixels", "Workers", "Ours", "albumentations", "Ratio"]
    table(f"Images a second through a DataLoader, {SIDE} px", header, rows)


if __name__ == "__main__":
    main()
