"""The one place where pixels go through a torch module: range, padding, batches and device."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from _bapps_common.devices import usable_device
from distortions import SpecError, exact
from distortions.images import Pixels
from generators.canvas import Span

TOLERANCE = 0.25
"""The mean difference, in levels, allowed between two machines' results of one network."""
WHOLE_IMAGE_TILE = 256
"""The side of the square that a build shows to a network that sees the whole image."""

# A longer side is run in overlapping pieces, since memory grows at least as fast as the area.
_LARGEST_SIDE = 1024
_OVERLAP = 64
_BATCH_PIXELS = 256 * 256
_TRIAL_SIDE = 64
_USUAL_STRIDES = (1, 2, 4, 8, 16, 32, 64)


def chosen_device(device: Any = None) -> Any:
    return usable_device(device, SpecError)


@dataclass(frozen=True)
class Runner:
    """Gives `forward` N×3×H×W floats in `value_range`, whose sides are multiples of `multiple`."""

    forward: Callable[[Any], Any]
    device: Any
    value_range: tuple[float, float] = (0, 1)
    multiple: int = 1
    scale: int = 1
    """How many times larger its output is."""
    batches: bool = False
    """Whether an image's result depends on nothing else, so that images may run together."""

    def __call__(self, images: Sequence[Pixels], seeds: Sequence[int]) -> list[Pixels]:
        """Each image's result. Its seed is for a module that draws random numbers."""
        results = [
            np.empty((image.shape[0] * self.scale, image.shape[1] * self.scale, 3), np.uint8)
            for image in images
        ]
        pieces, places = [], []
        for image, seed, result in zip(images, seeds, results, strict=True):
            for spans in product(*map(_pieces, image.shape[:2])):
                (rows, kept_rows), (columns, kept_columns) = spans
                pieces.append((image[slice(*rows), slice(*columns)], seed))
                inside = self._slice(kept_rows, rows[0]), self._slice(kept_columns, columns[0])
                places.append((result[self._slice(kept_rows), self._slice(kept_columns)], inside))
        for number, output in self._outputs(pieces):
            target, inside = places[number]
            target[...] = output[inside]
        return results

    def fitted(self, multiple: int | None) -> "Runner":
        """A copy with `scale`, `batches` and, if not given, `multiple` found by trial runs."""
        for stride in _USUAL_STRIDES if multiple is None else (multiple,):
            # A side that suits no larger stride, so that a wrong guess shows.
            side = _TRIAL_SIDE + stride if multiple is None else _rounded_up(_TRIAL_SIDE, stride)
            try:
                return replace(self, multiple=stride)._fitted_on(trial_images(side))
            except SpecError as error:
                refusal = error
        raise refusal

    def _fitted_on(self, images: np.ndarray) -> "Runner":
        import torch

        side = images.shape[1]
        try:
            alone, reseeded = self._floats(images[1:], 0), self._floats(images[1:], 1)
        except SpecError:
            raise
        except Exception as error:
            raise SpecError(
                f"the network fails on a 1×3×{side}×{side} tensor: {error}. It must take one "
                "batch of RGB images; if it needs certain sizes, give `multiple`"
            ) from error
        scale = alone.shape[-1] // side
        if scale == 0 or alone.shape[-2:] != (side * scale, side * scale):
            raise self._wrong_size(images[1:], alone)
        batches = torch.equal(alone, reseeded) and self._ignores_its_batch(images, alone)
        return replace(self, scale=scale, batches=batches)

    def _ignores_its_batch(self, images: np.ndarray, last_alone: Any) -> bool:
        try:
            return bool((self._floats(images, 0)[1:] - last_alone).abs().max() < 0.01)
        except (RuntimeError, AssertionError, ValueError):  # It is written for one image.
            return False

    def _outputs(self, pieces: Sequence[tuple[Pixels, int]]) -> Iterator[tuple[int, Pixels]]:
        """Each piece's position and its result, which still has its padding."""
        if not self.batches:
            for number, (piece, seed) in enumerate(pieces):
                yield number, self._pixels([piece], seed)[0]
            return
        # The two sides of a triplet often begin with the same piece, which then runs once.
        by_shape: dict[tuple, dict[bytes, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number, (piece, _) in enumerate(pieces):
            by_shape[piece.shape][piece.tobytes()].append(number)
        for (height, width, _), by_pixels in by_shape.items():
            groups, step = list(by_pixels.values()), max(_BATCH_PIXELS // (height * width), 1)
            for batch in (groups[at : at + step] for at in range(0, len(groups), step)):
                outputs = self._pixels([pieces[numbers[0]][0] for numbers in batch], 0)
                for numbers, output in zip(batch, outputs, strict=True):
                    yield from ((number, output) for number in numbers)

    def _pixels(self, images: Sequence[Pixels], seed: int) -> np.ndarray:
        below, beside = (-side % self.multiple for side in images[0].shape[:2])
        padded = np.pad(np.stack(images), ((0, 0), (0, below), (0, beside), (0, 0)), "reflect")
        levels = self._floats(padded, seed)
        if levels.shape[-2:] != (padded.shape[1] * self.scale, padded.shape[2] * self.scale):
            raise self._wrong_size(padded, levels)
        rounded = levels.clamp(0, 255).round().byte().expand(-1, 3, -1, -1)
        return rounded.permute(0, 2, 3, 1).cpu().numpy()

    def _floats(self, images: np.ndarray, seed: int) -> Any:
        """The module's output for N×H×W×3 pixels, as N×C×H×W levels that are not yet rounded."""
        import torch

        low, high = self.value_range
        batch = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2).contiguous()
        with _repeatable(self.device, seed):
            output = self.forward(batch.float() / 255 * (high - low) + low)
        # Autoencoders and learned codecs put the image first among several results.
        if isinstance(output, Mapping | tuple | list) and len(output):
            output = next(iter(output.values() if isinstance(output, Mapping) else output))
        shape = tuple(output.shape) if isinstance(output, torch.Tensor) else ()
        if len(shape) != 4 or shape[0] != len(images) or shape[1] not in (1, 3):
            found = f"the shape {shape}" if shape else f"a {type(output).__name__}"
            raise SpecError(f"the network must return N×3×H×W or N×1×H×W, and returned {found}")
        if output.isnan().any():
            raise SpecError(f"the network returned NaN for values from {low:g} to {high:g}")
        return (output.float() - low) * (255 / (high - low))

    def _slice(self, span: Span, origin: int = 0) -> slice:
        return slice((span[0] - origin) * self.scale, (span[1] - origin) * self.scale)

    def _wrong_size(self, images: np.ndarray, output: Any) -> SpecError:
        return SpecError(
            f"the network turned {images.shape[1]}×{images.shape[2]} pixels into "
            f"{output.shape[2]}×{output.shape[3]}. It must keep the size, or enlarge by a whole "
            f"factor; if its stride is not {self.multiple}, give the right one as `multiple`"
        )


def trial_images(side: int) -> np.ndarray:
    """Two squares of noise, the first of them darker."""
    images = exact.random_values(0, (2, side, side, 3))
    images[0] //= 4
    return images


def _rounded_up(length: int, multiple: int) -> int:
    return length + -length % multiple


def _pieces(length: int) -> list[tuple[Span, Span]]:
    """Along one side of an image: what each piece shows the module, and what is kept of it."""
    step = length if length <= _LARGEST_SIDE else _LARGEST_SIDE - 2 * _OVERLAP
    kept = [(start, min(start + step, length)) for start in range(0, length, step)]
    return [((max(a - _OVERLAP, 0), min(b + _OVERLAP, length)), (a, b)) for a, b in kept]


@contextmanager
def _repeatable(device: Any, seed: int) -> Iterator[None]:
    """Full float32 and seeded random numbers, whatever the caller's training loop has set."""
    import torch

    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        with (
            torch.no_grad(),
            torch.autocast(device.type, enabled=False),
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        ):
            yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
