import shutil

import numpy as np
import pytest
from PIL import Image

from bapps import BappsError
from bapps.formats.importing import cached_import, import_dataset
from bapps.store.folder import Store
from bapps.store.labels import label_sets, read_labels
from tests.formats.layouts import contents

NIGHTS = """\
id,left_vote,right_vote,votes,ref_path,left_path,right_path,split,is_imagenet
10,0,1,7,img/1.png,img/2.png,img/3.png,test,FALSE
9,1,0,6,img/4.png,img/5.png,img/6.png,test,TRUE
2,1,0,5,img/1.png,img/5.png,img/3.png,test,FALSE
3,1,0,8,img/4.png,img/2.png,img/6.png,train,FALSE
"""


@pytest.fixture
def table(tmp_path):
    """Write a table beside six images. Image N is grey of level N."""
    (tmp_path / "img").mkdir()
    for level in range(1, 7):
        Image.new("RGB", (64, 64), (level,) * 3).save(tmp_path / f"img/{level}.png")

    def write(text, name="mine.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def levels(stored):
    columns = [stored[column][:, 0, 0, 0] for column in ("ref", "p0", "p1") if column in stored]
    return np.transpose(columns).tolist()


def test_nights_has_the_authors_test_splits(table, tmp_path):
    folder, out = table(NIGHTS, "data.csv").parent, tmp_path / "out"
    seen, unseen = "2afc/test/nights_imagenet", "2afc/test/nights_no_imagenet"
    assert list(import_dataset(folder, out).outcomes) == [seen, unseen, "2afc/train/nights"]
    stored = contents(out, "2afc/test/*")
    assert stored["id"] == [f"{seen}/9", f"{unseen}/10"]
    assert levels(stored) == [[4, 5, 6], [1, 2, 3]]
    assert (stored["label"].tolist(), stored["votes"].tolist()) == ([0, 1], [6, 7])
    assert [row["is_imagenet"] for row in stored["provenance"]] == [True, False]
    assert "NIGHTS" in read_labels(out, "human", seen).source
    assert import_dataset(folder, tmp_path / "all", min_votes=0).count(unseen) == 2


@pytest.mark.parametrize(("size", "view"), [(None, "native"), (28, "bicubic")])
def test_nights_keeps_its_size_or_is_resized_as_by_its_authors(table, tmp_path, size, view):
    from torchvision import transforms

    folder, subset = table(NIGHTS, "data.csv").parent, "2afc/train/nights"
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8))
    for number in range(1, 7):
        image.save(tmp_path / f"img/{number}.png")
    store = import_dataset(folder, tmp_path / "out", size=size)
    resize = transforms.Resize((size or 96,) * 2, transforms.InterpolationMode.BICUBIC)
    assert np.array_equal(contents(store.root, subset)["ref"][0], resize(image))
    assert store.index.subsets[subset].view == view


def test_an_import_too_large_for_the_disk_is_refused_at_once(table, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(BappsError, match=r"needs .* GB .* --only"):
        import_dataset(table(NIGHTS, "data.csv"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_triplets_from_a_spreadsheet(table, tmp_path):
    path = table(
        "\ufeffPilot;;;;\r\nReference;Left;Right;Judge;Votes\r\n"
        f"img\\1.png;img/2.png;{tmp_path}/img/3.png;0,75;4\r\n;;;;\r\n"
        "img/4.png;img/5.png;img/6.png;;\r\n"
    )
    import_dataset(path, tmp_path / "out")
    stored = contents(tmp_path / "out", "2afc/val/mine")
    assert levels(stored) == [[1, 2, 3], [4, 5, 6]]
    np.testing.assert_equal((stored["label"], stored["votes"]), ([0.75, np.nan], [4, 0]))
    assert str(tmp_path) not in str(stored["provenance"])
    assert Store(tmp_path / "out").index.subsets["2afc/val/mine"].view == "native"


def test_pairs_with_a_models_labels(table, tmp_path):
    path = table("p0,p1,same,split,subset\nimg/1.png,img/2.png,0.5,Train,noise\n")
    import_dataset(path, tmp_path / "out", labels="model:mine")
    assert label_sets(tmp_path / "out", "jnd/train/noise") == ["model:mine"]
    assert contents(tmp_path / "out", "jnd", "model:mine")["label"].tolist() == [0.5]


def test_a_changed_image_is_noticed_by_the_cache(table, tmp_path):
    path = table("p0,p1\nimg/1.png,img/2.png\n")
    assert levels(contents(cached_import(path), "*")) == [[1, 2]]
    Image.new("L", (64, 64), 9).save(tmp_path / "img/2.png")
    assert levels(contents(cached_import(path), "*")) == [[1, 9]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ref,p0,p1\n", "has no rows"),
        ("ref,p0,judge\n", "no column 'p1'"),
        ("p0,p1,judge\nimg/1.png,img/2.png,1\n", "no column 'ref'"),
        ("p0,p1\nimg/1.png,img/7.png\n", r"line 2: there is no file .*7\.png"),
        ("p0,p1\nimg/1.png,\n", "line 2: p1 is empty"),
        ("p0,p1\nimg/1.png,mine.csv\n", r"mine\.csv \(line 2\): not an image"),
        ("p0,p1,same\nimg/1.png,img/2.png,3\n", "line 2: same is '3', not a share"),
        ("id,p0,p1\na,img/1.png,img/2.png\na,img/1.png,img/3.png\n", "'a' is given twice"),
        ("split,p0,p1\nv\0l,img/1.png,img/2.png\n", "line 2: a subset is named"),
        ("subset,p0,p1\n2afc/val/x,img/1.png,img/2.png\n", "columns are those of jnd"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(table, tmp_path, text, message):
    with pytest.raises(BappsError, match=message):
        import_dataset(table(text), tmp_path / "out")
    assert not (tmp_path / "out").exists()
