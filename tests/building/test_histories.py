"""Random histories of a dataset, beside a model of what it must hold.

After every step, no row has changed its pixels, no label its row, and no scene its split.
"""

import contextlib
import itertools
import random

import numpy as np
import pytest

import bapps
from bapps.store.folder import Store
from bapps.store.labels import label_sets
from tests.building.conftest import manifest_of
from tests.building.test_splitting import write_shots

pytestmark = pytest.mark.usefixtures("in_process")

MANIFESTS = [
    manifest_of({"2afc/train/a": 6, "2afc/val/a": 3}, splits={"train": 2, "val": 1}),
    manifest_of({"2afc/val/b": 4}),
    manifest_of({"jnd/train/c": 3, "2afc/val/a": 2}, splits={"train": 1, "val": 3}),
]
FOREIGN = "2afc/test/foreign"


class History:
    """Each public method is a step."""

    def __init__(self, folder, seed):
        self.random, self.places = random.Random(seed), (folder / str(n) for n in itertools.count())
        self.photos = write_shots(folder / "photos", range(5), "om")
        self.root = bapps.build(MANIFESTS[0], next(self.places), photos=self.photos).root
        self.scale = 1
        self.pixels, self.labels, self.splits, self.damaged = {}, {}, {}, set()

    def extend(self):
        self.scale += self.random.random()
        self._build(MANIFESTS[0], only=self.random.choice(["*", "2afc/val"]))

    def build_another_manifest(self):
        self._build(self.random.choice(MANIFESTS[1:]))

    def build_another_definition(self):
        subset = self.random.choice([name for name in self._subsets() if name != FOREIGN])
        other = {"size": 16, "subsets": {subset: {"rows": 99, "distortion": "jpeg"}}}
        with pytest.raises(bapps.BappsError, match="other settings"):
            self._build(other)

    def add_photos(self):
        write_shots(self.photos, self.random.sample(range(12), 3), self.random.choice("omcb"))

    def import_rows(self):
        patches = np.random.default_rng(0).integers(0, 256, (3, 3, 16, 16, 3), np.uint8)
        rows = [dict(zip(("ref", "p0", "p1"), row, strict=True)) for row in patches]
        if FOREIGN not in self._subsets() or FOREIGN in self.damaged:
            bapps.write(self.root, FOREIGN, rows)
            self.damaged.discard(FOREIGN)

    def export_and_import_in_place(self):
        bapps.import_dataset(self._export(self.root), self.root)

    def go_on_from_an_export(self):
        """Of everything, or of some rows. What did not travel is no longer this dataset's."""
        source = self.root
        if self.random.random() < 0.5:
            rows = Store(self.root).rows([s for s in self._subsets() if s.startswith("2afc")])
            kept = [
                row for row in rows.ids() if row == rows.ids()[-1] or self.random.random() < 0.7
            ]
            source = Store.of(rows.take(np.isin(rows.ids(), kept)))
        else:
            kept = list(self.pixels)
        self.root = bapps.import_dataset(self._export(source), next(self.places)).root
        self.pixels = {row: self.pixels[row] for row in kept}
        self.labels = {key: value for key, value in self.labels.items() if key[1] in kept}
        self.splits, self.damaged = {}, set()

    def label(self):
        bapps.label(self.root, "l2", only=self.random.choice(self._subsets()))

    def collect(self):
        """Scripted votes on rows that have none."""
        name, file = f"model:scripted-{self.root.name}", next(self.places).with_suffix(".csv")
        fresh = [r for r in self.pixels if r.startswith("2afc") and (name, r) not in self.labels]
        votes = {row: self.random.choice([0, 1]) for row in fresh[:: self.random.randint(2, 5)]}
        lines = (f"script,{row},p{side}\n" for row, side in votes.items())
        file.write_text("observer,scene,choice\n" + "".join(lines))
        bapps.study.collect(self.root, imports=file, labels=name)
        self.labels |= {(name, row): side for row, side in votes.items()}

    def damage(self):
        subset = self.random.choice(self._subsets())
        path = self.root / self.random.choice(Store(self.root).index.subsets[subset].shards).path
        size = self.random.choice([0, 100, 9000]) if path.exists() else 0
        path.write_bytes(b"\1" * size)
        if not size:
            path.unlink()
        self.damaged.add(subset)

    def repair(self):
        self.import_rows()
        self._build(MANIFESTS[0])

    def _build(self, manifest, **options):
        bapps.build(manifest, self.root, photos=self.photos, scale=self.scale, **options)
        self.damaged &= {FOREIGN}

    def _export(self, source):
        layout = self.random.choice(["parquet", "folders"])
        return bapps.export(source, next(self.places), format=layout, workers=1)

    def _subsets(self):
        return Store(self.root).subsets()


def check(history):
    store, pixels, labels = Store(history.root), {}, {}
    assert bool(bapps.verify(store)) == (not history.damaged)
    for subset in history.damaged:
        with pytest.raises(bapps.BappsError, match="shard"):
            store.rows(subset)
    for subset in set(store.subsets()) - history.damaged:
        rows = store.unlabelled(subset)
        pixels |= zip(rows.ids(), rows.hashes(), strict=True)
        for name in label_sets(store.root, subset):
            labelled = rows.with_labels(name).labelled()
            keys = [(name, row) for row in labelled.ids()]
            labels |= zip(keys, labelled.table["label"].tolist(), strict=True)
        for told in rows.each_provenance() if subset != FOREIGN else ():
            scene, split = told["photo"].split("-")[0], subset.split("/")[1]
            assert history.splits.setdefault(scene, split) == split

    def is_readable(row):
        return row.rpartition("/")[0] not in history.damaged

    assert {r: p for r, p in history.pixels.items() if is_readable(r)}.items() <= pixels.items()
    assert {k: v for k, v in history.labels.items() if is_readable(k[1])}.items() <= labels.items()
    history.pixels |= pixels
    history.labels |= labels


@pytest.mark.parametrize("seed", range(2))
def test_no_history_changes_a_row_a_label_or_a_split(tmp_path, seed):
    history = History(tmp_path, seed)
    steps = [name for name in vars(History) if not name.startswith("_")] * 2
    history.random.shuffle(steps)
    check(history)
    for step in [*steps, "repair"]:
        print(step)  # A failure shows the way to it.
        may_be_refused = history.damaged and step not in ("repair", "import_rows")
        with contextlib.suppress(bapps.BappsError) if may_be_refused else contextlib.nullcontext():
            getattr(history, step)()
        check(history)
    assert bapps.verify(history.root, replay=True, photos=history.photos)
