"""How often the 95% intervals of `bapps eval` cover the truth, in simulated studies.

Each study draws new scenes. A scene makes a metric better or worse on all of its rows, and scenes
have unequal numbers of rows. The truth is the figure on 100,000 scenes.
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy.special import expit

from bapps.evaluation.statistics import estimate_score
from bapps.store.subsets import Kind
from benchmarks.harness import table

SCENE_COUNTS = (5, 20, 200)
ROWS_A_SCENE = (10, 30)
SCENE_EFFECT = 0.5

Study = Callable[[np.random.Generator, np.ndarray], tuple[list[np.ndarray], np.ndarray]]
"""From each row's scene to two metrics' distances, and the labels."""


def triplet_study(
    random: np.random.Generator, scenes: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Five people vote on how much closer p1 is. Each metric sees that through noise of its own."""
    lead = random.normal(size=len(scenes))
    clarity = np.exp(_by_scene(random, scenes))
    judge = random.binomial(5, expit(2 * clarity * lead)) / 5
    distances = []
    for noise in (0.6, 1.0):
        seen = lead + noise * np.exp(_by_scene(random, scenes)) * random.normal(size=len(scenes))
        distances.append(np.column_stack([seen, -seen]))
    return distances, judge


def jnd_study(
    random: np.random.Generator, scenes: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Three people say whether they see a difference. About 28% of the answers are "same"."""
    strength = random.normal(size=len(scenes))
    same = random.binomial(3, expit(_by_scene(random, scenes) - 1.4 - 1.6 * strength)) / 3
    errors = (_by_scene(random, scenes) + k * random.normal(size=len(scenes)) for k in (0.6, 1.0))
    return [(strength + error)[:, None] for error in errors], same


KINDS = {triplet_study: Kind.TWO_AFC, jnd_study: Kind.JND}


def _by_scene(random: np.random.Generator, scenes: np.ndarray) -> np.ndarray:
    return random.normal(0, SCENE_EFFECT, scenes.max() + 1)[scenes]


@functools.cache
def truth(study: Study) -> tuple[float, float]:
    """The first metric's score, and its lead over the second."""
    scenes = np.arange(100_000).repeat(3)
    distances, labels = study(np.random.default_rng(0), scenes)
    first, second = (estimate_score(KINDS[study], d, labels, 0 * scenes).value for d in distances)
    return first, first - second


def coverage(study: Study, scenes: int, studies: int, by_row: bool = False) -> tuple[float, float]:
    """The share of intervals that hold the true score, and the true difference."""
    random, covered = np.random.default_rng(scenes), []
    for _ in range(studies):
        of_row = np.arange(scenes).repeat(random.integers(*ROWS_A_SCENE, scenes, endpoint=True))
        distances, labels = study(random, of_row)
        units = np.arange(len(labels)) if by_row else of_row
        first, second = (estimate_score(KINDS[study], d, labels, units) for d in distances)
        intervals = first.share_interval(), (first - second).interval()
        if all(intervals):
            ends = np.array(intervals)
            covered.append((ends[:, 0] <= truth(study)) & (truth(study) <= ends[:, 1]))
    of_score, of_difference = np.mean(covered, axis=0)
    return of_score, of_difference


def main() -> None:
    lines = []
    for name, study, by_row, counts in [
        ("2AFC", triplet_study, False, (4000, 4000, 4000)),
        ("JND", jnd_study, False, (4000, 4000, 1500)),
        ("2AFC, if rows were the unit", triplet_study, True, (1000, 1000, 1000)),
    ]:
        for scenes, studies in zip(SCENE_COUNTS, counts, strict=True):
            shares = coverage(study, scenes, studies, by_row)
            lines.append([name, scenes, studies, *(f"{share:.1%}" for share in shares)])
    table("Coverage of 95% intervals", ["Kind", "Scenes", "Studies", "Score", "Difference"], lines)


if __name__ == "__main__":
    main()
