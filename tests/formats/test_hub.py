import pytest
import torch
from huggingface_hub import constants
from PIL import Image
from skimage import data

import bapps
import generators
from bapps import BappsError
from bapps.formats.importing import cached_import, import_dataset
from bapps.publishing.run import publish
from bapps.store.folder import Store
from tests.building.conftest import in_process  # noqa: F401
from tests.generators.modules.test_in_datasets import become_another_person  # noqa: F401
from tests.publishing.conftest import REPO, VAL, close_session, hub, store  # noqa: F401

ADDRESS = f"hf://datasets/{REPO}"


def test_a_loaded_subset_is_fetched_once_and_serves_offline(hub, store, monkeypatch):  # noqa: F811
    publish(store.root, REPO)
    for _ in range(2):
        cached_import(ADDRESS, VAL)
    assert len(hub.received("GET */data/*")) == 1
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    close_session()  # Version 0.36 of the client reads that flag only for a new session.
    cached = Store(cached_import(ADDRESS, VAL)).index
    assert cached.subsets[VAL].digest == store.index.subsets[VAL].digest
    with pytest.raises(BappsError, match="the Hub cannot be reached"):
        cached_import(ADDRESS, "jnd")


def test_a_revision_imports_whole(hub, store, tmp_path):  # noqa: F811
    publish(store.root, REPO)
    import_dataset(f"{ADDRESS}@{hub.repositories[REPO].head}", tmp_path / "out")
    assert Store(tmp_path / "out").index.fingerprint == store.index.fingerprint


@pytest.mark.usefixtures("in_process")
def test_an_address_regenerates_with_its_weights_and_no_patches(
    hub,  # noqa: F811
    become_another_person,  # noqa: F811
    tmp_path,
):
    (tmp_path / "photos").mkdir()
    Image.fromarray(data.astronaut()[:200, :200]).save(tmp_path / "photos" / "astronaut.png")
    options = {"photos": tmp_path / "photos", "workers": 1}
    torch.manual_seed(0)
    network = generators.from_module(torch.nn.Conv2d(3, 3, 1), context=0, name="make_net")
    subsets = {"jnd/val/net": {"rows": 4, "distortion": network}}
    first = bapps.build({"subsets": subsets}, tmp_path / "first", **options)
    publish(first, REPO, workers=1)

    become_another_person()
    plugin = tmp_path / "my_net.py"
    plugin.write_text("import torch\n\ndef make_net():\n    return torch.nn.Conv2d(3, 3, 1)\n")
    again = bapps.build(ADDRESS, tmp_path / "again", plugins=plugin, **options)
    assert again.index.fingerprint == first.index.fingerprint
    assert len(hub.received("GET */weights/*")) == 1
    assert not hub.received("GET */data/*")


@pytest.mark.parametrize(
    ("address", "message"), [(ADDRESS, "no such dataset"), (f"hf://{REPO}", "not of the form")]
)
def test_a_wrong_address_is_named(address, message):
    with pytest.raises(BappsError, match=message):
        cached_import(address)
