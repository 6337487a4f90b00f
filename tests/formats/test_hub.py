import pytest
from huggingface_hub import constants

from bapps import BappsError
from bapps.formats.importing import cached_import, import_dataset
from bapps.publishing.run import publish
from bapps.store.folder import Store
from tests.publishing.conftest import REPO, VAL, hub, store  # noqa: F401

ADDRESS = f"hf://datasets/{REPO}"


def test_a_loaded_subset_is_fetched_once_and_serves_offline(hub, store, monkeypatch):  # noqa: F811
    publish(store.root, REPO)
    for _ in range(2):
        cached_import(ADDRESS, VAL)
    assert len(hub.received("GET */data/*")) == 1
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    cached = Store(cached_import(ADDRESS, VAL)).index
    assert cached.subsets[VAL].digest == store.index.subsets[VAL].digest
    with pytest.raises(BappsError, match="the Hub cannot be reached"):
        cached_import(ADDRESS, "jnd")


def test_a_revision_imports_whole(hub, store, tmp_path):  # noqa: F811
    publish(store.root, REPO)
    import_dataset(f"{ADDRESS}@{hub.repositories[REPO].head}", tmp_path / "out")
    assert Store(tmp_path / "out").index.fingerprint == store.index.fingerprint


@pytest.mark.parametrize(
    ("address", "message"), [(ADDRESS, "no such dataset"), (f"hf://{REPO}", "not of the form")]
)
def test_a_wrong_address_is_named(address, message):
    with pytest.raises(BappsError, match=message):
        cached_import(address)
