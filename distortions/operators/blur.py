"""Blurring and sharpening. Lengths are in pixels."""

import math

from distortions import exact
from distortions.images import Pixels
from distortions.operator import Aliases, Operator
from distortions.operators.spatial import Jitter
from distortions.parameters import Graded, Seed, Uniform


class GaussianBlur(Operator):
    """Convolves with a Gaussian of deviation `sigma`."""

    aliases = Aliases("Gaussian blur", "Gaussian blur", "Gaussian blur", "Gaussian blur")
    sigma = Graded(0.43, 0.6, 0.87, 1.45, 3.6, limits=(0.1, 20))

    @staticmethod
    def apply(image: Pixels, sigma: float) -> Pixels:
        return exact.gaussian_blur(image, sigma)

    @staticmethod
    def margin(sigma: float) -> int:
        return exact.gaussian_radius(sigma)


class AnisotropicBlur(Operator):
    """Convolves with a Gaussian of `sigma` along `angle`, and `ratio` times that across."""

    sigma = Graded(0.5, 0.74, 1.1, 1.9, 4.5, limits=(0.1, 20))
    ratio = Uniform(0.3, 0.8, limits=(0.05, 1))
    angle = Uniform(0.0, 180.0, limits=(0, 360))

    @staticmethod
    def apply(image: Pixels, sigma: float, ratio: float, angle: float) -> Pixels:
        return exact.convolve(
            image, exact.elliptical_kernel(sigma, max(sigma * ratio, 0.35), angle)
        )

    @staticmethod
    def margin(sigma: float, **_: float) -> int:
        return exact.gaussian_radius(sigma)


class BilateralBlur(Operator):
    """Blurs by `sigma`, except across edges that are well over `color_sigma` levels high."""

    aliases = Aliases("bilateral filtering")
    sigma = Graded(0.6, 0.95, 1.25, 1.75, 2.95, limits=(0.3, 10))
    color_sigma = Graded(8.0, 20, 35, 60, 120, limits=(1, 1000))

    @staticmethod
    def apply(image: Pixels, sigma: float, color_sigma: float) -> Pixels:
        return exact.bilateral(image, sigma, color_sigma)

    @staticmethod
    def margin(sigma: float, **_: float) -> int:
        return max(1, int(2 * sigma))


class LensBlur(Operator):
    """Convolves with a disc of `radius`."""

    aliases = Aliases(kadid="lens blur", imagenet_c="defocus blur")
    radius = Graded(0.59, 0.9, 1.4, 2.5, 6, limits=(0.5, 50))

    @staticmethod
    def apply(image: Pixels, radius: float) -> Pixels:
        return exact.convolve(image, exact.disc_kernel(radius))

    @staticmethod
    def margin(radius: float) -> int:
        return math.ceil(radius - 0.5)


class MotionBlur(Operator):
    """Convolves with a line of `length` along `angle`."""

    aliases = Aliases(kadid="motion blur", imagenet_c="motion blur")
    length = Graded(1.2, 2, 3.6, 8, 24, limits=(1, 100))
    angle = Uniform(0.0, 180.0, limits=(0, 360))

    @staticmethod
    def apply(image: Pixels, length: float, angle: float) -> Pixels:
        return exact.convolve(image, exact.motion_kernel(length, angle))

    @staticmethod
    def margin(length: float, **_: float) -> int:
        return math.ceil(length / 2)


class ZoomBlur(Operator):
    """Averages 16 enlargements about the centre, from none up to `zoom`."""

    aliases = Aliases(imagenet_c="zoom blur")
    zoom = Graded(1.02, 1.06, 1.14, 1.35, 2.2, limits=(1, 4))

    @staticmethod
    def apply(image: Pixels, zoom: float) -> Pixels:
        # Each round doubles the number of copies; the copies' scales form a geometric series.
        for share in (8, 4, 2, 1):
            step = zoom ** (-share / 15)
            if round(step * 256) < 256:
                image = exact.overlay(image, exact.warp_affine(image, step, 0, 0, step), 0.5)
        return image


class GlassBlur(Operator):
    """Blurs by `sigma`, scatters pixels by about `scatter`, and blurs again."""

    aliases = Aliases(imagenet_c="glass blur")
    sigma = Graded(0.34, 0.44, 0.55, 0.8, 1.4, limits=(0.1, 20))
    scatter = Graded(0.16, 0.28, 0.55, 1.5, 5, limits=(0, 50))
    seed = Seed()

    @staticmethod
    def apply(image: Pixels, sigma: float, scatter: float, seed: int) -> Pixels:
        scattered = Jitter.apply(exact.gaussian_blur(image, sigma), scatter, seed)
        return exact.gaussian_blur(scattered, sigma)

    @staticmethod
    def margin(sigma: float, scatter: float, **_: float) -> int:
        return 2 * exact.gaussian_radius(sigma) + Jitter.margin(scatter)


class Ringing(Operator):
    """Cuts off frequencies above `cutoff` times the highest, with a sinc of `radius`."""

    cutoff = Graded(0.75, 0.58, 0.43, 0.3, 0.14, limits=(0.05, 1))
    radius = Uniform(7, 10, limits=(2, 20))

    @staticmethod
    def apply(image: Pixels, cutoff: float, radius: int) -> Pixels:
        lobes = [math.sin(math.pi * cutoff * x) / x for x in range(1, radius + 1)]
        return exact.separable(image, exact.symmetric_kernel([math.pi * cutoff, *lobes], 128), 128)

    @staticmethod
    def margin(radius: int, **_: float) -> int:
        return radius


class Sharpen(Operator):
    """Adds `amount` times the difference from a blur of `sigma`: an unsharp mask."""

    aliases = Aliases(kadid="high sharpen")
    amount = Graded(0.2, 0.6, 1.4, 3, 7, limits=(0, 7))
    sigma = Uniform(1.0, 2.0, limits=(0.3, 20))

    @staticmethod
    def apply(image: Pixels, amount: float, sigma: float) -> Pixels:
        return exact.blend(image, 1 + amount, exact.gaussian_blur(image, sigma), -amount)

    @staticmethod
    def margin(sigma: float, **_: float) -> int:
        return exact.gaussian_radius(sigma)
