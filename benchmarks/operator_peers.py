"""The counterparts of our operators in albumentations, kornia and torchvision."""

from typing import NamedTuple

import benchmarks.harness  # noqa: F401  (keeps albumentations from asking for updates)

# isort: split
import albumentations as A
import cv2
import kornia
import kornia.augmentation as K
from torchvision.transforms import v2 as T


class Match(NamedTuple):
    label: str
    name: str
    settings: dict
    peers: list
    same: bool


def same(name, settings, *peers, note=""):
    for peer in peers:
        if isinstance(peer, A.BasicTransform | K.AugmentationBase2D):
            peer.p = 1.0
    return Match(f"{name} {note}".strip(), name, settings, list(peers), True)


def alike(name, settings, *peers):
    return same(name, settings, *peers, note="≈")._replace(same=False)


def rescaling(down, up):
    return A.Downscale((0.4, 0.4), {"downscale": down, "upscale": up})


def matches(size):
    bilinear, bicubic = T.InterpolationMode.BILINEAR, T.InterpolationMode.BICUBIC
    small = round(size * 0.4)
    squares = 3 * size * size // 4096
    uniform = {"ranges": [(-0.1, 0.1)]}
    return [
        same(
            "lightness_shift",
            {"levels": (10, 50)},
            A.RandomBrightnessContrast((0.04, 0.2), (0, 0)),
            K.RandomBrightness((1.04, 1.2)),
        ),
        same(
            "contrast",
            {"factor": (0.5, 1.5)},
            A.RandomBrightnessContrast((0, 0), 0.5),
            T.ColorJitter(contrast=0.5),
            K.RandomContrast((0.5, 1.5)),
        ),
        same(
            "gamma", {"gamma": (0.5, 2)}, A.RandomGamma((50, 200)), K.RandomGamma((0.5, 2), (1, 1))
        ),
        alike("brighten", {"gain": (1.5, 3)}, A.RandomToneCurve(0.2)),
        alike("darken", {"loss": (1.5, 3)}, A.RandomToneCurve(0.2)),
        alike("fog", {"density": 0.4}, A.RandomFog(fog_coef_range=(0.4, 0.4))),
        same("color_shift", {"levels": 15}, A.RGBShift(), K.RandomRGBShift(0.1, 0.1, 0.1)),
        same(
            "saturation",
            {"factor": (0.5, 1.5)},
            A.ColorJitter(0, 0, 0.5, 0),
            A.HueSaturationValue(0, 40, 0),
            T.ColorJitter(saturation=0.5),
            K.RandomSaturation((0.5, 1.5)),
        ),
        alike(
            "hue",
            {"degrees": (-40, 40)},
            A.HueSaturationValue(20, 0, 0),
            A.ColorJitter(0, 0, 0, 0.11),
            T.ColorJitter(hue=0.11),
            K.RandomHue((-0.11, 0.11)),
        ),
        same(
            "white_balance", {"warmth": (0.7, 1.4)}, A.PlanckianJitter(), K.RandomPlanckianJitter()
        ),
        same(
            "posterize",
            {"bits": 3},
            A.Posterize(3),
            T.RandomPosterize(3, p=1),
            K.RandomPosterize((3, 3)),
        ),
        same(
            "gaussian_noise",
            {"sigma": 15},
            A.GaussNoise((0.06, 0.06)),
            T.GaussianNoise(sigma=0.06),
            K.RandomGaussianNoise(std=0.06),
        ),
        same("uniform_noise", {"amplitude": 25}, A.AdditiveNoise("uniform", "per_pixel", uniform)),
        same(
            "impulse_noise",
            {"share": 0.03},
            A.SaltAndPepper((0.03, 0.03)),
            K.RandomSaltAndPepperNoise((0.03, 0.03)),
        ),
        alike(
            "multiplicative_noise",
            {"sigma": 0.12},
            A.MultiplicativeNoise((0.8, 1.2), per_channel=True, elementwise=True),
        ),
        same("shot_noise", {"photons": 100}, A.ShotNoise((0.01, 0.01))),
        alike("chroma_noise", {"sigma": 15}, A.ISONoise()),
        same(
            "gaussian_blur",
            {"sigma": 1.5},
            A.GaussianBlur(blur_limit=(9, 9), sigma_limit=(1.5, 1.5)),
            T.GaussianBlur(9, 1.5),
            K.RandomGaussianBlur(9, (1.5, 1.5)),
        ),
        same(
            "anisotropic_blur",
            {"sigma": 1.5},
            A.AdvancedBlur((9, 9), (1.5, 1.5), (0.5, 1.2), beta_limit=(0.999, 1.001)),
        ),
        alike(
            "bilateral_blur",
            {"sigma": 1.2, "color_sigma": 30},
            kornia.filters.BilateralBlur((5, 5), 0.12, (1.2, 1.2)),
        ),
        same("lens_blur", {"radius": 3}, A.Defocus((3, 3))),
        same("motion_blur", {"length": 9}, A.MotionBlur((9, 9)), K.RandomMotionBlur(9, 90.0, 0.0)),
        same("zoom_blur", {"zoom": 1.15}, A.ZoomBlur((1.155, 1.155), (0.01, 0.01))),
        alike("glass_blur", {"sigma": 0.7, "scatter": 2}, A.GlassBlur(0.7, 2, 1)),
        alike("ringing", {"cutoff": 0.4, "radius": 7}, A.RingingOvershoot((15, 15), (1.26, 1.26))),
        same(
            "sharpen",
            {"amount": 1, "sigma": 1},
            A.UnsharpMask((7, 7), (1, 1), (1, 1), 0),
            A.Sharpen((1, 1), method="gaussian", kernel_size=7, sigma=1),
        ),
        same(
            "shift",
            {"distance": 4},
            A.Affine(translate_px=(-4, 4)),
            T.RandomAffine(0, (4 / size, 4 / size)),
            K.RandomTranslate((-4 / size, 4 / size), (-4 / size, 4 / size)),
        ),
        same(
            "affine",
            {"strain": 0.15},
            A.Affine((0.9, 1.1), rotate=(-6, 6), shear=(-4, 4)),
            T.RandomAffine(6, None, (0.9, 1.1), 4, bilinear),
            K.RandomAffine(6, None, (0.9, 1.1), 4),
        ),
        same(
            "homography",
            {"tilt": 0.15},
            A.Perspective(),
            T.RandomPerspective(0.15, p=1),
            K.RandomPerspective(0.15),
        ),
        alike("linear_warp", {"distance": 2, "spacing": 16}, A.GridDistortion(size // 16)),
        alike(
            "cubic_warp",
            {"distance": 2, "spacing": size // 3},
            A.ThinPlateSpline(num_control_points=4),
            K.RandomThinPlateSpline(),
        ),
        same(
            "elastic_warp",
            {"distance": 2, "spacing": 4},
            A.ElasticTransform(30, 4, approximate=True),
            T.ElasticTransform(30.0, 4.0),
            K.RandomElasticTransform((17, 17), (4, 4)),
        ),
        alike("chromatic_aberration", {"distance": 2}, A.ChromaticAberration()),
        same(
            "color_blocks",
            {"density": 3, "size": 8, "opacity": 1},
            A.CoarseDropout((squares, squares), (8, 8), (8, 8), fill="random_uniform"),
        ),
        same(
            "pixelate", {"factor": 2.5, "opacity": 1}, rescaling(cv2.INTER_AREA, cv2.INTER_NEAREST)
        ),
        same(
            "rescale",
            {"factor": 2.5, "down": "linear", "up": "linear"},
            rescaling(cv2.INTER_LINEAR, cv2.INTER_LINEAR),
            note="(linear)",
        ),
        # OpenCV's cubic shrinking aliases; torchvision's, like ours, does not.
        same(
            "rescale",
            {"factor": 2.5, "down": "cubic", "up": "cubic"},
            T.Compose([T.Resize(small, bicubic), T.Resize(size, bicubic)]),
            note="(cubic)",
        ),
        same(
            "jpeg",
            {"quality": 40},
            A.ImageCompression("jpeg", (40, 40)),
            T.JPEG(40),
            K.RandomJPEG((40, 40)),
        ),
        same("webp", {"quality": 40, "effort": 4}, A.ImageCompression("webp", (40, 40))),
    ]
