"""Training a zoo from a folder of photos: `generators` knows nothing of files or metrics."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from bapps._support.console import note, progress
from bapps._support.devices import choose_device
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path
from bapps.metrics.lpips import pretrained_distance
from bapps.photos.finding import find_photos
from bapps.photos.reading import read_photo
from distortions import Stream
from generators import Generator
from generators.networks.settings import FIXED
from generators.training import PerceptualLoss
from generators.zoo_training import FolderTrainer, ZooDesign

MOST_PIXELS = 300_000_000
"""What training keeps in memory. Past their share of it, photos are sampled as tiles."""
TILE = 192
SMALLEST_SIDE = 64
_VGG_TAPS = 2


def train_generators(
    photos: AnyPath,
    out: AnyPath,
    *,
    count: int = 96,
    size: float = 1.0,
    effort: float = 1.0,
    seed: int = 0,
    hold_out: int = 0,
    device: str | None = None,
) -> list[Generator]:
    """Train a zoo of CNN generators on your photos, or whatever `out` still lacks of it.

    Args:
        photos: A folder of photos.
        out: The zoo's folder, for `distortions.get("cnn", zoo=out)` or a manifest.
        count: How many generators. A larger count extends a zoo.
        size: Multiplies each network's channels.
        effort: Multiplies each network's training steps.
        seed: Draws other settings and other starting weights.
        hold_out: The last so many photos by path only measure the networks.
        device: Such as "cpu" or "cuda:1". By default CUDA, if there is one.

    Returns:
        The zoo's generators, each with its `settings` and the `record` of its training.

    Example:
        >>> zoo = bapps.train_generators("photos", "zoo", count=1, size=0.5, effort=0.04)
        >>> zoo[0].name
        '000-superres'
    """
    design, folder = ZooDesign(count, seed, size, effort), as_path(out)
    if folder.is_file():
        raise BappsError(f"{out} is a file: a zoo needs a folder")
    device = str(choose_device(device))
    training, held_out = read_training_photos(find_photos(photos), hold_out)
    learnings = [design.settings(number).learning for number in range(count)]
    # The first generators have fixed settings without this loss, and so need no VGG trunk.
    perceptual = vgg_loss(device) if count > len(FIXED) else None
    trainer = FolderTrainer(folder, training, held_out, perceptual, device)
    steps = sum(learning.steps for learning in learnings)
    with progress(f"Training {count} generators, steps", steps) as advance:
        return list(trainer.train_zoo(design, advance))


def vgg_loss(device: str) -> PerceptualLoss:
    """LPIPS-VGG up to relu2_2. The later taps cost twice as much again, and see past a crop."""
    shallow = pretrained_distance("lpips-vgg").with_taps(range(_VGG_TAPS)).to(device)
    return lambda output, target: shallow.distances([target, output])[0]


def read_training_photos(
    paths: Sequence[Path], hold_out: int
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The pixels to train on, and those of the last `hold_out` usable photos."""
    photos = _read(paths)
    if not 0 <= hold_out < len(photos):
        raise BappsError(
            f"there are {len(photos)} usable photos, and {hold_out} cannot be held out: "
            "training needs at least one"
        )
    kept = len(photos) - hold_out
    return list(chain(*photos[:kept])), list(chain(*photos[kept:]))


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
