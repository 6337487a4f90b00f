from contextlib import ExitStack

import pytest

from bapps.study.database import open_database
from bapps.study.settings import Settings
from tests.study.scripted import Study, shown_rows


@pytest.fixture
def dataset(make_store, tmp_path):
    """Twelve 2AFC rows and twelve JND rows."""
    return make_store(tmp_path / "data", shown_rows(12, size=16)).root


@pytest.fixture
def start(dataset):
    """Start a study of `dataset` with some settings. A second call is a restart."""
    with ExitStack() as databases:

        def started(trials=12, sentinels=5, **settings):
            session = {"trials": trials, "sentinels": sentinels, "practice": 0}
            chosen = Settings.model_validate({"2afc": session, "jnd": session, **settings})
            return Study(databases.enter_context(open_database(dataset)), dataset, chosen)

        yield started
