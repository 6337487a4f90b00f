"""Training a zoo from a folder of photos: `generators` knows nothing of files or metrics."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from bapps._support.console import note, progress
from bapps._support.devices import choose_device
from bapps._support.errors import BappsError
from bapps.metrics.lpips import FeatureDistance, pretrained_distance
from bapps.metrics.trunks import Trunk
from bapps.photos.finding import find_photos
from bapps.photos.reading import read_photo
from distortions import Stream
from generators.networks.weights import Generator
from generators.zoo_training import Plan, train_zoo

MOST_PIXELS = 300_000_000
"""What training keeps in memory. Past their share of it, photos are sampled as tiles."""
TILE = 192
SMALLEST_SIDE = 64
_VGG_TAPS = 2


def shallow_vgg() -> FeatureDistance:
    """LPIPS-VGG up to relu2_2. The later taps cost twice as much again, and see past a crop."""
    full = pretrained_distance("lpips-vgg")
    trunk = full.backbone
    assert isinstance(trunk, Trunk)
    trunk.taps, trunk.channels = trunk.taps[:_VGG_TAPS], trunk.channels[:_VGG_TAPS]
    trunk.features = torch.nn.Sequential(*list(trunk.features)[: trunk.taps[-1]])
    return FeatureDistance(trunk, full.weights[: sum(trunk.channels)])


def _pieces(photo: np.ndarray, share: int) -> list[np.ndarray]:
    height, width = photo.shape[:2]
    if height * width <= share:
        return [photo]
    stream = Stream("tiles", height, width)
    corners = (
        [stream.integer(max(side - TILE, 0) + 1) for side in (height, width)]
        for _ in range(max(share // TILE**2, 1))
    )
    return [photo[top : top + TILE, left : left + TILE].copy() for top, left in corners]


def _read(paths: Sequence[Path]) -> list[list[np.ndarray]]:
    paths = paths[:: len(paths) * TILE**2 // MOST_PIXELS + 1]
    photos = []
    with progress("Reading photos", len(paths)) as advance:
        for path in paths:
            try:
                photo = read_photo(path)
                if min(photo.shape[:2]) < SMALLEST_SIDE:
                    raise BappsError(f"{path} is under {SMALLEST_SIDE} px on a side")
                photos.append(_pieces(photo, MOST_PIXELS // len(paths)))
            except BappsError as error:
                note(f"skipped: {error}")
            advance(1)
    return photos


def train_from_folder(
    photo_folder: Path, output: Path, plan: Plan, hold_out: int = 0, device: str | None = None
) -> list[Generator]:
    """Train what `output` still lacks. The last `hold_out` photos only measure."""
    if output.is_file():
        raise BappsError(f"{output} is a file: a zoo needs a folder")
    device = str(choose_device(device))
    photos = _read(find_photos(photo_folder))
    if len(photos) <= hold_out:
        raise BappsError(
            f"{photo_folder} has {len(photos)} usable photos, and {hold_out} are to be held out: "
            "training needs at least one more"
        )
    kept = len(photos) - hold_out
    training, held_out = list(chain(*photos[:kept])), list(chain(*photos[kept:]))

    learnings = [plan.settings(number).learning for number in range(plan.count)]
    vgg = cache(lambda: shallow_vgg().to(device))
    if any(learning.perceptual for learning in learnings):
        vgg()  # if its trunk cannot be fetched, say so now and not minutes into the run

    def perceptual(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return vgg().distances([target, output])[0]

    steps = sum(learning.steps for learning in learnings)
    with progress(f"Training {plan.count} generators, steps", steps) as advance:
        zoo = train_zoo(
            output, plan, training, held_out, perceptual=perceptual, device=device, advance=advance
        )
        return list(zoo)
