"""The degradation that Real-ESRGAN is trained on (Wang et al., 2021).

The ranges and chances are those of the authors' `train_realesrgan_x4plus.yml`.
"""

from typing import Any, NamedTuple

from distortions.base import Distortion, Spec, checked_flag
from distortions.errors import inside
from distortions.parameters import SEVERITY, Uniform
from distortions.recipe import Recipe, Step
from distortions.registry import OPERATORS
from distortions.stream import Stream


class _Round(NamedTuple):
    """The settings of one round of blur, resizing, noise and JPEG."""

    blur_chance: float
    largest_sigma: float
    up_down_keep: tuple[float, float, float]
    scales: tuple[float, float]
    largest_noise: float
    largest_poisson_gain: float


_FIRST = _Round(1.0, 3.0, (0.2, 0.7, 0.1), (0.15, 1.5), 30, 3.0)
_SECOND = _Round(0.8, 1.5, (0.3, 0.4, 0.3), (0.3, 1.2), 25, 2.5)
_SMALLEST_SIGMA = 0.2
_SINC_CHANCE, _FINAL_SINC_CHANCE, _GRAY_CHANCE = 0.1, 0.8, 0.4
# Each blur's profile, its largest beta (None: a plain Gaussian), and whether it is round.
_BLURS = {
    ("gaussian", None, True): 0.45,
    ("gaussian", None, False): 0.25,
    ("gaussian", 4.0, True): 0.12,
    ("gaussian", 4.0, False): 0.03,
    ("plateau", 2.0, True): 0.12,
    ("plateau", 2.0, False): 0.03,
}
_SMALLEST_BETA = {"gaussian": 0.5, "plateau": 1.0}


class Realesrgan(Distortion):
    """Two rounds of blur, resizing, noise and JPEG, and a sinc filter. It shrinks by `scale`.

    With `low_resolution` that small image is the result; otherwise it is enlarged again.
    Severity 1 is the published degradation, and a lower one weakens every stage.
    """

    name = "realesrgan"

    def __init__(self, severity: Any = 1.0, scale: int = 4, low_resolution: bool = False) -> None:
        with inside("severity"):
            self.severity, self._draw_severity = SEVERITY.given(severity)
        with inside("scale"):
            self.scale = Uniform(1, 8).check(scale)
        self.low_resolution = checked_flag("low_resolution", low_resolution)

    def spec(self) -> Spec:
        options = {"severity": self.severity, "scale": self.scale}
        return {"name": self.name, **options, "low_resolution": self.low_resolution}

    def draw(self, stream: Stream) -> Recipe:
        stages = _Stages(stream, self._draw_severity(stream, None))
        final = 1 / self.scale
        if not self.low_resolution:
            final = round(1 / stages.weakened(self.scale, 1), 4)

        stages.blur(_FIRST)
        stages.resize(stages.random_scale(_FIRST))
        stages.noise(_FIRST)
        stages.jpeg()

        stages.blur(_SECOND)
        stages.resize(round(final * stages.random_scale(_SECOND), 4))
        stages.noise(_SECOND)
        jpeg_is_last = stages.happens(0.5)
        if not jpeg_is_last:
            stages.jpeg()
        stages.resize(final)
        if stages.happens(_FINAL_SINC_CHANCE):
            stages.sinc(stages.radius(), 1 / 3)
        if jpeg_is_last:
            stages.jpeg()

        if not self.low_resolution:
            stages.add("resize", scale=1.0, kernel="cubic")
        return Recipe(tuple(stages.steps))


class _Stages:
    """Draws the steps of one recipe."""

    def __init__(self, stream: Stream, severity: float) -> None:
        self._stream, self._severity = stream, severity
        # So many stages add up quickly. With the cube, severity means what it does elsewhere.
        self._strength = severity * severity * severity
        self.steps: list[Step] = []

    def add(self, op: str, **values: Any) -> None:
        self.steps.append(Step(op, self._severity, OPERATORS[op].checked_values(values)))

    def happens(self, chance: float) -> bool:
        return self._stream.uniform() < chance

    def weakened(self, value: float, harmless: float) -> float:
        return round(harmless + (value - harmless) * self._strength, 4)

    def _between(self, low: float, high: float, harmless: float) -> float:
        return self.weakened(self._stream.uniform(low, high), harmless)

    def radius(self) -> int:
        """Of a kernel of 7 to 21 pixels."""
        return 3 + self._stream.integer(8)

    def blur(self, settings: _Round) -> None:
        if not self.happens(settings.blur_chance):
            return
        stream, radius = self._stream, self.radius()
        if self.happens(_SINC_CHANCE):
            self.sinc(radius, 1 / 3 if radius < 6 else 1 / 5)
            return
        profile, largest_beta, is_round = stream.choice(list(_BLURS), list(_BLURS.values()))
        sigmas = _SMALLEST_SIGMA, settings.largest_sigma, _SMALLEST_SIGMA
        sigma, beta = self._between(*sigmas), 1.0
        if largest_beta is not None:
            beta = stream.uniform(1, stream.choice((_SMALLEST_BETA[profile], largest_beta)))
        self.add(
            "shaped_blur",
            profile=profile,
            sigma=sigma,
            cross_sigma=sigma if is_round else self._between(*sigmas),
            angle=0 if is_round else round(stream.uniform(0, 180), 4),
            beta=round(beta, 4),
            radius=radius,
        )

    def sinc(self, radius: int, lowest_cutoff: float) -> None:
        self.add("sinc_filter", cutoff=self._between(lowest_cutoff, 1, 1), radius=radius)

    def random_scale(self, settings: _Round) -> float:
        smallest, largest = settings.scales
        return self._between(
            1, self._stream.choice((largest, smallest, 1), settings.up_down_keep), 1
        )

    def resize(self, scale: float) -> None:
        self.add("resize", scale=scale, kernel=self._stream.choice(("area", "linear", "cubic")))

    def noise(self, settings: _Round) -> None:
        shared = {"gray": self.happens(_GRAY_CHANCE), "seed": self._stream.seed()}
        if self.happens(0.5):
            self.add("gaussian_noise", sigma=self._between(1, settings.largest_noise, 0), **shared)
        else:
            gain = self._between(0.05, settings.largest_poisson_gain, 0)
            self.add("poisson_noise", gain=gain, **shared)

    def jpeg(self) -> None:
        self.add("jpeg", quality=round(self._between(30, 95, 100)))
