"""A backbone's stages on arrays: forward, and back to the images and the weights."""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
from torch import Tensor

from _bapps_common.compiled import compiled
from _bapps_common.lanes import Floats
from bapps._support.ranges import ValueRange
from bapps.metrics.blueprint import Blueprint
from bapps.metrics.cores import share, share_range, spans, thread_count
from bapps.metrics.fast.convolution import Branch, Convolutions, Shape
from bapps.metrics.fast.memory import empty, zeros
from bapps.metrics.fast.pooling import Pooling
from bapps.metrics.fast.weight_gradients import weight_gradients

Maps = dict[int, Floats]
"""N×H×W×C maps by depth: 0 for the normalised images, and n for the output of n stages."""

# Up to so many weights, as AlexNet has, each thread can afford to read them all for itself.
FEW_WEIGHTS = 2**22


class Network:
    """Runs a blueprint, with the weights that it has now, on images of one size.

    Past the images, channels of zeros fill every map up to whole vectors.
    """

    def __init__(self, blueprint: Blueprint, height: int, width: int, goes_back: bool) -> None:
        self.blueprint = blueprint
        self.shapes: list[Shape] = [(height, width, 3)]
        self.stages: list[Convolutions | Pooling] = []
        for stage in blueprint.stages:
            if isinstance(stage, tuple):
                self.stages.append(Convolutions(stage, self.shapes[-1], goes_back))
            else:
                self.stages.append(Pooling(stage, self.shapes[-1]))
            self.shapes.append(self.stages[-1].shape)
        self.weight_count = sum(
            b.inputs * b.outputs * b.window[0] ** 2 for _, b in self._branches()
        )

    def scaling(self, value_range: ValueRange) -> Floats:
        """Return the 2×3 factors and offsets that normalise pixel values."""
        (low, high), mean, std = value_range, self.blueprint.mean, self.blueprint.std
        factors = 1 / (np.array(std) * (high - low))
        return np.array([factors, -low * factors - np.divide(mean, std)], np.float32)

    def forward(
        self, batches: Sequence[np.ndarray], ranges: Sequence[ValueRange], kept: Collection[int]
    ) -> Maps:
        """Return the maps at the `kept` depths, for N×C×H×W batches stacked one after another."""
        firsts = np.cumsum([0, *map(len, batches)]).tolist()
        scalings = list(map(self.scaling, ranges))
        results = {depth: empty(firsts[-1], *self.shapes[depth]) for depth in kept}

        def run(start: int, stop: int) -> None:
            def room(depth: int) -> Floats:
                if depth in results:
                    return results[depth][start:stop]
                return empty(stop - start, *self.shapes[depth])

            maps = room(0)
            for batch, scaling, first in zip(batches, scalings, firsts, strict=False):
                own = batch[max(start - first, 0) : max(stop - first, 0)]
                if len(own):
                    out = maps[max(first - start, 0) :]
                    share_range(_normalise, len(own) * own.shape[2], own, scaling, out)
            for depth, stage in enumerate(self.stages, start=1):
                given, maps = maps, room(depth)
                stage.forward(given, maps)

        self._in_groups(run, firsts[-1])
        return results

    def backward(self, maps: Maps, gradients: Maps) -> None:
        """Complete `gradients`, which starts with the taps' own, and zeros at other wanted depths.

        It may cover only the first images of `maps`. That of a convolution's output ends up taken
        before its ReLU.
        """

        def run(start: int, stop: int) -> None:
            def gradient_at(depth: int) -> Floats | None:
                if depth in gradients:
                    return gradients[depth][start:stop]
                return zeros(stop - start, *self.shapes[depth]) if depth else None

            out = gradient_at(len(self.stages))
            for depth, stage in reversed(list(enumerate(self.stages))):
                gradient, out = out, gradient_at(depth)
                assert gradient is not None
                stage.backward(maps[depth][start:stop], maps[depth + 1][start:stop], gradient, out)

        self._in_groups(run, len(gradients[len(self.stages)]))

    def of_parameters(self, maps: Maps, gradients: Maps) -> list[Tensor]:
        """After `backward`, return the gradient of each convolution's weights and of its bias."""
        # Last layer first: the first one is left to torch, whose threads would slow the loops.
        pairs = [
            weight_gradients(branch, maps[depth], gradients[depth + 1])
            for depth, branch in reversed(list(self._branches()))
        ]
        return [gradient for pair in reversed(pairs) for gradient in pair]

    def _branches(self) -> Iterator[tuple[int, Branch]]:
        """Every convolution, with the depth of its input."""
        for depth, stage in enumerate(self.stages):
            if isinstance(stage, Convolutions):
                yield from ((depth, branch) for branch in stage.branches)

    def _in_groups(self, run: Callable[[int, int], None], images: int) -> None:
        """Give each thread its own images if they divide well. Otherwise threads share each stage.

        Waking the threads takes as long as a stage of a small network.
        """
        threads = thread_count()
        divides_well = images % threads == 0 or images > 2 * threads
        groups = threads if divides_well and self.weight_count <= FEW_WEIGHTS else 1
        share(lambda span: run(*span), spans(images, groups))


@compiled
def _normalise(batch: np.ndarray, scaling: Floats, out: Floats, start: int, stop: int) -> None:
    for line in range(start, stop):
        image, y = divmod(line, batch.shape[2])
        for channel in range(3):
            source = channel % batch.shape[1]  # grey counts as three equal channels
            factor, offset = scaling[0, channel], scaling[1, channel]
            for x in range(batch.shape[3]):
                out[image, y, x, channel] = batch[image, source, y, x] * factor + offset
