"""Ways to convolve a tile with fewer multiplications.

Each is three fixed matrices. For one input and one output channel, with tiles and kernels
flattened, the output tile is `to_output @ ((from_kernel @ kernel) * (from_input @ tile))`.
Over many channels, the product in the middle becomes one matrix product for each of its rows.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

# These round several times less in float32 than the textbook 0, ±1, ±2.
WINOGRAD_POINTS = (0, 0.625, -0.625, 1.5, -1.5)


class Tiling(NamedTuple):
    size: tuple[int, int]  # of an output tile
    halo: int  # how far an input tile reaches beyond it
    from_input: Matrix
    from_kernel: Matrix
    to_output: Matrix


@functools.cache
def winograd() -> Tiling:
    """F(4×4, 3×3) of Lavin and Gray (2016): 36 multiplications in place of 144."""

    def evaluation(terms: int) -> Matrix:
        at_infinity = np.eye(terms)[-1:]
        return np.vstack([np.vander(WINOGRAD_POINTS, terms, increasing=True), at_infinity])

    along_one_axis = (np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T)
    return Tiling((4, 4), 1, *(np.kron(matrix, matrix) for matrix in along_one_axis))


@functools.cache
def fourier(height: int, width: int, kernel: int) -> Tiling:
    """One discrete Fourier transform over a whole small map, with its zero padding built in.

    A 5×5 kernel on a 7×7 map takes 121 multiplications in place of 1,225.
    """
    reach = kernel // 2
    period = np.array([height + reach, width + reach])  # opposite edges share their padding
    pixels = np.array(list(np.ndindex(height, width)))
    offsets = reach - np.array(list(np.ndindex(kernel, kernel)))
    products = []
    for frequency in np.ndindex(*period):
        mirror = tuple(-np.array(frequency) % period)
        if mirror < frequency:  # the conjugate of one already taken
            continue
        x, w = (np.exp(-2j * np.pi * at @ (frequency / period)) for at in (pixels, offsets))
        if mirror == frequency:
            products.append((x.real, w.real, x.real))
        else:  # Gauss's complex product, in three real ones
            products += [
                (x.real + x.imag, w.real, 2 * (x.real + x.imag)),
                (x.real, w.imag - w.real, 2 * x.imag),
                (x.imag, w.real + w.imag, -2 * x.real),
            ]
    from_input, from_kernel, to_output = map(np.array, zip(*products, strict=True))
    return Tiling((height, width), 0, from_input, from_kernel, to_output.T / period.prod())
