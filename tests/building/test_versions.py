import pytest

from bapps.building.replay import version_changes
from bapps.store.record import Design, Record


@pytest.mark.parametrize(("second", "is_blamed"), [("blocks", False), ("dis", True)])
def test_optical_flow_is_named_as_a_cause_of_other_pixels(second, is_blamed):
    name = "2afc/val/frameinterp"
    design = Design(pool=name, size=64, margin=0, interpolation=["blend", second])
    record = Record(seed=0, splits={"val": 1}, designs={name: design})
    assert (f"{name} uses optical flow" in version_changes(record)) == is_blamed
