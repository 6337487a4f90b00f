"""Image primitives whose bytes do not depend on the CPU.

Vector code reorders sums and fuses multiplications with additions, which changes how floats round.
Neither matters if nothing needs rounding, so these primitives put their coefficients on a binary
grid coarse enough for every intermediate value to fit the 24 bits of a float32. They then use
OpenCV's and BLAS's fastest paths. `exp`, `sin` and the like are evaluated in float64, for
coefficients and tables alone, and rounded to such a grid.

Where no library's call is exact, numba compiles a loop. The operators of `traditional` use none,
since numba's start-up would be a quarter of a small build.
"""

from distortions.exact.filters import (
    bilateral,
    convolve,
    convolve_symmetric,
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
    look_up_wide,
    luma,
    mix_channels,
    overlay,
    scale,
    with_luma_of,
)
from distortions.exact.resizing import KERNELS, resize, shrunk
from distortions.exact.warps import displace, smooth_field, translate, warp_affine, warp_perspective

__all__ = [
    "KERNELS",
    "UNIT",
    "add_levels",
    "add_noise",
    "add_white_noise",
    "bilateral",
    "blend",
    "convolve",
    "convolve_symmetric",
    "curve",
    "disc_kernel",
    "displace",
    "elliptical_kernel",
    "gaussian_blur",
    "gaussian_kernel",
    "gaussian_radius",
    "in_bands",
    "look_up_wide",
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
