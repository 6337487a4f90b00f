"""The one place where pixels go through a torch module: range, padding, batches and device."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from distortions import SpecError
from distortions.images import Pixels
from generators.canvas import cut, mirrored, widened

TOLERANCE = 0.25
"""The mean difference, in levels, allowed between two machines' results of one network."""
WHOLE_IMAGE_TILE = 256
"""The side of the square that a build shows to a network that sees the whole image."""

_BATCH_PIXELS = 256 * 256
# An image that does not fit in memory is run in pieces of this side, with this much around each.
_PIECE, _PIECE_CONTEXT = 896, 64
# A network is taken to hold so many tensors of its largest size at once.
_LIVE_TENSORS = 5
_TRIAL_SIDE = 64
_USUAL_STRIDES = (1, 2, 4, 8, 16, 32, 64)
_USUAL_RANGES = ((0, 1), (-1, 1), (0, 255))
_CONTROL_GROUPS = Path("/sys/fs/cgroup")
# torch's settings and random numbers belong to the whole process, so threads take turns.
_turn = threading.RLock()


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
        # The two sides of a triplet often begin with the same image, which then runs once.
        by_shape: dict[tuple, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number, image in enumerate(images):
            by_shape[image.shape][image.tobytes() if self.batches else number].append(number)
        results: dict[int, Pixels] = {}
        for (height, width, _), equal_images in by_shape.items():
            groups = list(equal_images.values())
            step = max(_BATCH_PIXELS // (height * width), 1) if self.batches else 1
            for batch in (groups[at : at + step] for at in range(0, len(groups), step)):
                first, seed = images[batch[0][0]], seeds[batch[0][0]]
                if len(batch) == 1:
                    outputs = [self._whole_or_in_pieces(first, seed)]
                else:
                    outputs = list(self._pixels([images[numbers[0]] for numbers in batch], seed))
                for numbers, output in zip(batch, outputs, strict=True):
                    results |= {number: output.copy() for number in numbers}
        return [results[number] for number in range(len(images))]

    def fitted(self, multiple: int | None) -> "Runner":
        """A copy with `scale`, `batches` and, if not given, `multiple` found by trial runs."""
        if multiple is not None:
            return replace(self, multiple=multiple)._fitted_on(_rounded_up(_TRIAL_SIDE, multiple))
        for stride in _USUAL_STRIDES:
            try:
                runner = replace(self, multiple=stride)._fitted_on(_TRIAL_SIDE + stride)
                # The stride is the two sides' greatest common divisor. So if the network takes
                # both, its own stride divides this one.
                runner._pixels([trial_images(_TRIAL_SIDE + 2 * stride)[1]], 0)
                return runner
            except SpecError as error:
                refusal = error
        raise refusal

    def check_range(self) -> None:
        """Refuse a network whose output has another range than `value_range`.

        Mere overshoot is clamped, and an untrained network may return anything near the range.
        """
        low, high = self.value_range
        photo = trial_images(_rounded_up(2 * _TRIAL_SIDE, self.multiple))[1:]
        values = self._values(photo, low, high)
        shares = (values - low) / (high - low)
        # In widths of the range: 0.5 is black or white, and levels read as 0 to 1 are at about 100.
        typical = np.median(np.abs(shares - 0.5))
        # It is like the photo only when it is read in another range...
        readings = [(values - black) / (white - black) for black, white in _USUAL_RANGES]
        if typical > 0.75:  # ...or, where most of it would be clamped, when it is given levels.
            readings.append(self._values_if_any(photo, 0, 255) / 255)
        own_error = np.abs(shares - photo / 255).mean()
        is_like_the_photo_elsewhere = any(
            np.abs(each - 0.5).max() < 0.75
            and np.abs(each - photo / 255).mean() < min(own_error / 3, 0.25)
            for each in readings
        )
        if (
            typical > 30
            or is_like_the_photo_elsewhere
            or (np.abs(shares - 0.5).max() > 0.55 and self._saturates_in_another_range(photo))
        ):
            raise SpecError(
                f"given a photo from {low:g} to {high:g}, the network returned values from "
                f"{values.min():.3g} to {values.max():.3g}. Give its own `value_range`; if its "
                "input and its output have different ranges, wrap it in a module that converts one"
            )

    def _saturates_in_another_range(self, photo: np.ndarray) -> bool:
        """A last tanh or clamp shows its limits on an overdriven input, whatever it has learned."""
        values = self._values_if_any(photo, -1000, 1000)
        return any(
            np.allclose((values.min(), values.max()), (black, white), 0, 0.005 * (white - black))
            for black, white in _USUAL_RANGES
            if (black, white) != self.value_range
        )

    def _values(self, images: np.ndarray, low: float, high: float) -> np.ndarray:
        """The module's raw output for inputs from `low` to `high`, as N×H×W×C of their size."""
        levels = replace(self, value_range=(low, high))._levels(images, 0)
        levels = levels[..., :: self.scale, :: self.scale].permute(0, 2, 3, 1).cpu().numpy()
        return low + levels * (high - low) / 255

    def _values_if_any(self, images: np.ndarray, low: float, high: float) -> np.ndarray:
        """A network may fail on a range that is not its own. Its result is then NaN."""
        try:
            return self._values(images, low, high)
        except SpecError:
            return np.full(images.shape, np.nan)

    def _fitted_on(self, side: int) -> "Runner":
        import torch

        images = trial_images(side)
        alone, reseeded = self._levels(images[1:], 0), self._levels(images[1:], 1)
        scale = alone.shape[-1] // side
        if scale == 0 or alone.shape[-2:] != (side * scale, side * scale):
            raise _wrong_size(images[1:], alone)
        batches = torch.equal(alone, reseeded) and self._ignores_its_batch(images, alone)
        return replace(self, scale=scale, batches=batches)

    def _ignores_its_batch(self, images: np.ndarray, last_alone: Any) -> bool:
        try:
            return bool((self._levels(images, 0)[1:] - last_alone).abs().max() < 0.01)
        except (SpecError, RuntimeError):  # It is written for one image.
            return False

    def _whole_or_in_pieces(self, image: Pixels, seed: int) -> Pixels:
        """Pieces are the last resort: they show seams if the network uses the image's mean, say."""
        import torch

        height, width = image.shape[:2]
        if height * width <= (_PIECE + 2 * _PIECE_CONTEXT) ** 2:
            return self._pixels([image], seed)[0]
        with suppress(MemoryError, torch.OutOfMemoryError):
            if self.device.type != "cpu" or self._fits_in_memory(image):
                return self._pixels([image], seed)[0]
        warnings.warn(
            f"the network lacks the memory for {width}×{height} pixels, so it runs in pieces",
            stacklevel=2,
        )
        scale = self.scale
        result = np.empty((height * scale, width * scale, 3), np.uint8)
        for top, left in product(range(0, height, _PIECE), range(0, width, _PIECE)):
            kept = (top, top + _PIECE), (left, left + _PIECE)
            shown = np.maximum([widened(span, _PIECE_CONTEXT) for span in kept], 0)
            output = self._pixels([image[slice(*shown[0]), slice(*shown[1])]], seed)[0]
            (rows, columns), held = np.multiply(kept, scale), np.multiply(shown, scale).tolist()
            result[slice(*rows), slice(*columns)] = cut(output, held, rows, columns)
        return result

    def _fits_in_memory(self, image: Pixels) -> bool:
        """Scale up what a corner needs. A CPU cannot simply try: Linux would kill the process."""
        import torch

        sizes = []

        class NotingSizes(torch.overrides.TorchFunctionMode):
            def __torch_function__(
                self, function: Any, _: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                result = function(*args, **(kwargs or {}))
                if isinstance(result, torch.Tensor):
                    sizes.append(result.nbytes)
                return result

        corner = image[:WHOLE_IMAGE_TILE, :WHOLE_IMAGE_TILE]
        with NotingSizes():
            self._pixels([corner], 0)
        needed = _LIVE_TENSORS * max(sizes) * image.size / corner.size
        return needed < _free_memory()

    def _pixels(self, images: Sequence[Pixels], seed: int) -> np.ndarray:
        """The results for images of one size, which are padded for the network and cut again."""
        height, width = images[0].shape[:2]
        padding = (0, 0), (0, -height % self.multiple), (0, -width % self.multiple), (0, 0)
        padded = np.pad(np.stack(images), padding, "reflect")
        levels = self._levels(padded, seed)
        if levels.shape[-2:] != (padded.shape[1] * self.scale, padded.shape[2] * self.scale):
            raise _wrong_size(padded, levels)
        levels = levels[..., : height * self.scale, : width * self.scale]
        rounded = levels.clamp(0, 255).round().byte().expand(-1, 3, -1, -1)
        return rounded.permute(0, 2, 3, 1).cpu().numpy()

    def _levels(self, images: np.ndarray, seed: int) -> Any:
        """The module's output for N×H×W×3 pixels, as N×C×H×W levels that are not yet rounded."""
        import torch

        low, high = self.value_range
        batch = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2).contiguous()
        try:
            with _repeatable(self.device, seed):
                output = self.forward(batch.float() / 255 * (high - low) + low)
        except Exception as error:
            failure = f"the network fails on a {'×'.join(map(str, batch.shape))} tensor: {error}"
            # For the CPU's and cuDNN's failed allocations, torch raises a plain RuntimeError.
            is_shortage = isinstance(error, MemoryError | torch.OutOfMemoryError)
            if is_shortage or "alloc" in str(error).lower():
                raise MemoryError(failure) from error
            raise SpecError(
                f"{failure}. It must take one batch of RGB images; if it needs certain sizes, as "
                "attention windows do, give `multiple`"
            ) from error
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


def _wrong_size(images: np.ndarray, output: Any) -> SpecError:
    return SpecError(
        f"the network turned {images.shape[1]}×{images.shape[2]} pixels into "
        f"{output.shape[2]}×{output.shape[3]}. It must keep the size, or enlarge by a whole "
        "factor; if it does so only at certain sizes, give its stride as `multiple`"
    )


def trial_images(side: int) -> np.ndarray:
    """A darkened square of a photo, and the square itself. Some networks give NaN on noise."""
    square = mirrored(_trial_photo(), origin=(40, 72))((0, side), (0, side))
    return np.stack([square // 4, square])


@cache
def _trial_photo() -> Pixels:
    from skimage import data

    return np.asarray(Image.fromarray(data.astronaut()).reduce(2))


def _free_memory() -> int:
    """In bytes, within any limit of a container or a cluster's job, which psutil leaves out."""
    import psutil

    free, used = psutil.virtual_memory().available, psutil.Process().memory_info().rss
    with suppress(OSError):  # Only Linux has control groups.
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for each in (group, *group.parents):
            with suppress(OSError, ValueError):  # It has no limit.
                free = min(free, int((_CONTROL_GROUPS / each / "memory.max").read_text()) - used)
    return free


def _rounded_up(length: int, multiple: int) -> int:
    return length + -length % multiple


@contextmanager
def _repeatable(device: Any, seed: int) -> Iterator[None]:
    """Full float32 and seeded random numbers, whatever the caller's training loop has set."""
    import torch

    def override(owner: Any, name: str, value: Any) -> None:
        if (before := getattr(owner, name)) != value:
            undo.callback(setattr, owner, name, before)
            setattr(owner, name, value)

    backends: Any = torch.backends
    generators = [torch.default_generator]
    general, operations = [backends], [backends.mkldnn.conv, backends.mkldnn.matmul]
    with _turn, ExitStack() as undo, torch.no_grad(), torch.autocast(device.type, enabled=False):
        if device.type == "cuda":
            undo.enter_context(torch.cuda.device(device))  # For a module that calls `.cuda()`.
            generators.append(torch.cuda.default_generators[device.index])
            general.append(backends.cudnn)
            operations = [backends.cudnn.conv, backends.cuda.matmul]
            override(backends.cudnn, "benchmark", False)
            override(backends.cudnn, "deterministic", True)
        for generator in generators:
            undo.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        if any(each.fp32_precision in ("tf32", "bf16") for each in operations):
            # The general settings go first, so that an operation that follows them is left alone.
            for setting in (*general, *operations):
                override(setting, "fp32_precision", "ieee")
        yield
