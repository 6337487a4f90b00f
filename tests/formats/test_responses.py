"""Both ways in for a table of responses: `bapps import` and `bapps study collect --import`."""

import csv

import numpy as np
import pytest
from PIL import Image

import bapps
from bapps import BappsError
from bapps.store.folder import Store
from bapps.study.collecting import collect

# Image 3 gets 3.5 of the 5 votes against image 2. Ada meets that triplet three times.
RESPONSES = """\
observer,ref,left,right,choice
ada,img/1.png,img/2.png,img/3.png,right
bob,img/1.png,img/3.png,img/2.png,Left
ada,img/4.png,img/3.png,img/2.png,left
ada,./img/1.png,img\\3.png,img/2.png,Not sure
cy,img/1.png,img/2.png,img/3.png,p0
ada,img/1.png,img/3.png,img/2.png,p0
"""
TRIPLETS = "ref,p0,p1\nimg/1.png,img/2.png,img/3.png\nimg/4.png,img/3.png,img/2.png\n"
ROW = "2afc/val/mine/000000"


@pytest.fixture
def table(tmp_path):
    """Write a table beside four images. Image N is grey of level N."""
    (tmp_path / "img").mkdir()
    for level in range(1, 5):
        Image.new("RGB", (16, 16), (level,) * 3).save(tmp_path / f"img/{level}.png")

    def write(text, name="mine.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def unjudged(table, tmp_path):
    return bapps.import_dataset(table(TRIPLETS), tmp_path / "out").root


def judged(root):
    """Each row's images, label and number of votes."""
    rows = Store(root).rows("*", None)
    levels = np.transpose([p[:, 0, 0, 0] for p in rows.pixels(range(len(rows))).values()])
    labels = rows.table[["label", "votes"]].tolist()
    return [
        (*row, round(label, 6), votes) for row, (label, votes) in zip(levels, labels, strict=True)
    ]


@pytest.mark.parametrize("worse", [False, True])
@pytest.mark.parametrize(
    "header", ["observer,ref,left,right,choice", "Worker,img_pivot,img_left,img_right,Response"]
)
def test_responses_are_tallied_whichever_side_an_image_stood_on(
    table, unjudged, tmp_path, header, worse
):
    path = table(RESPONSES.replace("observer,ref,left,right,choice", header), "raw.csv")
    right = [(1, 2, 3, 0.3 if worse else 0.7, 5), (4, 3, 2, 1 if worse else 0, 1)]
    assert judged(bapps.import_dataset(path, tmp_path / "new", choice_is_worse=worse).root) == right
    for _ in range(2):
        collect(unjudged, imports=path, choice_is_worse=worse)
        assert judged(unjudged) == right


def test_too_few_responses_leave_a_row_out(table, tmp_path):
    root = bapps.import_dataset(table(RESPONSES), tmp_path / "out", min_votes=2).root
    assert judged(root) == [(1, 2, 3, 0.7, 5)]


def test_the_order_of_a_pair_does_not_change_its_answer(table, tmp_path):
    text = "id,p0,p1,choice\n7,img/1.png,img/2.png,same\n8,img/2.png,img/1.png,same\n"
    root = bapps.import_dataset(
        table(f"{text}9,img/2.png,img/1.png,unsure\n"), tmp_path / "out"
    ).root
    assert judged(root) == [(1, 2, round(2.5 / 3, 6), 3)]


def test_a_table_in_another_folder_and_an_exports_paths_find_their_rows(table, unjudged):
    collect(unjudged, imports=table(RESPONSES.replace("img", "../img"), "lab/raw.csv"))
    ref, p0, p1 = (f"site/2afc/val/mine/{column}/000001.png" for column in ("ref", "p0", "p1"))
    collect(unjudged, imports=table(f"observer,ref,left,right,choice\nx,{ref},{p1},{p0},left\n"))
    assert judged(unjudged) == [(1, 2, 3, 0.7, 5), (4, 3, 2, 0.5, 2)]


def test_half_votes_and_repeats_survive_an_export(table, unjudged, tmp_path):
    done = collect(unjudged, imports=table(RESPONSES, "raw.csv"), export=tmp_path / "votes.csv")
    # Of the ten pairs of 1, 1, 1, 0 and "not sure", three agree and four are a coin toss.
    assert done.subsets[0].agreement == pytest.approx((3 + 4 / 2) / 10)
    other = bapps.import_dataset(table(TRIPLETS), tmp_path / "other").root
    for root in (unjudged, other):
        collect(root, imports=tmp_path / "votes.csv")
        assert judged(root) == [(1, 2, 3, 0.7, 5), (4, 3, 2, 0, 1)]


def test_pwcmp_reads_not_sure_as_votes_that_are_shared_equally(table, unjudged, tmp_path):
    lines = [f"{who},2afc/val/mine/00000{row},not sure" for who in "abc" for row in (0, 1)]
    path = table("\n".join(["observer,id,choice", *lines]), "raw.csv")
    collect(unjudged, imports=path, export=tmp_path / "votes.csv")
    with (tmp_path / "votes.csv").open(newline="") as file:
        votes = list(csv.DictReader(file))
    assert {vote["condition_A"] for vote in votes} == {"p0"}
    for_a = [[v["is_A_selected"] for v in votes if v["scene"][-1] == row] for row in "01"]
    assert sorted(map(sorted, for_a)) == [["0", "0", "1"], ["0", "1", "1"]]


def test_a_table_as_a_crowd_study_writes_it(table, tmp_path):
    """The reference as a side, one image on both sides, a path as the answer, and odd columns."""
    rows = "ref,p0,p1\nimg/1.png,img/1.png,img/3.png\nimg/1.png,img/2.png,img/2.png\n"
    path = table(
        "id,scene,worker,img_left,img_pivot,img_right,response,chosen,condition_a\n"
        "1,cat,12,img/1.png,img/1.png,img/3.png,left,x,jpeg\n"
        "2,cat,13,img/3.png,img/1.png,img/1.png,img/1.png,x,jpeg\n"
        "3,cat,13,img/2.png,img/1.png,img/2.png,right,x,jpeg\n",
        "raw.csv",
    )
    root = bapps.import_dataset(table(rows), tmp_path / "out").root
    collect(root, imports=path)
    right = [(1, 1, 3, 0, 2), (1, 2, 2, 0.5, 1)]
    assert judged(root) == judged(bapps.import_dataset(path, tmp_path / "new").root) == right


def test_answers_that_came_too_soon_are_not_dropped_in_silence(table, unjudged, capsys):
    text = f"observer,scene,choice,response_ms\nada,{ROW},p0,200\nbob,{ROW},p1,900\n"
    collect(unjudged, imports=table(text, "raw.csv"))
    assert judged(unjudged)[0] == (1, 2, 3, 1, 1)
    assert "1 came within 300 ms" in " ".join(capsys.readouterr().err.split())


def test_a_file_may_grow_but_not_contradict_an_earlier_one(table, unjudged):
    first = f"observer,scene,choice\nada,{ROW},p1\n"
    collect(unjudged, imports=table(first, "day1.csv"))
    with pytest.raises(BappsError, match=r"'ada' has met .* both answers.* --forget"):
        collect(unjudged, imports=table(first.replace("p1", "p0"), "day2.csv"))
    collect(unjudged, imports=table(f"{first}ada,{ROW},p0\nada,{ROW},p1\n", "all.csv"))
    assert judged(unjudged)[0] == (1, 2, 3, round(2 / 3, 6), 3)


@pytest.mark.parametrize("answer", ["1", "A", "", "same"])
def test_an_answer_that_names_no_side_is_refused(table, unjudged, tmp_path, answer):
    path = table(RESPONSES.replace("Left", answer), "raw.csv")
    message = f"line 3: choice is '{answer}', and this row takes left, right, p0, p1 or 'not sure'"
    with pytest.raises(BappsError, match=message):
        bapps.import_dataset(path, tmp_path / "new")
    with pytest.raises(BappsError, match=message):
        collect(unjudged, imports=path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"observer,scene,choice\nada,{ROW},left\n", "takes p0, p1 or"),
        (RESPONSES.replace("img/4", "img/2"), "line 4: no row of the dataset has the images"),
        ("observer,choice\nada,left\n", "names no rows"),
        ("observer,scene,choice,is_A_selected\n", "answers in choice and is_a_selected"),
        (
            "observer,ref,left,right,choice\nada,"
            + ",".join(f"2afc/val/mine/{column}/000000.png" for column in ("ref", "p1", "p0"))
            + ",p0\n",
            "may mean the left image, or else 2afc/val/mine/p0/000000.png",
        ),
    ],
)
def test_a_vote_that_fits_no_row_is_refused(table, unjudged, text, message):
    with pytest.raises(BappsError, match=message):
        collect(unjudged, imports=table(text, "raw.csv"))


def test_a_triplet_that_two_subsets_have_is_refused_until_one_is_chosen(table, unjudged):
    bapps.import_dataset(table(TRIPLETS, "again.csv"), unjudged)
    with pytest.raises(BappsError, match=f"both 2afc/val/again/000000 and {ROW}"):
        collect(unjudged, imports=table(RESPONSES, "raw.csv"))
    done = collect(unjudged, imports=table(RESPONSES, "raw.csv"), only="*/mine")
    assert done.subsets[0].votes == 6


def test_what_cannot_apply_is_refused(table, unjudged, tmp_path):
    with pytest.raises(BappsError, match=r"'choice'.*'judge'"):
        bapps.import_dataset(table("ref,p0,p1,judge,choice\n"), tmp_path / "new")
    with pytest.raises(BappsError, match="--choice-is-worse cannot apply"):
        bapps.import_dataset(table(TRIPLETS), tmp_path / "new", choice_is_worse=True)
    with pytest.raises(BappsError, match="only to the files of --import"):
        collect(unjudged, imports=(), choice_is_worse=True)
