from tests.building.conftest import built, in_process, manifest, photos  # noqa: F401
