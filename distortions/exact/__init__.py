"""Image primitives whose bytes do not depend on the CPU.

Vector code reorders sums and fuses multiplications with additions, which changes how floats round.
Neither matters if nothing needs rounding, so these primitives put their coefficients on a binary
grid coarse enough for every intermediate value to fit the 24 bits of a float32. They then use
OpenCV's and BLAS's fastest paths. `exp`, `sin` and the like are evaluated in float64, for
coefficients and tables alone, and rounded to such a grid.

Where a library's call is not exact, or is slow on large images, numba compiles a loop instead.
"""

from distortions.exact.bilateral import bilateral
from distortions.exact.fields import smooth_field
from distortions.exact.filters import (
    convolve,
    disc_kernel,
    elliptical_kernel,
    gaussian_blur,
    gaussian_kernel,
    gaussian_radius,
    motion_kernel,
    separable,
    symmetric_kernel,
)
from distortions.exact.grid import in_bands, polar
from distortions.exact.noise import (
    UNIT,
    add_noise,
    add_white_noise,
    normal,
    normal_quantiles,
    power_law,
    random_values,
    spectral,
    white,
)
from distortions.exact.pointwise import (
    add_levels,
    blend,
    curve,
    luma,
    mix_channels,
    overlay,
    scale,
    with_luma_of,
)
from distortions.exact.resizing import KERNELS, resize, shrunk
from distortions.exact.warps import displace, translate, warp_affine, warp_perspective

__all__ = [
    "KERNELS",
    "UNIT",
    "add_levels",
    "add_noise",
    "add_white_noise",
    "bilateral",
    "blend",
    "convolve",
    "curve",
    "disc_kernel",
    "displace",
    "elliptical_kernel",
    "gaussian_blur",
    "gaussian_kernel",
    "gaussian_radius",
    "in_bands",
    "luma",
    "mix_channels",
    "motion_kernel",
    "normal",
    "normal_quantiles",
    "overlay",
    "polar",
    "power_law",
    "random_values",
    "resize",
    "scale",
    "separable",
    "shrunk",
    "smooth_field",
    "spectral",
    "symmetric_kernel",
    "translate",
    "warp_affine",
    "warp_perspective",
    "white",
    "with_luma_of",
]
