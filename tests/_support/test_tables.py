import pytest
from hypothesis import given
from hypothesis import strategies as st

from bapps import BappsError
from bapps._support.tables import Line, Table, numbers_in, write_table


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        table = Table(tmp_path / "table.csv", ["row_id", "share"], {"part": "share"})
        return [(record.text("row_id"), record.share("share")) for record in table]

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "row_id,share\n007,0.25\né,\n",
        "\ufeffRow ID;SHARE\r\n007;0,25\r\né;N/A",
        "sep=;\nrow-id;part\n007;25%\né\n",
        'Pilot, by "us"\n\nshare\trow_id\t\t\n2.5e-1\t007\t\t\n\t\t\t\n\té\n',
        'row_id, share\r "007", "0,25"\rrow_id,share\ré , \r',
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == [("007", 0.25), ("é", None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column 'row_id'"),
        ("row_id;other\n", "no column 'share'"),
        ("row_id,share,part\n", "two columns for 'share', headed 'share' and 'part'"),
        ("row_id,share\n\n1,0,25\n", "line 3: more cells than the header"),
        ("row_id,share\n1,half\n", "line 2: share is 'half', not a number"),
        ('row_id,share\n"1,0.5\n2,0.5\n', "quotation marks"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(BappsError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_refused_with_the_fix(read, encoding):
    with pytest.raises(BappsError, match="save it as CSV UTF-8"):
        read("row_id,share\né,1\n", encoding)


def test_numbers_are_never_guessed(tmp_path):
    def cell(text):
        return Line(tmp_path, 1, {"x": text})

    assert (cell("5,0").count("x"), cell("1,000").share("x")) == (5, 1)
    assert (cell("0,125").number("x"), cell("1.125").number("x")) == (0.125, 1.125)
    for read, text in [("number", "1,125"), ("count", "1.000"), ("count", "2.5"), ("count", "-1")]:
        with pytest.raises(BappsError, match=text):
            getattr(cell(text), read)("x")
    assert numbers_in([cell("1,125"), cell("4,5"), cell("")], "x") == [1.125, 4.5, None]
    with pytest.raises(BappsError, match="1,125"):
        numbers_in([cell("1,125"), cell("950")], "x")


@given(st.text("=+-@'\",;\ra1", min_size=1).filter(lambda text: text == text.strip()))
def test_written_text_is_no_formula_and_reads_back(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    with path.open("w", newline="") as file:
        write_table(file, ["text", "number"], [[text, -1.5]])
    assert path.read_bytes().split(b"\r\n")[1].lstrip(b'"')[:1] not in (b"=", b"+", b"-", b"@")
    (record,) = Table(path, ["text", "number"])
    assert record.cells == {"text": text, "number": "-1.5"}
