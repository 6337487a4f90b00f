"""The arithmetic of the classical metrics, for tensors and for compiled loops alike.

Each function takes tensors or single floats. Constants are arguments, and there are no literal
numbers, because a literal would turn a compiled loop's float32 into float64.
"""

from typing import Any

Values = Any
"""A tensor, or one float."""


def similarity(a: Values, b: Values, constant: float) -> Values:
    """Return (2ab + c) / (a² + b² + c), in a form that is exactly 1 where a equals b."""
    shared, gap = a * (b + b) + constant, a - b
    return shared / (shared + gap * gap)


def ssim_term(of_sum: Values, of_difference: Values, constant: float) -> Values:
    """Return SSIM's luminance or structure, from the squared means or variances of x + y and x − y.

    In this form four local means do in place of five, and the term cannot exceed 1.
    """
    shared = of_sum + (constant + constant)
    return (shared - abs(of_difference)) / (shared + abs(of_difference))


def squared_slope(
    above: tuple[Values, Values, Values],
    beside: tuple[Values, Values],
    below: tuple[Values, Values, Values],
    corner: float,
    middle: float,
) -> Values:
    """Return the squared gradient at a pixel, from its eight neighbours and a kernel's weights."""
    falling, rising = below[2] - above[0], above[2] - below[0]
    across = (falling + rising) * corner + (beside[1] - beside[0]) * middle
    down = (falling - rising) * corner + (below[1] - above[1]) * middle
    return across * across + down * down


def off_phase(even: Values, odd: Values, all_even: Values, all_odd: Values) -> Values:
    """Return how far one scale's response is out of phase with the sum over all scales."""
    return abs(even * all_odd - odd * all_even)


def phase_energy(total: Values, all_off_phase: Values, epsilon: float) -> Values:
    """Return Kovesi's local energy, from the summed response's length and the summed deviations."""
    return (total * total - all_off_phase) / (total + epsilon)
