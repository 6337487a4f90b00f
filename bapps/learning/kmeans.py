"""AlexNet with filters from stacked k-means, which needs photos but no labels.

After Krähenbühl, Doersch, Donahue and Darrell (2016), and Coates and Ng (2012). Layer by layer,
the windows that a convolution sees are whitened and clustered by direction. Each cluster becomes a
filter, scaled so that its response has zero mean and unit variance.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bapps._support.console import note, progress
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path
from bapps._support.staging import check_new
from bapps.learning.loop import Settings
from bapps.learning.triplets import Triplets
from bapps.metrics.backbones import KMEANS, untrained
from bapps.metrics.lpips import FeatureDistance
from bapps.metrics.metric_file import save_metric
from bapps.photos.finding import find_photos
from bapps.photos.reading import read_photo
from bapps.store.views import PATCH_SIZE

PATCHES = 1000
MOST_PHOTOS = 200
WINDOWS_PER_FILTER = 25
ITERATIONS = 10
# Whitening keeps this many directions: the rest hold little but noise.
COMPONENTS = 128


def kmeans(photos: AnyPath, out: AnyPath, *, seed: int = 0) -> Path:
    """Make an unsupervised metric: AlexNet with filters from k-means on your photos.

    Args:
        photos: A folder of photos. About 1,000 patches are cut from up to 200 of them.
        out: A new `.safetensors` file.
        seed: Decides the patches and the starting clusters.

    Returns:
        The file's path. It serves as a metric, or as a backbone to train.

    Example:
        >>> bapps.metric(bapps.kmeans("photos", "kmeans.safetensors")).name
        'kmeans.safetensors'
    """
    path = as_path(out)
    check_new(path)
    Settings(seed=seed)  # It checks the seed.
    found = kmeans_metric(photo_patches(photos, seed), seed)
    save_metric(found, path, {"backbone": found.name, "settings": {"seed": seed}})
    return path


def photo_patches(folder: AnyPath, seed: int = 0) -> Tensor:
    """Cut about `PATCHES` random N×3×64×64 patches from a folder's photos."""
    random = np.random.default_rng(seed)
    paths = find_photos(folder)
    chosen = random.permutation(len(paths))[:MOST_PHOTOS]
    patches = []
    for number in chosen:
        try:
            photo = read_photo(paths[number])
        except BappsError as error:
            note(f"skipped: {error}")
            continue
        room = np.array(photo.shape[:2]) - PATCH_SIZE + 1
        if room.min() < 1:
            note(f"skipped: {paths[number]} is smaller than a patch")
            continue
        for top, left in random.integers(room, size=(PATCHES // len(chosen), 2)):
            patches.append(photo[top : top + PATCH_SIZE, left : left + PATCH_SIZE].copy())
    if not patches:
        raise BappsError(f"{folder} has no readable photo of at least {PATCH_SIZE} px a side")
    return torch.from_numpy(np.stack(patches)).permute(0, 3, 1, 2)


def reference_patches(rows: Triplets, seed: int = 0) -> Tensor:
    """Draw as many pixels as `photo_patches` does, from the references of a dataset's rows."""
    count = max(1, PATCHES * PATCH_SIZE**2 // rows.shape.area)
    chosen = np.random.default_rng(seed).permutation(len(rows))[:count]
    return rows.read(chosen)[0]


@torch.no_grad()
def kmeans_metric(patches: Tensor, seed: int = 0) -> FeatureDistance:
    """Learn the filters from N×3×H×W `uint8` patches, and return the uncalibrated distance."""
    trunk = untrained("alex", seed)
    if min(patches.shape[2:]) < trunk.min_size:
        raise BappsError(f"k-means filters need patches of at least {trunk.min_size} px a side")
    if (patches == patches[..., :1, :1]).all():
        raise BappsError("the photos are blank, so k-means finds no filters: give others")
    random = torch.Generator().manual_seed(seed)
    layers = [layer for layer in trunk.modules() if isinstance(layer, nn.Conv2d)]
    with progress("Clustering layers", len(layers)) as advance:

        def fit(layer: nn.Conv2d, inputs: tuple[Tensor]) -> None:
            _fit(layer, _windows(layer, inputs[0], random), random)
            advance(1)

        # In one pass, each layer is fitted just before it runs, on what the fitted ones give it.
        hooks = [layer.register_forward_pre_hook(fit) for layer in layers]
        trunk(patches / 255)
    for hook in hooks:
        hook.remove()
    return FeatureDistance(trunk.requires_grad_(False), name=KMEANS)


def _windows(layer: nn.Conv2d, maps: Tensor, random: torch.Generator) -> Tensor:
    """Draw windows from what the layer sees, each flattened like a filter."""
    size = layer.kernel_size[0]
    padded = functional.pad(maps, [int(layer.padding[0])] * 4)
    every = padded.unfold(2, size, 1).unfold(3, size, 1).permute(0, 2, 3, 1, 4, 5)
    count = WINDOWS_PER_FILTER * layer.out_channels
    places = tuple(torch.randint(limit, (count,), generator=random) for limit in every.shape[:3])
    return every[places].flatten(1)


def _fit(layer: nn.Conv2d, windows: Tensor, random: torch.Generator) -> None:
    mean = windows.mean(dim=0)
    windows = windows - mean
    whiten = _whitening(windows, random)
    filters = cluster(windows @ whiten, layer.out_channels, random) @ whiten.T
    filters /= (windows @ filters.T).std(dim=0).clamp_min(1e-6)[:, None]
    layer.weight.copy_(filters.view_as(layer.weight))
    layer.get_parameter("bias").copy_(-filters @ mean)


def _whitening(windows: Tensor, random: torch.Generator) -> Tensor:
    """The matrix that projects onto the main directions, and evens out their variance."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.set_state(random.get_state())
        _, spreads, directions = torch.svd_lowrank(windows, COMPONENTS, niter=1)
    return directions / (spreads.square() + 0.1 * spreads.square().mean()).sqrt()


def cluster(points: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Spherical k-means: `count` unit vectors, each the mean direction of the points nearest it."""
    centres = functional.normalize(torch.randn(count, points.shape[1], generator=random))
    for _ in range(ITERATIONS):
        sums = torch.zeros_like(centres).index_add_(0, (points @ centres.T).argmax(dim=1), points)
        centres = torch.where(sums.any(dim=1, keepdim=True), functional.normalize(sums), centres)
    return centres
