"""A distortion as a transform for training loops. Importing this loads torch."""

import functools
import itertools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import threadpoolctl
import torch
from PIL import Image

from distortions.base import Distortion, Key, NotAnAlbumentation, seed_from_torch
from distortions.errors import SpecError, inside
from distortions.images import Pixels
from distortions.parameters import Uniform, checked_range
from distortions.recipe import Recipe
from distortions.spec import from_spec
from distortions.stream import Stream

# How far floats may lie outside their range, as a share of it. Bicubic resizing overshoots.
_OVERSHOOT = 0.3
_COLOR_MODES = ("RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "LAB", "HSV")
# A mask has a colour for each class. The photo that it belongs to has many times as many.
_MOST_CLASSES, _MANY_TIMES = 256, 16

Seeds = tuple[int | str, ...]


class Transform(torch.nn.Module):
    """Distorts the images of a sample, as a torchvision v2 transform does, and passes the rest.

    Each image of a batch gets its own recipe, drawn from torch's random generator or from a call's
    `seed`. As in torchvision, a plain tensor or array counts as an image only if it is the
    sample's first, and the sample has no Pillow image, `tv_tensors.Image` or `tv_tensors.Video`.
    A sample whose image could be a mask is refused, and so is a bare list of images, which could
    be a batch or one sample.

    Args:
        distortion: A distortion, or its name or table as in a manifest.
        p: The chance that each image is distorted.
        value_range: The values of black and of white in float images.

    Returns:
        When called, the sample in the same form. Images keep their type, dtype, device and
        channels. Tensors are ...×C×H×W and arrays are ...×H×W×C, with C of 1, 3 or 4 (alpha,
        which is kept); either may be H×W.

    Example:
        >>> transform = distortions.Transform(distortions.get("jpeg"), p=0.5)
        >>> images, labels = transform(torch.rand(4, 3, 32, 32), torch.arange(4))
        >>> images.shape, labels
        (torch.Size([4, 3, 32, 32]), tensor([0, 1, 2, 3]))
    """

    def __init__(
        self, distortion: Any, p: float = 1.0, value_range: Sequence[float] = (0, 1)
    ) -> None:
        super().__init__()
        self.distortion = (
            distortion if isinstance(distortion, Distortion) else from_spec(distortion)
        )
        with inside("p"):
            self.p = Uniform(0.0, 1.0).check(p)
        self.value_range = checked_range(value_range)

    def __getattr__(self, name: str) -> Any:
        # `nn.Module` would hide the explanation behind its own "has no attribute".
        if name == "available_keys":
            return NotAnAlbumentation().available_keys
        return super().__getattr__(name)

    def extra_repr(self) -> str:
        return f"{self.distortion!r}, p={self.p}"

    def forward(self, *inputs: Any, seed: Key | None = None, **from_albumentations: Any) -> Any:
        if torch.utils.data.get_worker_info() is not None:
            _keep_to_one_thread(os.getpid())
        if seed is None:
            seed = seed_from_torch()
        key = seed if isinstance(seed, tuple) else (seed,)
        sample = inputs[0] if len(inputs) == 1 else inputs
        items = _flattened(sample)
        results = items.copy()
        for row, positions in enumerate(_samples(sample, items)):
            # The images of one sample share their recipes, as the two of a stereo pair should.
            for at in _images(items, positions):
                _refuse_a_mask(items, positions, at)
                results[at] = self._distorted(items[at], (*key, row) if row else key)
        in_order = iter(results)
        return _mapped(lambda _: next(in_order), sample)

    def _recipe(self, seed: Seeds, position: int) -> Recipe | None:
        stream = Stream(*seed, position)
        return self.distortion.draw(stream) if stream.uniform() < self.p else None

    def _distorted(self, image: Any, seed: Seeds) -> Any:
        if isinstance(image, torch.Tensor):
            return self._distorted_tensor(image, seed)
        if isinstance(image, np.ndarray):
            return self._distorted_array(image, seed)
        if image.mode in ("L", "RGB", "RGBA"):
            return Image.fromarray(self._distorted_array(np.asarray(image), seed))
        recipe = self._recipe(seed, 0)
        return image if recipe is None else recipe(image)

    def _distorted_tensor(self, image: torch.Tensor, seed: Seeds) -> torch.Tensor:
        if image.requires_grad and torch.is_grad_enabled():
            raise SpecError("no gradient passes through a distortion: give it image.detach()")
        plain = image.detach().as_subclass(torch.Tensor)
        if plain.ndim > 2 and plain.shape[-3] not in (1, 3, 4):
            raise SpecError(
                f"an image tensor is ...×C×H×W, with C of 1, 3 or 4, not {tuple(plain.shape)}"
            )
        array = (plain.float() if plain.dtype == torch.bfloat16 else plain).cpu().numpy()
        frames = plain.shape[-4] if _is_torchvision(image, "Video") else 1
        if plain.ndim == 2:
            array = self._distorted_array(array, seed)
        else:
            array = self._distorted_array(np.moveaxis(array, -3, -1), seed, frames, planar=True)
            array = np.moveaxis(array, -1, -3)
        result = torch.from_numpy(np.ascontiguousarray(array)).to(plain.device, plain.dtype)
        return result.as_subclass(type(image)) if _is_torchvision(image, "TVTensor") else result

    def _distorted_array(
        self, array: np.ndarray, seed: Seeds, frames: int = 1, planar: bool = False
    ) -> np.ndarray:
        """Distort ...×H×W×C or H×W. Each run of `frames` images shares a recipe.

        With `planar`, the result's channels lie one after another in memory, as a tensor's do.
        """
        if array.ndim == 2:
            return self._distorted_array(array[..., None], seed)[..., 0]
        if array.shape[-1] not in (1, 3, 4):
            raise SpecError(f"an image array is ...×H×W×C, with C of 1, 3 or 4, not {array.shape}")
        if array.dtype != np.uint8 and array.dtype.kind != "f":
            raise SpecError(f"an image holds uint8 or floats, not {array.dtype}")
        images = array.reshape(-1, *array.shape[-3:])
        recipes = {at: self._recipe(seed, at // frames) for at in range(len(images))}
        done = {at: recipe(self._pixels(images[at])) for at, recipe in recipes.items() if recipe}
        if not done:
            return array.copy("K" if planar else "C")
        size, *others = {done.get(at, image).shape[:2] for at, image in enumerate(images)}
        if others:
            raise SpecError("the images of a batch must end at one size: resize all, with p=1")
        count, channels = len(images), array.shape[-1]
        if planar:
            results = np.empty((count, channels, *size), array.dtype).transpose(0, 2, 3, 1)
        else:
            results = np.empty((count, *size, channels), array.dtype)
        for at, image in enumerate(images):
            if at in done:
                self._fill(results[at], done[at], image)
            else:
                results[at] = image
        return results.reshape(*array.shape[:-3], *size, channels)

    def _pixels(self, image: np.ndarray) -> Pixels:
        """H×W×C of any type, as RGB levels."""
        if image.shape[2] == 3 and image.flags.c_contiguous:
            return self._levels(image)
        # A tensor's channels lie one after another, and OpenCV interleaves them fastest.
        planes = [self._levels(image[..., at]) for at in range(min(image.shape[2], 3))]
        return cv2.merge(planes * 3 if len(planes) == 1 else planes)

    def _levels(self, values: np.ndarray) -> np.ndarray:
        if values.dtype == np.uint8:
            return values
        (low, high), floats = self.value_range, values.astype(np.float32, copy=False)
        least, most, slack = floats.min(), floats.max(), _OVERSHOOT * (high - low)
        if not (low - slack <= least and most <= high + slack):
            raise SpecError(
                f"the image has values from {least:.3g} to {most:.3g}, not {low:g} to {high:g}: "
                "distort it before it is normalised, or give Transform its `value_range`"
            )
        gain = 255 / (high - low)
        return cv2.convertScaleAbs(
            floats.clip(min=low) if least < low else floats, None, gain, -low * gain
        )

    def _fill(self, result: np.ndarray, pixels: Pixels, image: np.ndarray) -> None:
        """Write RGB levels to `result`, which has the type and the channels of `image`."""
        if image.shape[2] == 4:
            if result.shape != image.shape:
                raise SpecError("an image with alpha cannot be resized: convert it to RGB")
            result[..., 3] = image[..., 3]
        if image.shape[2] == 3 and result.flags.c_contiguous:
            parts = [(result, pixels)]
        else:  # Grey takes one channel, since a mean of three would weaken noise.
            planes = cv2.split(pixels)[slice(1, 2) if image.shape[2] == 1 else slice(3)]
            parts = [(result[..., at], plane) for at, plane in enumerate(planes)]
        table = np.linspace(*self.value_range, 256).astype(image.dtype)
        if table.dtype == np.float16:  # OpenCV 4 has no tables of those, so look up their bits.
            table, parts = table.view(np.int16), [(part.view(np.int16), x) for part, x in parts]
        for target, levels in parts:
            if image.dtype == np.uint8:
                target[...] = levels
            elif target.flags.c_contiguous:
                # As one line, since OpenCV refuses the strides of an image one pixel wide.
                cv2.LUT(levels.reshape(1, -1), table, dst=target.reshape(1, -1))
            else:
                target[...] = cv2.LUT(levels, table)


@functools.cache
def _keep_to_one_thread(process: int) -> None:
    """torch limits only its own threads in a loader's worker. NumPy's would crowd the cores."""
    # OpenCV is left alone: after a fork, `setNumThreads` waits forever for the parent's threads.
    threadpoolctl.threadpool_limits(1, "blas")


def _is_torchvision(item: Any, *kinds: str) -> bool:
    tv_tensors = sys.modules.get("torchvision.tv_tensors")  # whoever holds one has imported it
    return tv_tensors is not None and isinstance(
        item, tuple(getattr(tv_tensors, kind) for kind in kinds)
    )


def _is_marked(item: Any) -> bool:
    """Whether its type says that it is an image."""
    return isinstance(item, Image.Image) or _is_torchvision(item, "Image", "Video")


def _is_plain(item: Any) -> bool:
    """Whether only its place in the sample can say if it is an image. A row of labels is none."""
    is_array = isinstance(item, torch.Tensor | np.ndarray)
    return is_array and item.ndim > 1 and not _is_torchvision(item, "TVTensor")


def _has_color(item: Any) -> bool:
    if isinstance(item, Image.Image):
        return item.mode in _COLOR_MODES
    is_image = (_is_plain(item) or _is_marked(item)) and item.ndim > 2
    return is_image and item.shape[-1 if isinstance(item, np.ndarray) else -3] == 3


def _images(items: Sequence[Any], positions: Sequence[int]) -> list[int]:
    """The positions of one sample's images, by torchvision's rule."""
    marked = [at for at in positions if _is_marked(items[at])]
    return marked or [at for at in positions if _is_plain(items[at])][:1]


def _refuse_a_mask(items: Sequence[Any], positions: Sequence[int], at: int) -> None:
    """Only torchvision's types tell an image from a mask. Without them, refuse if in doubt."""
    image, others = items[at], [items[other] for other in positions if other != at]
    if not others or _is_torchvision(image, "TVTensor"):
        return
    if not _has_color(image):
        is_doubtful = any(_is_marked(other) or _has_color(other) for other in others)
    else:
        # A colour tensor that stands first is the likelier image, but would pass through.
        before = [items[other] for other in positions if other < at and _is_plain(items[other])]
        is_doubtful = any(map(_has_color, before)) or _has_few_colors(image, others)
    if is_doubtful:
        raise SpecError(
            f"the sample's {type(image).__name__} could be an image to distort, or a mask to leave "
            "alone: wrap each in torchvision's tv_tensors.Image or tv_tensors.Mask, or leave the "
            "mask out of the call"
        )


def _has_few_colors(image: Any, others: Sequence[Any]) -> bool:
    """Whether a Pillow image has no more colours than a mask would have beside these."""
    colors = image.getcolors(_MOST_CLASSES) if isinstance(image, Image.Image) else None
    return colors is not None and any(
        not isinstance(other, Image.Image) or other.getcolors(_MANY_TIMES * len(colors)) is None
        for other in filter(_has_color, others)
    )


def _samples(given: Any, items: Sequence[Any]) -> list[Sequence[int]]:
    """For each sample in what was given, the positions of its items.

    A batch is columns of one length with the images in lists, as `datasets` gives it, or a list of
    dicts or tuples. Anything else is one sample, such as the tensors that a loader has collated.
    """
    everything = range(len(items))
    images = _images(items, everything)
    if not images:
        raise SpecError("the sample holds no image: give a tensor, an array or a Pillow image")
    if isinstance(given, list):
        if len(given) > 1 and all(_is_marked(x) or (_has_color(x) and x.ndim == 3) for x in given):
            raise SpecError(
                'a list of images could be a batch or one sample: pass {"image": images} to draw '
                "for each image, or tuple(images) to draw once"
            )
        columns = [given] if all(isinstance(part, Mapping | tuple) for part in given) else []
    elif isinstance(given, Mapping | tuple):
        columns = list(given.values() if isinstance(given, Mapping) else given)
    else:
        columns = []
    sizes = {
        (len(column),) if isinstance(column, list) else tuple(getattr(column, "shape", ())[:1])
        for column in columns
    }
    if len(sizes) != 1 or not any(isinstance(each, list) for each in columns):
        return [everything]
    rows: list[list[int]] = [[] for _ in range(*sizes.pop())]
    counter = itertools.count()
    for column in _mapped(lambda _: next(counter), columns):
        if isinstance(column, list):
            for row, cell in zip(rows, column, strict=True):
                row += _flattened(cell)
    return list(rows) if set(images) <= set().union(*rows) else [everything]


def _flattened(sample: Any) -> list[Any]:
    items: list[Any] = []
    _mapped(items.append, sample)
    return items


def _mapped(function: Callable[[Any], Any], sample: Any) -> Any:
    """The sample's dicts, lists and tuples, with `function` applied to all that they hold."""
    if isinstance(sample, Mapping):
        return {key: _mapped(function, part) for key, part in sample.items()}
    if isinstance(sample, list | tuple):
        parts = [_mapped(function, part) for part in sample]
        return sample._make(parts) if hasattr(sample, "_make") else type(sample)(parts)
    return function(sample)
