"""A dataset in plain words. The report, the dataset card and a build's validation all say these.

No check reports a pass: it speaks if it finds something, or if it could not run.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from bapps.loading.examples import draw
from bapps.photos.photo import BLANK_DEVIATION
from bapps.reporting import reference
from bapps.reporting.reference import Quantiles
from bapps.store.folder import Store
from bapps.store.index import Shape, Subset
from bapps.store.labels import HUMAN, Labels, label_sets, origin_of, read_labels
from bapps.store.rows import Rows
from bapps.store.scenes import Origin, origins_of, scenes_of
from bapps.store.subsets import Kind, split_of
from bapps.store.views import NATIVE, PATCH_SIZE, PUBLISHED

FEWEST_ROWS = 20
"""Fewer rows than this give no score, no chart and no verdict."""
# Distances spread so widely that the median of fewer rows is often off by `_STRENGTH_FACTOR`.
_FEWEST_ROWS_FOR_STRENGTH = 50
# Rows of 64 px that are sampled, shared among the subsets.
_ROWS = 2000
_MOST_ROWS_A_SUBSET = 600
_BAPPS_SHAPE = Shape(PATCH_SIZE, PATCH_SIZE)

# Past these limits, something is said to look wrong.
_FEWEST_SCENES = 30
_MOST_FROM_ONE_PHOTO = 0.25
_MOST_BLANK = 0.1
_LEAST_CONTRAST = reference.CONTRAST / 2
_MOST_TWINS = 0.02
_STRENGTH_FACTOR = 1.5

_MOST_NAMED = 6
_REAL_BAPPS = "real BAPPS, the dataset that defined these tasks"
_ROW_OF = {
    Kind.TWO_AFC: "A 2AFC row (two-alternative forced choice) is three pictures: a reference in "
    "the middle, and one on either side. It asks which side looks more like the reference.",
    Kind.JND: "A JND row (just-noticeable difference) is two pictures. It asks whether they look "
    "the same.",
}


@dataclass(frozen=True)
class Summary:
    """Sentences of plain text, and the figures behind them."""

    lede: str
    rows: dict[Kind, str]
    """What a row is, for each kind that the dataset has."""
    facts: dict[str, str]
    """By topic."""
    concerns: list[str]
    """What looks wrong."""
    photos: dict[str, Counter[str]]
    """By subset: how many rows were cut from each photo. Imported rows may name none."""
    strengths: dict[str, tuple[Quantiles, Quantiles]]
    """By subset: how strong its distortions are, and how strong those of its real namesake."""


def summarise(store: Store, *, strength: bool = True) -> Summary:
    """Count all rows, and look at a sample. Measuring the `strength` loads torch."""
    subsets = {subset: store.unlabelled(subset) for subset in store.index.subsets}
    origins = {subset: origins_of(rows) for subset, rows in subsets.items()}
    photos = {s: Counter(each.photo for each in origins[s] if each.photo) for s in subsets}
    ends = np.cumsum([len(rows) for rows in subsets.values()])
    numbers = scenes_of(*subsets.values(), origins=origins.values())
    scenes = dict(zip(subsets, np.split(numbers, ends[:-1]), strict=True))
    labels = {
        (name, subset): held
        for subset in subsets
        for name in label_sets(store.root, subset)
        if (held := read_labels(store.root, name, subset))
    }
    noun = _scene_noun(origins)
    facts = {"Photos": _photos(photos, scenes, noun), "Labels": _labels(store, labels)}
    comparable = [subset for subset in subsets if _is_comparable(store, subset)]
    strengths = _strengths(store, comparable) if strength and comparable else {}
    ratios = {subset: ours.median / real.median for subset, (ours, real) in strengths.items()}
    if ratios:
        facts["Beside real BAPPS"] = _beside_real(ratios)
    if unchecked := " ".join(_unchecked(subsets, noun, bool(comparable and not ratios))):
        facts["Not checked"] = unchecked
    shapes = {rows.shape for rows in subsets.values()}
    pictures = f"{min(shapes)} pictures" if len(shapes) == 1 else "pictures"
    return Summary(
        lede=f"{counted(int(ends[-1]), 'row')} of {pictures}, for testing and training metrics of "
        "how alike two images look to people.",
        rows={kind: _ROW_OF[kind] for kind in Kind if kind.among(subsets)},
        facts=facts,
        concerns=[
            *_scene_concerns(photos, scenes, noun),
            *_pixel_concerns(store, subsets),
            *_strength_concerns(ratios),
            *_label_concerns(store, labels),
        ],
        photos=photos,
        strengths=strengths,
    )


def share_of(store: Store, subset: str, rows: float) -> int:
    """A subset's share of so many rows of 64 px. Larger patches get fewer, to bound the work."""
    weight = max(1, store.index.subsets[subset].shape.area / _BAPPS_SHAPE.area)
    return int(rows / weight / len(store.index.subsets))


