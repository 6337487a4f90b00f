"""A dataset in plain words. The report, the dataset card and a build's validation all say these."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from bapps.reporting import reference
from bapps.reporting.census import Census, beside_real, is_comparable, take_census
from bapps.store.folder import Store
from bapps.store.labels import HUMAN, Labels, label_sets, origin_of, read_labels
from bapps.store.subsets import Kind, kind_of, split_of
from bapps.store.views import PATCH_SIZE

_ROW_OF = {
    Kind.TWO_AFC: "A 2AFC row (two-alternative forced choice) is three small pictures, or patches: "
    "a reference in the middle, and on either side another, usually a distorted copy. It asks "
    "which side looks more like the reference.",
    Kind.JND: "A JND row (just-noticeable difference) is two patches, shown briefly one after the "
    "other. It asks whether they look the same.",
}
# Past these limits, something is said to look wrong.
_FEWEST_PHOTOS = 30
_MOST_FROM_ONE_PHOTO = 0.25
_MOST_BLANK = 0.1
_LEAST_CONTRAST = reference.CONTRAST / 2
_MOST_TWINS = 0.02
_STRENGTH_FACTOR = 1.5
_MOST_NAMED = 6


@dataclass(frozen=True)
class Reading:
    """Sentences of plain text, and the figures behind them."""

    lede: str
    rows: dict[Kind, str]
    """What a row is, for each kind that the dataset has."""
    facts: dict[str, str]
    """By topic."""
    concerns: list[str]
    """What looks wrong."""
    census: dict[str, Census]


def read(store: Store, rows_a_subset: int | None = None, *, strength: bool = True) -> Reading:
    census = take_census(store, rows_a_subset, strength=strength)
    labels = {
        (name, subset): held
        for subset in census
        for name in label_sets(store.root, subset)
        if (held := read_labels(store.root, name, subset))
    }
    return Reading(
        lede=f"{_counted(sum(each.rows for each in census.values()), 'row')} of small pictures, "
        "for testing and training metrics of how alike two images look to people.",
        rows={kind: _ROW_OF[kind] for kind in Kind if kind in map(kind_of, census)},
        facts={
            "Photos": _photos(census.values()),
            "Labels": _labels(store, labels),
            "Beside real BAPPS": _beside_real(store, census),
        },
        concerns=[
            *_photo_concerns(census),
            *_pixel_concerns(store, census),
            *_strength_concerns(census),
            *_label_concerns(store, labels),
        ],
        census=census,
    )


def _photos(census: Iterable[Census]) -> str:
    photos: Counter[str] = Counter()
    scenes: set[str] = set()
    unnamed = sampled = references = 0
    for each in census:
        photos += each.photos
        scenes |= each.scenes
        unnamed += each.rows - each.photos.total()
        if not each.photos:
            sampled, references = sampled + each.sampled, references + each.references
    said = []
    if photos:
        rows = f"{photos.total():,} rows" if unnamed else "The rows"
        said.append(f"{rows} were cut from {_counted(len(photos), 'photo')}.")
    if len(scenes) < len(photos):
        said.append(
            f"Some photos show the same thing: they are of {_counted(len(scenes), 'scene')}."
        )
    if unnamed:
        said.append(f"{_counted(unnamed, 'row')} came without the name of a photo.")
    if references < sampled / 2:
        said.append(f"They share references: a sample of {sampled:,} has about {references:,}.")
    return " ".join(said)


def _labels(store: Store, labels: Mapping[tuple[str, str], Labels]) -> str:
    rows: Counter[str] = Counter()
    for (name, subset), held in labels.items():
        rows[name] += store.count(subset, among=held.names)
    total, said = sum(map(store.count, store.index.subsets)), []
    for name, count in sorted(rows.items(), key=lambda entry: entry[0] != HUMAN):
        part = "every row" if count == total else f"{count:,} of the rows"
        if origin_of(name) != "human":
            said.append(f"The label set {name} holds a model's answers on {part}, not people's.")
        else:
            where = "" if name == HUMAN else f" (label set {name})"
            said.append(f"People have judged {part}{where}.")
    if not any(origin_of(name) == "human" for name in rows):
        said.insert(0, "No person has judged these rows yet.")
    return " ".join(said)


def _beside_real(store: Store, census: Mapping[str, Census]) -> str:
    real = (
        "BAPPS, the dataset that defined these tasks, has about 190,000 2AFC rows and 9,600 "
        "JND rows from thousands of photos. Each row had 2 to 5 votes."
    )
    if ratios := _strength_ratios(census):
        low, high = (f"{ratio:.1f}" for ratio in (min(ratios.values()), max(ratios.values())))
        return (
            f"{real} In the {_counted(len(ratios), 'subset')} with a counterpart there, the "
            f"typical distortion is {low if low == high else f'{low} to {high}'} times as strong "
            "as the real one, by the metric LPIPS-Alex."
        )
    if any(is_comparable(store, subset) for subset in census):
        return (
            f"{real} The distortions' strength was not compared here: `bapps report` does that, "
            "given LPIPS-Alex's weights."
        )
    return f"{real} No subset here has a counterpart there to compare its distortions with."


def _strength_ratios(census: Mapping[str, Census]) -> dict[str, float]:
    return {s: ours.median / real.median for s, (ours, real) in beside_real(census).items()}


def _photo_concerns(census: Mapping[str, Census]) -> Iterator[str]:
    photos: dict[str, Counter[str]] = defaultdict(Counter)
    scenes: dict[str, set[str]] = defaultdict(set)
    for subset, each in census.items():
        if each.photos:
            photos[split_of(subset)] += each.photos
            scenes[split_of(subset)] |= each.scenes
    if few := [f"{len(s):,} in {split}" for split, s in scenes.items() if len(s) < _FEWEST_PHOTOS]:
        yield f"There are few different photos ({_listed(few)}), so results may not hold on others."
    for split, counts in photos.items():
        share = max(counts.values()) / counts.total()
        if share > max(_MOST_FROM_ONE_PHOTO, 3 / len(counts)):
            yield f"One photo gave {share:.0%} of the rows of {split}."
    splits = Counter(scene for held in scenes.values() for scene in held)
    if shared := sum(count > 1 for count in splits.values()):
        yield (
            f"The splits share {_counted(shared, 'scene')}, so a metric that is trained on one "
            "will look too good on another."
        )


def _pixel_concerns(store: Store, census: Mapping[str, Census]) -> Iterator[str]:
    # Contrast depends on the patch size, so it is held against BAPPS's at that size only.
    plain = [
        f"{subset} (contrast {each.contrast:.1f}, {each.blank:.0%} blank)"
        for subset, each in census.items()
        if each.blank > _MOST_BLANK
        or (each.contrast < _LEAST_CONTRAST and store.index.subsets[subset].size == PATCH_SIZE)
    ]
    if plain:
        yield (
            f"The photos are too plain: references show little in {_listed(plain)}. In real BAPPS, "
            f"neighbouring pixels differ by about {reference.CONTRAST:.0f} grey levels (their "
            "contrast), and hardly any reference is blank."
        )
    twins = [
        f"{each.twins:.0%} of {subset}"
        for subset, each in census.items()
        if each.twins > _MOST_TWINS and kind_of(subset).has_reference
    ]
    if twins:
        yield f"The two sides are identical in {_listed(twins)}, so a vote there is a coin toss."


def _strength_concerns(census: Mapping[str, Census]) -> Iterator[str]:
    ratios = _strength_ratios(census)
    weak = [f"{s} ({r:.2f} times)" for s, r in ratios.items() if r < 1 / _STRENGTH_FACTOR]
    strong = [f"{s} ({r:.1f} times)" for s, r in ratios.items() if r > _STRENGTH_FACTOR]
    for word, subsets in (("weaker", weak), ("stronger", strong)):
        if subsets:
            yield f"Distortions are much {word} than in real BAPPS in {_listed(subsets)}."


def _label_concerns(store: Store, labels: Mapping[tuple[str, str], Labels]) -> Iterator[str]:
    single = []
    for (name, subset), held in labels.items():
        if held.choice and len(held.names) < store.index.subsets[subset].rows:
            from bapps.evaluation import RowChoice  # It needs torch.

            where = subset if name == HUMAN else f"{subset} (label set {name})"
            yield (
                f"In {where}, only {RowChoice.model_validate(held.choice).describe()} were judged. "
                "A score on those is not the subset's score."
            )
        if name == HUMAN and np.mean(held.votes == 1) > 0.5:
            single.append(subset)
    if single:
        yield f"Most labels of {_listed(single)} rest on one vote, so each says little by itself."


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _listed(items: list[str]) -> str:
    if len(items) > _MOST_NAMED:
        items = [*items[: _MOST_NAMED - 1], f"{len(items) - _MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
