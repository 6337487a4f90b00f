"""The statistics that DISTS compares, of two N×H×W×C maps. They give no gradient."""

import numpy as np

from _bapps_common.compiled import compiled
from _bapps_common.lanes import LANES, Floats, at, load, spread, store
from bapps.metrics.cores import share_range

# Pixels summed in float32, which loses digits on many more. The parts are added in float64.
PART = 256


def powers(a: Floats, b: Floats) -> Floats:
    """Return N×2×3×C: the squared means of a − b, a and b, and then their variances."""
    count, height, width, channels = a.shape
    sums = np.empty((count, -(-height * width // PART), 2, 3, channels), np.float32)

    def means_about(centres: Floats) -> Floats:
        share_range(_centred_sums, count * sums.shape[1], a, b, centres, sums)
        return (sums.sum(axis=1, dtype=np.float64) / (height * width)).astype(np.float32)

    means = means_about(np.zeros((count, 3, channels), np.float32))[:, 0].copy()
    return np.stack([means**2, means_about(means)[:, 1]], axis=1)


@compiled
def _centred_sums(
    a: Floats, b: Floats, centres: Floats, out: Floats, start: int, stop: int
) -> None:
    """For a span of parts, sum a − b, a and b less their centres, and then the squares of those."""
    _, height, width, channels = a.shape
    for job in range(start, stop):
        image, part = divmod(job, out.shape[1])
        for channel in range(0, channels, LANES):
            for term in range(3):
                centre = load(at(centres, (image, term, channel)))
                values = squares = spread(0.0)
                for pixel in range(part * PART, min((part + 1) * PART, height * width)):
                    x = load(at(a, (image, 0, pixel, channel)))
                    y = load(at(b, (image, 0, pixel, channel)))
                    value = (x - y if term == 0 else x if term == 1 else y) - centre
                    values, squares = values + value, squares + value * value
                store(at(out, (image, part, 0, term, channel)), values)
                store(at(out, (image, part, 1, term, channel)), squares)
