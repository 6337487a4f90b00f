"""What a trial shows: a row's patches or a sentinel's, placed on the screen and mapped back."""

import base64
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from bapps.store.folder import Store
from bapps.store.rows import Rows

ROW = "row"
"""The role of a trial that asks about a dataset row. Every other role is a type of sentinel."""
RIGHT_CHOICE = {"light_or_heavy": 1, "identical": 1, "noised": 0}
ANSWERS = {"2afc": ("left", "right"), "jnd": ("different", "same")}

_LIGHT, _HEAVY = 4, 48
# The standard deviation of the noise on p0 and p1, in grey levels.
_NOISE = {"light_or_heavy": (_HEAVY, _LIGHT), "identical": (0, 0), "noised": (0, _HEAVY)}
_PLACES = {"2afc": ("left", "right"), "jnd": ("first", "second")}


def sentinel_roles(kind: str, count: int, noised_share: float = 8 / 40) -> list[str]:
    if kind == "2afc":
        return ["light_or_heavy"] * count
    noised = math.ceil(count * noised_share)
    return ["noised"] * noised + ["identical"] * (count - noised)


def choice_of(kind: str, answer: str, swapped: bool) -> int:
    """An answer in the dataset's terms: 1 for p1 or "same"."""
    return ANSWERS[kind].index(answer) ^ (swapped and kind == "2afc")


def answer_of(kind: str, choice: int, swapped: bool) -> str:
    return ANSWERS[kind][choice ^ (swapped and kind == "2afc")]


class Stimuli:
    """A dataset's patches by row id, which unlike a position survives the dataset's growth."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._subsets: dict[str, tuple[Rows, dict[str, int]]] = {}

    def ids(self, subset: str) -> list[str]:
        return list(self._subset(subset)[1])

    def show(self, role: str, row: str, swapped: bool, seed: int) -> dict[str, Any]:
        """The patches as bare RGB bytes: unlike a compressed file's, their length tells nothing."""
        rows, positions = self._subset("/".join(row.split("/")[:3]))
        patches = {column: batch[0] for column, batch in rows.pixels([positions[row]]).items()}
        sides = [patches["p0"], patches["p1"]]
        if role != ROW:
            noise = np.random.default_rng(seed)
            sides = [_noised(patches[rows.columns[0]], sigma, noise) for sigma in _NOISE[role]]
        placed = dict(zip(_PLACES[rows.kind], sides[::-1] if swapped else sides, strict=True))
        if "ref" in patches:
            placed["reference"] = patches["ref"]
        encoded = {place: base64.b64encode(patch.data).decode() for place, patch in placed.items()}
        return {"size": rows.size, "patches": encoded}

    def practice(self, kind: str, count: int, rows: Sequence[str]) -> list[dict[str, Any]]:
        """Trials that come with their right answer, for the page to give feedback on."""
        roles = sentinel_roles(kind, count, noised_share=0.5)
        plan = [(role, bool(seed % 2), seed) for seed, role in enumerate(roles)]
        draw = random.Random(0)
        draw.shuffle(plan)
        return [
            self.show(role, draw.choice(rows), swapped, seed)
            | {"answer": answer_of(kind, RIGHT_CHOICE[role], swapped)}
            for role, swapped, seed in plan
        ]

    def _subset(self, subset: str) -> tuple[Rows, dict[str, int]]:
        if subset not in self._subsets:
            rows = self.store.rows(subset)
            ids = rows.ids(np.arange(len(rows)))
            self._subsets[subset] = rows, {row: position for position, row in enumerate(ids)}
        return self._subsets[subset]


def _noised(patch: np.ndarray, sigma: int, noise: np.random.Generator) -> np.ndarray:
    levels = patch + sigma * noise.standard_normal(patch.shape, np.float32)
    return levels.round().clip(0, 255).astype(np.uint8)