def sample_size(store: Store, subset: str) -> int:
    return min(max(share_of(store, subset, _ROWS), FEWEST_ROWS), _MOST_ROWS_A_SUBSET)


def size_in_words(subset: Subset) -> str:
    """The size of its pictures, and how they got it if they were resized."""
    how = {NATIVE: "", PUBLISHED: ", resized as the authors of BAPPS do"}
    return f"{subset.shape}{how.get(subset.view, f', resized ({subset.view})')}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: list[str]) -> str:
    if len(items) > _MOST_NAMED:
        items = [*items[: _MOST_NAMED - 1], f"{len(items) - _MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _scene_noun(origins: Mapping[str, list[Origin]]) -> str:
    """What `scenes_of` tells apart in these subsets' rows, as a reader would call it."""
    distinct = set().union(*origins.values())
    if all(origin.photo for origin in distinct):
        return "photo"
    return "scene" if any(map(any, distinct)) or Kind.JND.among(origins) else "reference"


def _photos(photos: Mapping[str, Counter[str]], scenes: Mapping[str, np.ndarray], noun: str) -> str:
    named, every = sum(photos.values(), Counter[str]()), np.concatenate(list(scenes.values()))
    distinct = len(np.unique(every))
    if noun == "reference":
        return f"The rows have {counted(distinct, 'different reference')}."
    if noun == "scene":
        return (
            f"The rows show at most {counted(distinct, 'scene')}: rows count as one scene if they "
            "name the same photo or scene or, naming neither, share a picture."
        )
    cut = f"The rows were cut from {counted(len(named), 'photo')}."
    alike = f" Some show the same thing, which leaves {counted(distinct, 'different one')}."
    return cut + alike * (distinct < len(named))


def _unchecked(subsets: Mapping[str, Rows], noun: str, lacks_strength: bool) -> Iterator[str]:
    if small := [subset for subset, rows in subsets.items() if len(rows) < FEWEST_ROWS]:
        yield (
            f"The pictures of {listed(small)}, for faults such as blank ones: "
            f"that takes {FEWEST_ROWS} rows in a subset."
        )
    if noun != "photo" and len(set(map(split_of, subsets))) > 1:
        yield "Whether the splits hold near copies of one picture, or different parts of it."
    if lacks_strength:
        yield f"How strong the distortions are beside those of {_REAL_BAPPS}."


def _labels(store: Store, labels: Mapping[tuple[str, str], Labels]) -> str:
    rows: Counter[str] = Counter()
    for (name, subset), held in labels.items():
        rows[name] += store.count(subset, among=held.names)
    total, said, rows = sum(map(store.count, store.index.subsets)), [], +rows
    for name, count in sorted(rows.items(), key=lambda entry: entry[0] != HUMAN):
        part = "every row" if count == total else f"{count:,} of the rows"
        if origin_of(name) != "human":
            said.append(f"The label set {name} holds a model's answers on {part}, not people's.")
        else:
            where = "" if name == HUMAN else f" (label set {name})"
            said.append(f"People have judged {part}{where}.")
    if not any(origin_of(name) == "human" for name in rows):
        said.insert(0, "No row has a label from people yet.")
    return " ".join(said)


def _is_comparable(store: Store, subset: str) -> bool:
    """Whether real BAPPS has a subset of this name and such patches, and this one enough rows."""
    entry = store.index.subsets[subset]
    return (
        reference.real_strength(subset) is not None
        and entry.shape == _BAPPS_SHAPE
        and entry.view in (NATIVE, PUBLISHED)
        and store.count(subset) >= _FEWEST_ROWS_FOR_STRENGTH
    )


def _strengths(store: Store, subsets: list[str]) -> dict[str, tuple[Quantiles, Quantiles]]:
    # These need torch, which an export need not wait for.
    from bapps import metrics
    from bapps.evaluation import candidate
    from bapps.evaluation.distances import measure

    if not metrics.at_hand(reference.METRIC):
        return {}
    metric, found = candidate(reference.METRIC), {}
    for subset in subsets:
        count = max(sample_size(store, subset), _FEWEST_ROWS_FOR_STRENGTH)
        is_native = store.index.subsets[subset].view == NATIVE
        distances = measure(metric, draw(store.unlabelled(subset), count), as_published=is_native)
        if real := reference.real_strength(subset):
            found[subset] = Quantiles.of(distances), Quantiles(*real.quantiles)
    return found


def _beside_real(ratios: Mapping[str, float]) -> str:
    low, high = (f"{ratio:.1f}" for ratio in (min(ratios.values()), max(ratios.values())))
    return (
        f"In {counted(len(ratios), 'subset')}, the typical distortion is "
        f"{low if low == high else f'{low} to {high}'} times as strong as in the subset of the "
        f"same name in {_REAL_BAPPS}. Strength is measured by the metric LPIPS-Alex."
    )


def _scene_concerns(
    photos: Mapping[str, Counter[str]], scenes: Mapping[str, np.ndarray], noun: str
) -> Iterator[str]:
    splits: dict[str, Counter[int]] = defaultdict(Counter)
    split_photos: dict[str, Counter[str]] = defaultdict(Counter)
    for subset in scenes:
        splits[split_of(subset)].update(scenes[subset].tolist())
        split_photos[split_of(subset)] += photos[subset]
    few = [
        f"{len(held):,} in {name}" for name, held in splits.items() if len(held) < _FEWEST_SCENES
    ]
    if few:
        yield f"There are few different {noun}s ({listed(few)}), so results may not hold on others."
    for split, counts in split_photos.items():
        share = max(counts.values(), default=0) / splits[split].total()
        if share > _MOST_FROM_ONE_PHOTO and share > 3 / len(counts):
            yield f"One photo gave {share:.0%} of the rows of {split}."
    served = Counter(scene for held in splits.values() for scene in held)
    if shared := sum(count > 1 for count in served.values()):
        yield (
            f"The splits share {counted(shared, noun)} of {len(served):,}, so a metric that is "
            "trained on one may look too good on another."
        )


def _pixel_concerns(store: Store, subsets: Mapping[str, Rows]) -> Iterator[str]:
    blanks, plains, twins = [], [], []
    for subset, rows in subsets.items():
        if len(rows) < FEWEST_ROWS:
            continue
        sample = draw(rows, sample_size(store, subset))
        contrast, is_blank, is_twin = np.hstack([_looks(sample, span) for span in sample.spans()])
        looked_at = f"{len(sample):,} {'sampled ' * (len(sample) < len(rows))}rows of {subset}"
        if is_blank.mean() > _MOST_BLANK:
            blanks.append(f"{is_blank.sum():.0f} of {looked_at}")
        # Contrast depends on the patch size, so it is held against BAPPS's at that size only.
        elif rows.shape == _BAPPS_SHAPE and np.median(contrast) < _LEAST_CONTRAST:
            plains.append(f"{np.median(contrast):.1f} in {subset}")
        if rows.kind is Kind.TWO_AFC and is_twin.mean() > _MOST_TWINS:
            twins.append(f"{is_twin.sum():.0f} of {looked_at}")
    if blanks:
        yield f"The pictures are too plain: they are nearly blank in {listed(blanks)}."
    if plains:
        yield (
            f"The pictures are too plain: the grey levels of neighbouring pixels differ by "
            f"{listed(plains)}, and by about {reference.CONTRAST:.0f} in real BAPPS."
        )
    if twins:
        yield f"The two sides are identical in {listed(twins)}, so a vote there is a coin toss."


def _looks(rows: Rows, positions: np.ndarray) -> np.ndarray:
    """For each row: its first patch's contrast, whether that is blank, and whether p0 equals p1."""
    pixels = rows.pixels(positions)
    grey = pixels[rows.columns[0]].sum(axis=3, dtype=np.int16)
    steps = sum(np.abs(np.diff(grey, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2))
    neighbours = max(1, 2 * rows.shape.area - sum(rows.shape))
    is_twin = (pixels["p0"] == pixels["p1"]).all(axis=(1, 2, 3))
    is_blank = grey.std(axis=(1, 2)) / 3 < BLANK_DEVIATION
    return np.stack([steps / (3 * neighbours), is_blank, is_twin])


def _strength_concerns(ratios: Mapping[str, float]) -> Iterator[str]:
    weak = [f"{s} ({r:.2f} times)" for s, r in ratios.items() if r < 1 / _STRENGTH_FACTOR]
    strong = [f"{s} ({r:.1f} times)" for s, r in ratios.items() if r > _STRENGTH_FACTOR]
    for word, subsets in (("weaker", weak), ("stronger", strong)):
        if subsets:
            yield f"Distortions are much {word} than in real BAPPS in {listed(subsets)}."


def _label_concerns(store: Store, labels: Mapping[tuple[str, str], Labels]) -> Iterator[str]:
    chosen: dict[str, list[str]] = defaultdict(list)
    single = []
    for (name, subset), held in labels.items():
        if held.choice and len(held.names) < store.index.subsets[subset].rows:
            from bapps.evaluation import RowChoice  # It needs torch.

            rows = RowChoice.model_validate(held.choice).describe()
            chosen[rows if name == HUMAN else f"{rows} (label set {name})"].append(subset)
        if name == HUMAN and np.mean(held.votes == 1) > 0.5:
            single.append(subset)
    for rows, subsets in chosen.items():
        yield (
            f"In {listed(subsets)}, only {rows} were judged. "
            "A score on those is not the subset's score."
        )
    if single:
        yield f"Most labels of {listed(single)} rest on one vote, so each says little by itself."
