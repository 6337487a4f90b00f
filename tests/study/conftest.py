from contextlib import ExitStack

import pytest

from bapps.study.database import open_database
from bapps.study.plan import Plan
from bapps.study.settings import read_settings
from tests.study.scripted import Study, shown_rows


@pytest.fixture
def dataset(make_store, tmp_path):
    """Twelve 2AFC rows and twelve JND rows."""
    return make_store(tmp_path / "data", shown_rows(12, size=16)).root


@pytest.fixture
def start(dataset):
    """Start a study of `dataset` with some settings. A second call is a restart."""
    with ExitStack() as databases:

        def started(trials=12, sentinels=6, picked=None, plan=None, **settings):
            session = {"trials": trials, "sentinels": sentinels, "practice": 0}
            chosen = read_settings({"2afc": session, "jnd": session, **settings})
            db = databases.enter_context(open_database(dataset))
            db.execute("PRAGMA synchronous = OFF")
            plan = Plan(**plan or {}).serving(db, picked or {})
            return Study(db, dataset, chosen, plan)

        yield started


@pytest.fixture
def votes_file(tmp_path):
    def write(text, name="votes.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return tmp_path / name

    return write
