"""What every metric shares: input checks, scaling to [0, 1], chunking and triplets."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange, check_range
from bapps.metrics.modes import are_concrete, is_recording, without_autocast, without_tf32

Images = Sequence[Tensor]
Precision = Literal["exact", "fast"]
Values = Any
"""A tensor, or one float.

Formulas of `Values` are also compiled for single floats. They take their constants as arguments,
because there a literal number would turn float32 into float64.
"""

# Values may pass their range by this share of its width. More is a wrong range.
OVERSHOOT = 0.5
GPU_CHUNK_PIXELS = 2**22
# On a GPU, the most targets of a loss that pass before their values are looked at.
MOST_UNREAD = 64


class Replaceable(nn.Module):
    """A module whose methods are definitions, for which faster code may stand in."""

    stand_in: ClassVar[Callable[[Any, str, Images], Any]] = lambda *_: None
    """Given a method's name and its batches, return a faster function of those batches, or None.

    `bapps.metrics` sets this to `kernels.stand_in`, so that no definition imports a kernel.
    """


class Metric(Replaceable):
    """A distance between images: lower is closer. A subclass implements `distances`.

    A call takes two batches shaped N×3×H×W or N×1×H×W (grey counts as three equal channels), and
    returns N distances. A C×H×W image is a batch of one, and a batch of one is compared with every
    image of the other.

    Args:
        name: What tables and error messages call the metric.
        value_range: The `(low, high)` of float images. `uint8` images need none.

    Example:
        >>> class L1(Metric):
        ...     def distances(self, images):
        ...         return torch.stack([(x - images[0]).abs().mean((1, 2, 3)) for x in images[1:]])
        >>> L1("l1", value_range=(-1, 1))(torch.zeros(3, 8, 8), torch.ones(2, 3, 8, 8))
        tensor([0.5000, 0.5000])
    """

    min_size = 1
    # Pixels worked on at a time, over all images of a chunk: about what the CPU's cache rewards.
    chunk_pixels = 2**18
    precision: Precision | None = None
    """How a GPU may round. By default it is fast where a gradient is needed, and else exact."""
    quoted_rises = False
    """Whether a higher `quoted` figure means closer."""
    unit = ""
    """That of the `quoted` figure."""

    def __init__(self, name: str, value_range: ValueRange | None = None) -> None:
        super().__init__()
        check_range(value_range)
        self.name = name
        self.value_range = value_range
        self._targets = _UnreadExtremes()

    def distances(self, images: Images) -> Tensor:
        """Map 1 + K batches of N×3×H×W floats on [0, 1] to the K×N distances from the first."""
        raise NotImplementedError

    def maps(self, images: Images) -> Tensor:
        """Like `distances`, but for each pixel: K×N×H×W."""
        raise BappsError(f"{self.name} has no spatial map; use l2, ssim or an LPIPS metric")

    def quoted(self, distances: Any) -> Any:
        """Turn distances into the figures that papers quote, such as the PSNR in decibels."""
        return distances

    def compare(self, ref: Tensor, *others: Tensor) -> Tensor:
        """Return the K×N distances of K batches from `ref`, whose features are computed once."""
        return self.computed("distances", (ref, *others))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the N distances between two batches."""
        return self.compare(x, y)[0]

    def triplet(self, ref: Tensor, p0: Tensor, p1: Tensor) -> tuple[Tensor, Tensor]:
        """Return the N distances of `p0` from `ref`, and those of `p1`."""
        d0, d1 = self.compare(ref, p0, p1).unbind()
        return d0, d1

    def map(self, x: Tensor, y: Tensor) -> Tensor:
        """Return N×H×W local distances, which show where two images differ."""
        return self.computed("maps", (x, y))[0]

    def computed(self, method: str, batches: Images) -> Tensor:
        """Check the caller's batches, and pass them to a method as `distances` takes them."""
        batches = self.shaped(batches)
        if not is_recording() and (faster := self.stand_in(method, batches)):
            return faster(batches)
        definition = getattr(self, method)
        return self.in_chunks(lambda chunk: definition(self.scaled(chunk)), self.checked(batches))

    def shaped(self, batches: Images) -> Images:
        """Refuse forms and sizes that cannot be compared, and make each single image a batch."""
        for batch in batches:
            self._check_form(batch)
        batches = [batch if batch.ndim == 4 else batch[None] for batch in batches]
        if not torch.jit.is_tracing():  # a trace would warn of every comparison of sizes
            self._check_sizes(batches)
        return batches

    def checked(self, batches: Images) -> Images:
        """Refuse values far outside their range, in all batches that need no gradient.

        The others come from a network in training, which may output anything.
        """
        if not are_concrete(*batches):
            return batches
        is_loss = any(batch.requires_grad for batch in batches)
        for batch in batches:
            if batch.requires_grad or batch.dtype == torch.uint8 or not batch.numel():
                continue
            low, high = self.range_of(batch)
            slack = OVERSHOOT * (high - low)
            is_deferred = is_loss and not batch.is_cpu
            for least, most in self._targets.add(batch) if is_deferred else [_extremes(batch)]:
                if least < low - slack or most > high + slack:
                    self._targets.start_again()
                    raise BappsError(
                        f"the {'targets' if is_loss else 'images'} hold values from {least:.4g} to "
                        f"{most:.4g}, far outside value_range=({low}, {high}); state their true "
                        "range, or clamp them"
                    )
        return batches

    def in_chunks(
        self, compute: Callable[[Images], Tensor], batches: Images, pixels: int | None = None
    ) -> Tensor:
        """Join the K×n×… results of `compute` on chunks of shaped batches, of so many pixels."""
        device = batches[0].device
        # Their rounding would swamp the small differences that are being measured.
        with without_autocast(device), without_tf32(device):
            if is_recording():  # the graph may be run on batches of any length
                return compute(batches)
            count = next((len(batch) for batch in batches if len(batch) != 1), 1)
            if not count:
                # The libraries refuse empty batches, so each gets a blank image, whose result is
                # dropped. That keeps the result's shape, and its place in autograd's graph.
                blanks = [batch.new_zeros(1, *batch.shape[1:]) for batch in batches]
                filled = [torch.cat(parts)[:1] for parts in zip(batches, blanks, strict=True)]
                return compute(filled)[:, :0]
            budget = pixels or (self.chunk_pixels if device.type == "cpu" else GPU_CHUNK_PIXELS)
            pixels_a_row = len(batches) * batches[0].shape[2] * batches[0].shape[3]
            chunks = -(-count // max(1, budget // pixels_a_row))
            if chunks == 1:
                return compute(batches)
            rows = -(-count // chunks)
            parts = [itertools.repeat(b) if len(b) == 1 else b.split(rows) for b in batches]
            return torch.cat([compute(chunk) for chunk in zip(*parts, strict=False)], dim=1)

    def scaled(self, batches: Images) -> Images:
        """Turn shaped batches into equally many N×3×H×W floats on [0, 1]."""
        weights = next(itertools.chain(self.parameters(), self.buffers()), None)
        double = any(batch.dtype == torch.float64 for batch in batches)
        dtype = torch.float64 if double else torch.float32
        if weights is not None:
            dtype = weights.dtype
        unit = []
        for batch in batches:
            low, high = self.range_of(batch)
            floats = batch.to(dtype)
            unit.append(floats if (low, high) == (0, 1) else (floats - low) / (high - low))
        return torch.broadcast_tensors(*(batch.expand(-1, 3, -1, -1) for batch in unit))

    def range_of(self, batch: Tensor) -> ValueRange:
        """Return the values that stand for black and for white in a batch."""
        if batch.dtype == torch.uint8:
            return 0, 255
        if self.value_range is None:
            raise BappsError(
                "the range of float images is never guessed: pass uint8, or state it, as in "
                f"bapps.metric({self.name!r}, value_range=(0, 1))"
            )
        return self.value_range[0], self.value_range[1]

    def extra_repr(self) -> str:
        return f"{self.name!r}, value_range={self.value_range}"

    def _check_form(self, batch: Tensor) -> None:
        if not isinstance(batch, Tensor):
            raise BappsError(
                f"{self.name} takes torch tensors, not {type(batch).__name__}; "
                "convert an H×W×3 array with torch.from_numpy(image).permute(2, 0, 1)"
            )
        if batch.ndim not in (3, 4) or not (torch.jit.is_tracing() or batch.shape[-3] in (1, 3)):
            raise BappsError(
                f"{self.name} takes a batch shaped N×3×H×W or N×1×H×W, or one such image, "
                f"not {tuple(batch.shape)}; put the channels before the height"
            )
        if batch.dtype != torch.uint8 and not batch.is_floating_point():
            raise BappsError(f"{self.name} takes uint8 or float images, not {batch.dtype}")

    def _check_sizes(self, batches: Images) -> None:
        if any(batch.shape[2:] != batches[0].shape[2:] for batch in batches):
            sizes = " and ".join(map(_size, batches))
            raise BappsError(f"the images differ in size ({sizes}); crop or resize them to match")
        counts = [batch.shape[0] for batch in batches if batch.shape[0] != 1]
        if any(count != counts[0] for count in counts):
            raise BappsError(
                f"the batches hold {' and '.join(map(str, counts))} images; give one partner for "
                "each, or one for all"
            )
        if any(side < self.min_size for side in batches[0].shape[2:]):
            raise BappsError(
                f"{self.name} needs images of at least {self.min_size}×{self.min_size} pixels; "
                f"these are {_size(batches[0])}"
            )


class Similarity(Metric):
    """A metric that papers quote as an index, which is 1 for equal images: 1 − its distance."""

    quoted_rises = True

    def quoted(self, distances: Any) -> Any:
        return 1 - distances


class _UnreadExtremes:
    """The least and the most of a loss's targets on a GPU.

    Reading a number makes the CPU wait until the GPU has caught up. So they are kept there, and
    read together: at the first step, the second, the fourth, and ever more seldom.
    """

    def __init__(self) -> None:
        self.start_again()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # A copy of a metric carries no tensors of earlier calls.

    def start_again(self) -> None:
        self.unread: list[tuple[Tensor, Tensor]] = []
        self.read = 0

    def add(self, batch: Tensor) -> list[tuple[float, float]]:
        """Note a batch's extremes. If it is time, return all that have not been returned yet."""
        if batch.is_cuda and torch.cuda.is_current_stream_capturing():
            return []  # A CUDA graph is being recorded, so nothing has been computed.
        self.unread.append(torch.aminmax(batch))
        if len(self.unread) < min(self.read, MOST_UNREAD):
            return []
        due, self.unread = self.unread, []
        self.read += len(due)
        return [(float(least), float(most)) for least, most in due]


def _size(batch: Tensor) -> str:
    return f"{batch.shape[3]}×{batch.shape[2]}"


def _extremes(batch: Tensor) -> tuple[float, float]:
    if batch.is_cpu and batch.dtype == torch.float32:
        # NumPy, because torch's threads would go on spinning after this short task.
        return float(batch.numpy().min()), float(batch.numpy().max())
    least, most = torch.stack(torch.aminmax(batch)).tolist()
    return least, most
