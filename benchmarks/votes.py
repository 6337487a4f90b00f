"""What votes buy: how well the screening tells people apart, and what `--compare` saves.

Screening. Simulated people answer the sentinels of a default session, in a shuffled order, and are
judged by the study's own rule. A leaver stops after a random number of them.

Comparing. The votes are real: those that Lagunas et al. (2019) collected on renders of materials.
Each replay judges the first rows of a seeded order once, with one of that row's real votes. The
all-rows answer is the difference of the two metrics' scores on every vote of the subset. Random
rows get the same kind of interval. One replay also runs through the server's sessions, `collect`
and `evaluate`, and must give the same figures.
"""

import random
import tempfile
from pathlib import Path

import numpy as np

import bapps
from bapps.evaluation import row_distances
from bapps.evaluation.scores import agreement, disagree
from bapps.evaluation.statistics import sampled_difference
from bapps.store.folder import Store
from bapps.study.database import open_database, transaction
from bapps.study.plan import Plan, disputed, lot_of
from bapps.study.screening import Standing
from bapps.study.sessions import Sessions
from bapps.study.settings import StudySettings
from bapps.study.stimuli import ANSWERS, RIGHT_CHOICE, ROW, answer_of, sentinels
from benchmarks.harness import SHARED, table

PEOPLE, REPLAYS, BUDGETS = 20_000, 1000, (100, 500)
METRICS, SUBSET = ("lpips-alex", "ssim"), "2afc/train/materials"
SETTINGS = StudySettings(votes=1)


def kept_share(kind: str, rows: int, person: str, leaves: bool) -> float:
    plan = sentinels(kind, SETTINGS.protocol(kind).sentinels_among(rows))
    chance, keys, kept = random.Random(0), ANSWERS[kind], 0
    for _ in range(PEOPLE):
        standing = Standing(due=len(plan))
        for role, swapped in chance.sample(
            plan, chance.randrange(len(plan)) if leaves else len(plan)
        ):
            right = answer_of(kind, RIGHT_CHOICE[role], swapped)
            if person == "honest":
                given = keys[keys.index(right) ^ (chance.random() < 0.05)]
            else:
                given = chance.choice(keys) if person == "guesser" else keys[1]
            standing.add(role, right, given)
        kept += not standing.fault(SETTINGS.min_pass)
    return kept / PEOPLE


def screening() -> None:
    lines = []
    for kind, rows in (("2afc", 12), ("2afc", 100), ("jnd", 12), ("jnd", 160)):
        shares = (
            kept_share(kind, rows, "guesser", leaves=False),
            kept_share(kind, rows, "guesser", leaves=True),
            max(kept_share(kind, rows, "one key", leaves) for leaves in (False, True)),
            1 - kept_share(kind, rows, "honest", leaves=False),
        )
        count = SETTINGS.protocol(kind).sentinels_among(rows)
        lines.append((f"{kind.upper()}, {rows} rows", count, *(f"{s:.2%}" for s in shares)))
    kept = ("Guesser kept", "Guessing leaver kept", "One key kept", "Person with 5% slips dropped")
    table(f"Screening, {PEOPLE:,} simulated people each", ("Session", "Sentinels", *kept), lines)


def through_the_study(root: Path, votes: dict[str, int], budget: int) -> tuple[float, ...]:
    """The difference and its interval, where scripted participants give these votes."""
    picked = disputed(Store(root), [SUBSET], METRICS)
    with open_database(root) as db:
        sessions = Sessions(db, root, Plan(budget=budget).serving(db, picked), SETTINGS)
        for person in range(bapps.study.status(root).sessions_needed):
            with transaction(db):
                token = sessions.join("2afc", f"replay {person}", "")["token"]
                dealt = "SELECT number, role, row, swapped FROM trials WHERE choice ISNULL"
                for number, role, row, swapped in db.execute(f"{dealt} ORDER BY number").fetchall():
                    choice = votes[row] if role == ROW else RIGHT_CHOICE[role]
                    sessions.vote(token, number, answer_of("2afc", choice, swapped), {})
    bapps.study.collect(root, labels="replayed")
    (found,) = bapps.evaluate(METRICS, root, only=SUBSET, labels="replayed").comparisons
    return found.difference, found.low, found.high


def comparing(root: Path) -> None:
    dataset = bapps.load(root, SUBSET)
    ids, shares = dataset.rows.ids(), dataset.rows.table["label"].astype(float)
    first, second = (row_distances(metric, dataset) for metric in METRICS)
    differing = disagree(first, second)

    def gaps(labels: np.ndarray) -> np.ndarray:
        return agreement(*second.T, labels) - agreement(*first.T, labels)

    def votes(seed: int) -> np.ndarray:
        return (np.random.default_rng(seed).random(len(ids)) < shares).astype(int)

    ways = {"`--compare`": differing, "Random rows": np.ones(len(ids), bool)}
    found = {(budget, way): [] for budget in BUDGETS for way in ways}
    for seed in range(REPLAYS):
        order, replayed = np.argsort([lot_of(row, seed) for row in ids]), gaps(votes(seed))
        for budget, way in found:
            judged = order[ways[way][order]][:budget]
            estimate = sampled_difference(replayed[judged], ways[way].mean())
            found[budget, way].append((estimate.value, *estimate.interval()))
    served = through_the_study(root, dict(zip(ids, votes(0).tolist(), strict=True)), BUDGETS[-1])
    np.testing.assert_allclose(served, found[BUDGETS[-1], "`--compare`"][0])

    answer, lines = gaps(shares).mean(), []
    for (budget, way), replays in found.items():
        _, low, high = np.transpose(replays)
        _, their_low, their_high = np.transpose(found[budget, "Random rows"])
        # An interval narrows with the square root of the votes.
        worth = budget * np.mean((their_high - their_low) ** 2) / np.mean((high - low) ** 2)
        covered = np.mean((low <= answer) & (answer <= high))
        lines.append(
            (budget, way, f"±{50 * np.mean(high - low):.2f}", f"{covered:.1%}", round(worth))
        )
    table(
        f"{METRICS[1]} minus {METRICS[0]}: {100 * answer:+.2f} points on all {len(ids):,} rows, "
        f"of which they dispute {differing.mean():.1%}; {REPLAYS:,} replays",
        ("Votes", "Rows", "Interval, points", "Covers the answer", "Worth in random votes"),
        lines,
    )


def main() -> None:
    screening()
    with tempfile.TemporaryDirectory() as folder:
        listing = SHARED / "data" / "materials" / "materials.csv"
        comparing(bapps.import_dataset(listing, Path(folder) / "materials", size=64).root)


if __name__ == "__main__":
    main()
