"""Training a zoo: draw settings, train, and draw again where the result is of no use."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distortions.images import Pixels
from generators.networks.probe import Probe, psnr
from generators.networks.sampler import sample_settings
from generators.networks.settings import GeneratorSettings
from generators.networks.weights import SUFFIX, Generator, write_generator
from generators.training import FailedTraining, PerceptualLoss, train

ATTEMPTS = 6


@dataclass(frozen=True)
class Plan:
    count: int = 96
    seed: int = 0
    size: float = 1.0
    """Multiplies each generator's channels."""
    effort: float = 1.0
    """Multiplies each generator's steps."""

    def __post_init__(self) -> None:
        for name, most in (("count", 10_000), ("size", 16), ("effort", 10_000)):
            if not 0 < getattr(self, name) <= most:
                raise ValueError(f"{name} must be above 0 and at most {most:,}")

    def settings(self, number: int, attempt: int = 0) -> GeneratorSettings:
        return sample_settings(number, self.seed, self.size, self.effort, attempt)


def _digest(photos: Sequence[Pixels]) -> str:
    digest = hashlib.sha256()
    for photo in photos:
        digest.update(np.ascontiguousarray(photo).data)
    return digest.hexdigest()


def _finished(folder: Path, run: dict[str, Any]) -> dict[int, Generator]:
    found = [Generator.read(path) for path in folder.glob(f"[!.]*{SUFFIX}")]
    for generator in found:
        earlier = generator.record.get("run", {})
        if changed := [key for key in run if earlier.get(key) != run[key]]:
            raise ValueError(
                f"{folder} holds a zoo that differs in {' and '.join(changed)}: "
                "repeat its command to continue it, or choose another folder"
            )
    return {generator.record["number"]: generator for generator in found}


def train_zoo(
    folder: Path,
    plan: Plan,
    photos: Sequence[Pixels],
    held_out: Sequence[Pixels] = (),
    *,
    perceptual: PerceptualLoss,
    device: str = "cpu",
    advance: Callable[[int], None] = lambda steps: None,
) -> Iterator[Generator]:
    """Yield each generator once it is in `folder`. Those that are there already are kept.

    The recorded PSNR is that on `held_out`, or without them on the training photos.
    """
    run = {key: value for key, value in asdict(plan).items() if key != "count"}
    run["photos"] = _digest([*photos, *held_out])
    run["held_out"] = len(held_out)
    folder.mkdir(parents=True, exist_ok=True)
    finished = _finished(folder, run)
    probe, exam = Probe(photos), Probe(held_out or photos)
    seen: list[np.ndarray] = []

    def attempt(number: int, tried: int) -> Generator:
        settings, start = plan.settings(number, tried), time.process_time()
        key = hashlib.sha256(repr((run, settings)).encode()).hexdigest()[:16]
        network, losses = train(
            settings,
            photos,
            perceptual=perceptual,
            device=device,
            checkpoint=folder / f".{key}.checkpoint",
            advance=(lambda steps: None) if tried else advance,
        )
        if fault := probe.fault(settings, probe.outputs(settings, network), seen):
            raise FailedTraining(fault)
        record = {
            "run": run,
            "number": number,
            "attempt": tried,
            "cpu_seconds": round(time.process_time() - start, 1),
            "losses": [round(loss, 4) for loss in losses[:: len(losses) // 50 + 1]],
            "input_psnr": psnr(exam.corrupted(settings), exam.clean),
            "psnr": psnr(exam.outputs(settings, network), exam.clean),
        }
        return write_generator(folder / f"{settings.name}{SUFFIX}", settings, network, record)

    def first_success(number: int) -> Generator:
        for tried in range(ATTEMPTS):
            try:
                return attempt(number, tried)
            except FailedTraining as failure:
                reason = str(failure)
        raise ValueError(
            f"generator {number} failed {ATTEMPTS} times, the last time because {reason}: "
            "raise the effort, or use more varied photos"
        )

    for number in range(plan.count):
        if generator := finished.get(number):
            advance(plan.settings(number).learning.steps)
        else:
            generator = first_success(number)
            for checkpoint in folder.glob(".*.checkpoint"):
                checkpoint.unlink()
        seen.append(probe.outputs(generator.settings, generator.network))
        yield generator
