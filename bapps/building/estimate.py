"""Telling how long a build with slow distortions will take, from timing a few of its recipes."""

import functools
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from bapps._support.console import note
from bapps.building.executors import Workers
from bapps.building.parcel import unpack_user_code
from bapps.building.request import use_weights_of
from bapps.building.tasks import Task
from bapps.store.record import Design, Record
from bapps.store.subsets import kind_of
from distortions import Distortion, Recipe, Stream, apply_many, exact
from distortions.registry import OPERATORS
from distortions.spec import from_stored_spec

_DRAWS = 48
_FIRST_TRIAL_SIDE = 64
_LONGEST_TRIAL_SECONDS = 6


def announce_time(
    root: Path, record: Record, tasks: Sequence[Task], workers: Workers, user_code: bytes
) -> None:
    """Say how long the tasks will take, if they need a torch network or a search for a bit rate."""
    rows: Counter[str] = Counter()
    for task in tasks:
        for segment in task.segments(record):
            rows[segment.subset] += sum(map(len, task.rows(segment)))
    designs = {name: record.designs[name] for name in rows if record.designs[name].distortion}
    if not any(is_slow(from_stored_spec(design.distortion)) for design in designs.values()):
        return
    # A worker has the threads and the device that the rows will have.
    timing = workers.executor.submit(_seconds_a_row, root, designs, user_code)
    seconds = sum(rows[name] * each for name, each in timing.result().items())
    busy = max(1, min(workers.count(), len(tasks)))
    note(
        f"Distorting {sum(rows.values()):,} rows will take {in_words(seconds / busy)} on {busy} "
        f"worker{'s' if busy > 1 else ''}. If you stop it, the same command resumes."
    )


def is_slow(distortion: Distortion) -> bool:
    return any(_slow_parts(leaf.sample(0)) for leaf in distortion.leaves())


def in_words(seconds: float) -> str:
    if seconds < 45:
        return "under a minute"
    if seconds < 90:
        return "about a minute"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:.1f} hours"


def _slow_parts(recipe: Recipe) -> tuple[tuple[str, str], ...]:
    """The operator and the weights of each step that is a torch network or sees the whole image."""
    return tuple(
        (step.op, step.parameters.get("sha256", ""))
        for step in recipe.steps
        if OPERATORS[step.op].float_tolerance or Recipe((step,)).tile
    )


def _seconds_a_row(root: Path, designs: Mapping[str, Design], user_code: bytes) -> dict[str, float]:
    unpack_user_code(user_code)
    use_weights_of(root)
    rates: dict[object, float] = {}

    def seconds(subset: str, recipe: Recipe, side: int) -> float:
        # Recipes with the same slow parts cost about the same, so only the first is timed.
        kind = _slow_parts(recipe) or subset
        if kind not in rates:
            rates[kind] = _seconds_a_pixel(recipe, side)
        return rates[kind] * side**2

    return {
        name: _mean_seconds(name, design, functools.partial(seconds, name))
        for name, design in designs.items()
    }


def _mean_seconds(subset: str, design: Design, seconds: Callable[[Recipe, int], float]) -> float:
    distortion, total = from_stored_spec(design.distortion), 0.0
    for draw in range(_DRAWS):
        sides = distortion.draw_pair(Stream(draw))[: 2 if kind_of(subset).has_reference else 1]
        tile = max(recipe.tile for recipe in sides)
        if tile and len(sides) == 2 and sides[0] == sides[1]:
            continue  # The build draws such a pair again, without running the model.
        for recipe in sides:
            if tile:
                total += seconds(recipe, max(tile, design.size)) / design.run
            else:
                total += seconds(recipe, design.size + 2 * min(recipe.margin, design.margin))
    return total / _DRAWS


def _seconds_a_pixel(recipe: Recipe, side: int) -> float:
    """From trials on ever larger squares, which stop at `side` or before they get long."""
    trial = min(_FIRST_TRIAL_SIDE, side)
    recipe(_trial_image(trial - 1))  # The first call loads models and compiled loops.
    while True:
        image, start = _trial_image(trial), time.perf_counter()
        apply_many([recipe] * 2, [image] * 2)  # As two sides do, these share what they can.
        seconds = time.perf_counter() - start
        if trial == side or 4 * seconds > _LONGEST_TRIAL_SECONDS:
            return seconds / 2 / trial**2
        trial = min(2 * trial, side)


def _trial_image(side: int) -> np.ndarray:
    """Brown noise, which codecs find about as hard as a photo."""
    grey = np.full((side, side, 3), 128, np.uint8)
    return exact.add_noise(grey, exact.spectral(0, grey.shape, exact.power_law, 2.0), 40)
