"""What every metric shares: input checks, scaling to [0, 1], chunking and triplets."""

import hashlib
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from bapps._support.errors import BappsError

ValueRange = tuple[float, float]
Images = Sequence[Tensor]

# A network's output overshoots its range a little; more than this share of it is a wrong range.
OVERSHOOT = 0.5
GPU_CHUNK_PIXELS = 2**22


def check_range(value_range: ValueRange | None) -> None:
    if value_range is not None and not (len(value_range) == 2 and value_range[0] < value_range[1]):
        raise BappsError(f"value_range must be (low, high), such as (0, 1); got {value_range}")


class Metric(nn.Module):
    """A distance between images: lower is closer.

    Images are N×3×H×W or N×1×H×W (grey counts as three equal channels), either `uint8`, or floats
    within `value_range`. A subclass implements `distances`.
    """

    min_size = 1
    # Pixels worked on at a time, over all images of a chunk: about what the CPU's cache rewards.
    chunk_pixels = 2**18

    def __init__(self, name: str, value_range: ValueRange | None = None) -> None:
        super().__init__()
        check_range(value_range)
        self.name = name
        self.value_range = value_range

    def distances(self, images: Images) -> Tensor:
        """Map 1 + K batches of N×3×H×W floats on [0, 1] to the K×N distances from the first."""
        raise NotImplementedError

    def maps(self, images: Images) -> Tensor:
        """Like `distances`, but for each pixel: K×N×H×W."""
        raise BappsError(f"{self.name} has no spatial map; use l2, ssim or an LPIPS metric")

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the N distances between two batches."""
        return self.chunked(self.distances, x, y)[0]

    def triplet(self, ref: Tensor, p0: Tensor, p1: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distances of `p0` and `p1` from `ref`, whose features are computed once."""
        d0, d1 = self.chunked(self.distances, ref, p0, p1)
        return d0, d1

    def map(self, x: Tensor, y: Tensor) -> Tensor:
        """Return N×H×W local distances, which show where two images differ."""
        return self.chunked(self.maps, x, y)[0]

    def chunked(self, compare: Callable[[Images], Tensor], *batches: Tensor) -> Tensor:
        """Check the batches, and pass them to `compare` in chunks, as `distances` takes them."""
        for batch in batches:
            self._check_form(batch)
            self._check_values(batch)
        self._check_sizes(batches)
        count, _, height, width = batches[0].shape
        device = batches[0].device
        if not count:
            # The libraries refuse empty batches, so a blank pair shows the result's shape.
            blank = torch.zeros((1, 1, height, width), dtype=torch.uint8, device=device)
            return self.chunked(compare, *[blank] * len(batches))[:, :0]
        budget = self.chunk_pixels if device.type == "cpu" else GPU_CHUNK_PIXELS
        chunks = -(-count // max(1, budget // (len(batches) * height * width)))
        # Half precision would swamp the small differences that are being measured.
        with torch.autocast(device.type, enabled=False):
            parts = zip(*(batch.tensor_split(chunks) for batch in batches), strict=True)
            return torch.cat([compare(self._scaled(part)) for part in parts], dim=1)

    def fingerprint(self) -> str:
        """Hash what decides the distances, so that a metric is recognised under another name."""
        digest = hashlib.sha256(type(self).__name__.encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().float().contiguous().numpy().data)
        return digest.hexdigest()

    def extra_repr(self) -> str:
        return f"{self.name!r}, value_range={self.value_range}"

    def _scaled(self, batches: Images) -> Images:
        weights = next(itertools.chain(self.parameters(), self.buffers()), None)
        double = any(batch.dtype == torch.float64 for batch in batches)
        dtype = torch.float64 if double else torch.float32
        if weights is not None:
            dtype = weights.dtype
        return [self._unit(batch, dtype).expand(-1, 3, -1, -1) for batch in batches]

    def _unit(self, batch: Tensor, dtype: torch.dtype) -> Tensor:
        if batch.dtype == torch.uint8:
            return batch.to(dtype).div_(255)
        low, high = self.value_range or (0, 1)
        return batch.to(dtype) if (low, high) == (0, 1) else (batch.to(dtype) - low) / (high - low)

    def _check_form(self, batch: Tensor) -> None:
        if not isinstance(batch, Tensor):
            raise BappsError(
                f"{self.name} takes torch tensors, not {type(batch).__name__}; "
                "convert an H×W×3 array with torch.from_numpy(image).permute(2, 0, 1)[None]"
            )
        if batch.ndim != 4 or batch.shape[1] not in (1, 3):
            raise BappsError(
                f"{self.name} takes a batch shaped N×3×H×W or N×1×H×W, not {tuple(batch.shape)}; "
                "put the channels before the height, and pass a single image as image[None]"
            )

    def _check_values(self, batch: Tensor) -> None:
        if batch.dtype == torch.uint8:
            return
        if not batch.is_floating_point():
            raise BappsError(f"{self.name} takes uint8 or float images, not {batch.dtype}")
        if self.value_range is None:
            raise BappsError(
                "the range of float images is never guessed: pass uint8, or state it, as in "
                f"bapps.metric({self.name!r}, value_range=(0, 1))"
            )
        if not batch.numel():
            return
        low, high = self.value_range
        least, most = (float(value) for value in torch.aminmax(batch.detach()))
        slack = OVERSHOOT * (high - low)
        if least < low - slack or most > high + slack:
            raise BappsError(
                f"the images hold values from {least:.4g} to {most:.4g}, far outside "
                f"value_range=({low}, {high}); state their true range, or clamp them"
            )

    def _check_sizes(self, batches: Images) -> None:
        sizes = [f"{batch.shape[3]}×{batch.shape[2]}" for batch in batches]
        if len(set(sizes)) > 1:
            raise BappsError(
                f"the images differ in size ({' and '.join(sizes)}); crop or resize them to match"
            )
        counts = [str(len(batch)) for batch in batches]
        if len(set(counts)) > 1:
            raise BappsError(
                f"the batches hold {' and '.join(counts)} images; give one partner for each"
            )
        if min(batches[0].shape[2:]) < self.min_size:
            raise BappsError(
                f"{self.name} needs images of at least {self.min_size}×{self.min_size} pixels; "
                f"these are {sizes[0]}"
            )
