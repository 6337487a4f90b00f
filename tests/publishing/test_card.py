import itertools
import re

import numpy as np
import pytest
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt
from PIL import Image

import bapps
from bapps.loading.opening import open_store
from bapps.publishing.card import _size_category
from bapps.publishing.exporting import export
from bapps.reporting.summary import summarise
from bapps.store.labels import Labels
from bapps.store.subsets import kind_of
from tests.publishing.conftest import VAL
from tests.reporting.conftest import write_brightened


def card_of(store, folder):
    export(store, folder, "parquet")
    return DatasetCard((folder / "README.md").read_text("utf-8"))


def table_rows(card):
    """The text of each cell, as a Markdown renderer reads it. It must hold no markup."""
    rows = []
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(card.text)
    for before, token in itertools.pairwise(tokens):
        if token.type == "tr_open":
            rows.append([])
        elif before.type == "td_open":
            assert {part.type for part in token.children} <= {"text", "code_inline"}
            rows[-1].append("".join(part.content for part in token.children))
    return rows


def test_it_states_sizes_labels_and_fingerprint(store, tmp_path):
    names = np.array([b"000000", b"000001"])
    store.write_labels("model:l2", VAL, Labels(names, np.ones(2), np.zeros(2), "l2"))
    card = card_of(store, tmp_path / "out")
    rows = table_rows(card)
    assert [VAL, "2afc-cnn", "val", "6"] in [row[:4] for row in rows]
    assert [VAL, "judge", "human", "6", "test data"] in rows
    assert [VAL, "model-labelled:l2", "model-labelled", "2", "l2"] in rows
    assert ["jnd/val/cnn", "", "unlabelled", "", ""] in rows
    assert store.index.fingerprint in card.text
    assert "@inproceedings" in card.text
    assert card.data.license is None
    assert "model-labelled" in card.data.tags
    assert [config["config_name"] for config in card.data.configs] == ["2afc-cnn", "jnd-cnn"]
    assert "(preview.png)" in card.text
    assert not Image.open(tmp_path / "out" / "preview.png").info


def test_it_opens_with_pictures_and_says_what_the_report_says(tmp_path):
    subsets = ["2afc/val/x", "jnd/val/x"]
    store = open_store(bapps.load(write_brightened(tmp_path / "d", subsets), "2afc").select([1, 5]))
    card, summary = card_of(store, tmp_path / "out"), summarise(store)
    assert card.text.split("\n\n")[1].startswith("![")
    said = [summary.lede, *summary.rows.values(), *summary.facts.values(), *summary.concerns]
    assert all(sentence in card.text for sentence in said)
    for words in ("2 rows", "two-alternative", "from 1 photo", "few different"):
        assert words in card.text
    assert bapps.info(tmp_path / "out")["fingerprint"] in card.text


@pytest.mark.parametrize(
    ("subset", "label", "absent"),
    [("2afc/val/x", "judge", "JND|the same"), ("jnd/val/x", "same", "2AFC|`ref`|reference")],
)
def test_imported_rows_get_no_words_of_a_build_or_another_kind(
    tmp_path, make_store, make_triplets, subset, label, absent
):
    pixels = make_triplets(3)
    rows = {column: pixels[column] for column in kind_of(subset).columns} | {label: [0, 1, 1]}
    text = card_of(make_store(tmp_path / "d", {subset: rows}), tmp_path / "out").text
    assert not re.search(f"{absent}| view|[Mm]odel|[Ss]everity|Reproducing|of BAPPS state", text)


def test_names_stay_text(tmp_path):
    awkward = "<b>x | *y* _z_ [a](b) `c` ~~d~~ &amp; \\"
    subset = f"2afc/val/{awkward}"
    store = write_brightened(tmp_path / "d", [subset], count=2, size=8, op=awkward, photo="\n```")
    card = card_of(store, tmp_path / "out")
    rows = table_rows(card)
    assert subset in [row[0] for row in rows if row]
    assert [card.data.configs[0]["config_name"], awkward] in rows
    assert sum(line.startswith("```") for line in card.text.splitlines()) == 6
    assert "neither people nor a model" in card.text


@pytest.mark.parametrize(
    ("rows", "category"), [(1, "n<1K"), (999, "n<1K"), (1000, "1K<n<10K"), (161_000, "100K<n<1M")]
)
def test_size_categories(rows, category):
    assert _size_category(rows) == category


def test_a_published_card_gives_the_reports_strength_and_an_export_measures_none(
    hub, shared, tmp_path
):
    store = write_brightened(tmp_path / "d", [VAL], count=50)
    compared = summarise(store).facts["Beside real BAPPS"]
    assert "times as strong" in compared
    bapps.publish(store, "user/real")
    assert compared.encode() in hub.repositories["user/real"].files["README.md"]
    assert (
        "**Not checked.** How strong the distortions"
        in (export(store, tmp_path / "a").root / "README.md").read_text()
    )
