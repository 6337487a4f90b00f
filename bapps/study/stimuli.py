"""What a trial shows: a row's patches or a sentinel's, placed on the screen and mapped back."""

import base64
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from bapps.store.index import Shape
from bapps.store.subsets import Kind
from bapps.study.binding import RowsById
from bapps.study.settings import FEWEST_SENTINELS

ROW = "row"
"""The role of a trial that asks about a dataset row. Every other role is a type of sentinel."""
RIGHT_CHOICE = {"light_or_heavy": 1, "identical": 1, "noised": 0}
ANSWERS: dict[str, tuple[str, str]] = {Kind.TWO_AFC: ("left", "right"), Kind.JND: Kind.JND.answers}

_LIGHT, _HEAVY = 4, 48
# The standard deviation of the noise on p0 and p1, in grey levels.
_NOISE = {"light_or_heavy": (_HEAVY, _LIGHT), "identical": (0, 0), "noised": (0, _HEAVY)}
_PLACES = {Kind.TWO_AFC: ("left", "right"), Kind.JND: ("first", "second")}


def sentinels(kind: str, count: int, noised_share: float = 8 / 40) -> list[tuple[str, bool]]:
    """The role of each sentinel, and whether its sides are swapped.

    Left and right are right equally often. So are "same" and "different" in a short session; a
    longer one has the paper's share of noised pairs, and screening weighs the two types equally.
    """
    roles = ["light_or_heavy"] * count
    if kind == Kind.JND:
        noised = max(math.ceil(count * noised_share), min(count, FEWEST_SENTINELS) // 2)
        roles = ["noised"] * noised + ["identical"] * (count - noised)
    return [(role, bool(number % 2)) for number, role in enumerate(roles)]


def choice_of(kind: str, answer: str, swapped: bool) -> int:
    """An answer in the dataset's terms: 1 for p1 or "same"."""
    place = ANSWERS[kind].index(answer)
    return Kind(kind).swapped(place) if swapped else place


def answer_of(kind: str, choice: int, swapped: bool) -> str:
    return ANSWERS[kind][Kind(kind).swapped(choice) if swapped else choice]


def show(dataset: RowsById, role: str, row: str, swapped: bool, seed: int) -> dict[str, Any]:
    """A trial's patches as bare RGB bytes: unlike a PNG's, their length tells nothing."""
    rows, position = dataset.locate(row)
    patches = {column: batch[0] for column, batch in rows.pixels([position]).items()}
    sides = [patches["p0"], patches["p1"]]
    if role != ROW:
        noise = np.random.default_rng(seed)
        sides = [_noised(patches[rows.columns[0]], sigma, noise) for sigma in _NOISE[role]]
    placed = dict(zip(_PLACES[rows.kind], sides[::-1] if swapped else sides, strict=True))
    for column in rows.kind.references:
        placed["reference"] = patches[column]
    encoded = {place: base64.b64encode(patch.data).decode() for place, patch in placed.items()}
    return {"size": size_of(rows.shape), "patches": encoded}


def size_of(shape: Shape) -> int | Shape:
    """A shape as the page is told it: a square's side, or else the height and the width."""
    return shape.width if shape.height == shape.width else shape


def practice(dataset: RowsById, kind: str, count: int, rows: Sequence[str]) -> list[dict[str, Any]]:
    """Trials that come with their right answer, for the page to give feedback on."""
    plan, draw = sentinels(kind, count, noised_share=0.5), random.Random(0)
    draw.shuffle(plan)
    return [
        show(dataset, role, draw.choice(rows), swapped, seed)
        | {"answer": answer_of(kind, RIGHT_CHOICE[role], swapped)}
        for seed, (role, swapped) in enumerate(plan)
    ]


def _noised(patch: np.ndarray, sigma: int, noise: np.random.Generator) -> np.ndarray:
    levels = patch + sigma * noise.standard_normal(patch.shape, np.float32)
    return levels.round().clip(0, 255).astype(np.uint8)
