import numpy as np
import pytest
from PIL import Image
from skimage import data

from bapps.photos.signatures import Signature
from bapps.store.record import Source
from bapps.store.scenes import find_scenes, scenes_of

PATCHES = np.random.default_rng(0).integers(0, 256, (9, 8, 8, 3), np.uint8)


def groups(scenes):
    """The positions of each scene."""
    return sorted(np.flatnonzero(np.array(scenes) == scene).tolist() for scene in set(scenes))


@pytest.fixture
def imported(make_store, tmp_path):
    triplets = {"ref": PATCHES[[0, 1, 0, 2]], "p0": PATCHES[[3, 3, 3, 3]], "p1": PATCHES[4:8]}
    pairs = {"p0": PATCHES[[0, 5, 1, 6]], "p1": PATCHES[[3, 0, 4, 7]]}
    return make_store(tmp_path, {"2afc/val/a": triplets, "jnd/val/a": pairs})


def test_imported_triplets_share_a_scene_by_their_reference_alone(imported):
    rows = imported.rows("2afc")
    assert groups(scenes_of(rows)) == [[0, 2], [1], [3]]
    assert (scenes_of(rows.take([3, 0])) == scenes_of(rows)[[3, 0]]).all()


def test_imported_pairs_share_a_scene_by_either_patch(imported):
    assert groups(scenes_of(imported.rows("jnd"))) == [[0, 1], [2], [3]]


def test_version_1_sources_are_grouped_by_their_miniatures_and_clips():
    def source(name, pixels, **fields):
        miniature = Signature.of(np.asarray(pixels))._replace(landmarks=None).to_text()
        return Source(**{"name": name, "sha256": name, "signature": miniature} | fields)

    neighbours = {"before": "", "after": ""}
    sources = [
        source("cat.png", data.chelsea()),
        source("cat.jpg", Image.fromarray(data.chelsea()).resize((90, 60))),
        source("film.avi", data.coffee(), frame=1),
        source("film.avi", data.rocket(), frame=9),
        source("clip/1.png", data.astronaut(), others=neighbours),
        source("clip/2.png", data.immunohistochemistry(), others=neighbours),
    ]
    assert groups(find_scenes(sources)) == [[0, 1], [2, 3], [4, 5]]
