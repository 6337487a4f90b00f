"""Training networks into a folder, and judging each by what it does to a fixed set of patches."""

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distortions import SpecError, Stream
from distortions.images import Pixels
from generators.canvas import random_canvas
from generators.corruptions import Corruption
from generators.networks.exact import ExactNetwork
from generators.networks.settings import GeneratorSettings, sample_settings
from generators.networks.weights import SUFFIX, Generator, write_generator
from generators.training import FailedTraining, PerceptualLoss, train

ATTEMPTS = 6
SPAN = (0, 64)
LEAST_CHANGE = 0.5
"""Below this RMS difference from its input, in levels, a network is the identity."""
LEAST_CONTRAST = 0.2
"""Below this share of the patches' contrast, its output is constant."""
LEAST_NOVELTY = 0.225
"""Two networks are near-duplicates if they differ by less than this share of their error."""


def rms(first: np.ndarray, second: np.ndarray) -> float:
    return math.sqrt(np.square(first.astype(np.float32) - second).mean(dtype=np.float64))


def psnr(first: np.ndarray, second: np.ndarray) -> float | None:
    """In decibels; None for equal images, since JSON has no infinity."""
    error = rms(first, second)
    return round(20 * math.log10(255 / error), 2) if error else None


class Probe:
    """Fixed patches, on which networks are measured and compared."""

    def __init__(self, photos: Sequence[Pixels], patches: int = 48) -> None:
        stream = Stream("probe")
        self._canvases = [random_canvas(photos, SPAN[1], stream) for _ in range(patches)]
        self.clean = np.stack([canvas(SPAN, SPAN) for canvas in self._canvases])

    def corrupted(self, settings: GeneratorSettings, span: tuple[int, int] = SPAN) -> np.ndarray:
        return np.stack(
            [
                Corruption(settings.corruption, settings.level, seed).full_size(canvas, span, span)
                for seed, canvas in enumerate(self._canvases)
            ]
        )

    def outputs(self, settings: GeneratorSettings, network: ExactNetwork) -> np.ndarray:
        inputs = self.corrupted(settings, network.reads(SPAN))
        return np.concatenate([network(patch[None], SPAN, SPAN) for patch in inputs])

    def fault(
        self, settings: GeneratorSettings, outputs: np.ndarray, others: Iterable[np.ndarray]
    ) -> str | None:
        """Why a network is of no use beside the others, if it is of none."""
        if min(rms(outputs, self.corrupted(settings)), rms(outputs, self.clean)) < LEAST_CHANGE:
            return "it copies its input"
        if outputs.std(axis=(0, 1, 2)).max() <= LEAST_CONTRAST * self.clean.std():
            return "its output is constant"
        near = LEAST_NOVELTY * rms(outputs, self.clean)
        if any(rms(outputs, other) < near for other in others):
            return "it repeats another generator"
        return None


@dataclass(frozen=True)
class ZooDesign:
    """What decides the settings of every generator in a zoo."""

    count: int = 96
    seed: int = 0
    size: float = 1.0
    """Multiplies each generator's channels."""
    effort: float = 1.0
    """Multiplies each generator's steps."""

    def __post_init__(self) -> None:
        for name, most in (("count", 10_000), ("size", 16), ("effort", 10_000)):
            if not 0 < getattr(self, name) <= most:
                raise SpecError(f"{name} must be above 0 and at most {most:,}")

    def settings(self, number: int, attempt: int = 0) -> GeneratorSettings:
        return sample_settings(number, self.seed, self.size, self.effort, attempt)


class FolderTrainer:
    """Trains networks on one set of photos, and writes each into `folder` with its record.

    The recorded PSNR is that on `held_out`, or without them on the training photos.
    """

    def __init__(
        self,
        folder: Path,
        photos: Sequence[Pixels],
        held_out: Sequence[Pixels],
        perceptual: PerceptualLoss | None,
        device: str,
    ) -> None:
        self.folder, self._photos = folder, photos
        self._perceptual, self._device = perceptual, device
        self._probe, self._exam = Probe(photos), Probe(held_out or photos)
        digest = hashlib.sha256()
        for photo in (*photos, *held_out):
            digest.update(np.ascontiguousarray(photo).data)
        self._run: dict[str, Any] = {"photos": digest.hexdigest(), "held_out": len(held_out)}
        folder.mkdir(parents=True, exist_ok=True)

    def train_one(
        self,
        settings: GeneratorSettings,
        advance: Callable[[int], None],
        others: Sequence[np.ndarray] = (),
        **record: Any,
    ) -> Generator:
        """Raises `FailedTraining` if the network is of no use beside the `others`' outputs."""
        record, start = {"run": self._run} | record, time.process_time()
        key = hashlib.sha256(repr((record["run"], settings)).encode()).hexdigest()[:16]
        checkpoint = self.folder / f".{key}.checkpoint"
        network, losses = train(
            settings,
            self._photos,
            perceptual=self._perceptual,
            device=self._device,
            checkpoint=checkpoint,
            advance=advance,
        )
        checkpoint.unlink(missing_ok=True)
        if fault := self._probe.fault(settings, self._probe.outputs(settings, network), others):
            raise FailedTraining(fault)
        record |= {
            "cpu_seconds": round(time.process_time() - start, 1),
            "losses": [round(loss, 4) for loss in losses[:: len(losses) // 50 + 1]],
            "input_psnr": psnr(self._exam.corrupted(settings), self._exam.clean),
            "psnr": psnr(self._exam.outputs(settings, network), self._exam.clean),
        }
        return write_generator(self.folder / f"{settings.name}{SUFFIX}", settings, network, record)

    def train_zoo(self, design: ZooDesign, advance: Callable[[int], None]) -> Iterator[Generator]:
        """Yield each generator once it is in the folder. Those that are there already are kept."""
        run = {key: value for key, value in asdict(design).items() if key != "count"} | self._run
        finished = self._finished(run)
        others: list[np.ndarray] = []
        for number in range(design.count):
            if generator := finished.get(number):
                advance(design.settings(number).learning.steps)
            else:
                generator = self._first_success(design, number, run, others, advance)
            others.append(self._probe.outputs(generator.settings, generator.network))
            yield generator

    def _finished(self, run: dict[str, Any]) -> dict[int, Generator]:
        found = [Generator.read(path) for path in self.folder.glob(f"[!.]*{SUFFIX}")]
        for generator in found:
            earlier = generator.record.get("run", {})
            if changed := [key for key in run if earlier.get(key) != run[key]]:
                raise SpecError(
                    f"{self.folder} holds a zoo that differs in {' and '.join(changed)}: "
                    "repeat its command to continue it, or choose another folder"
                )
        return {generator.record["number"]: generator for generator in found}

    def _first_success(
        self,
        design: ZooDesign,
        number: int,
        run: dict[str, Any],
        others: Sequence[np.ndarray],
        advance: Callable[[int], None],
    ) -> Generator:
        """Draw settings for generator `number` until its network is of use."""
        for attempt in range(ATTEMPTS):
            settings = design.settings(number, attempt)
            # Progress was planned for the first attempt alone.
            count = (lambda steps: None) if attempt else advance
            try:
                return self.train_one(
                    settings, count, others, run=run, number=number, attempt=attempt
                )
            except FailedTraining as failure:
                reason = str(failure)
        raise SpecError(
            f"generator {number} failed {ATTEMPTS} times, the last time because {reason}: "
            "raise the effort, or use more varied photos"
        )
