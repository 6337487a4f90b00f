"""`contrast` is corrected, as a later release might do, and everything older keeps its bytes."""

import numpy as np
import pytest

import bapps
from distortions import Operator, Recipe, SpecError, from_spec, get, names
from distortions.operators.tone import Contrast
from distortions.spec import from_stored_spec
from tests.building.conftest import contents, write_photos

MANIFEST = """
size = 32
splits = { val = 1 }
subsets."2afc/val/tone" = { rows = 8, distortion = { one_of = ["contrast", "gamma"] } }
"""


def correct_contrast(first=Contrast):
    class Contrast(first, version=2):
        @staticmethod
        def apply(image, factor):
            """About the image's own mean, not about mid-grey."""
            return ((image - image.mean()) * factor + image.mean()).clip(0, 255).astype(np.uint8)

    return Contrast


def test_new_draws_take_the_correction_and_old_recipes_do_not(photo):
    old, old_spec, listed = get("contrast").sample(0), get("traditional").spec(), names()
    stored, pixels = old.to_json(), old(photo)
    old_draws = [get("traditional").sample(seed) for seed in range(100)]
    corrected = correct_contrast()

    new = get("contrast").sample(0)
    assert new.steps[0].op == "contrast@2"
    assert np.array_equal(new(photo), corrected.apply(photo, **new.steps[0].parameters))
    assert not np.array_equal(new(photo), pixels)
    assert Recipe.from_json(new.to_json()) == new
    assert np.array_equal(Recipe.from_json(stored)(photo), pixels)
    assert get("contrast@1").sample(0) == old
    assert [from_stored_spec(old_spec).sample(seed) for seed in range(100)] == old_draws
    assert "contrast@2" in str(get("traditional").spec())
    assert names() == listed


@pytest.mark.parametrize("name", ["contrast", "contrast@1", "contrast@2"])
@pytest.mark.parametrize("read", [from_spec, from_stored_spec])
def test_a_spec_keeps_its_version(name, read):
    correct_contrast()
    assert read(get(name).spec()).sample(0) == get(name).sample(0)


def test_a_version_from_a_later_release_is_refused():
    with pytest.raises(SpecError, match="no version 2 of contrast: upgrade"):
        Recipe.from_json({"version": 1, "steps": [{"op": "contrast@2", "factor": 2}]})


@pytest.mark.parametrize(("base", "version"), [(Contrast, 3), (Operator, 2)])
def test_a_version_must_follow_the_one_before(base, version):
    with pytest.raises(SpecError, match=f"must subclass version {version - 1}"):

        class Later(base, version=version):
            apply = staticmethod(np.flipud)


def test_a_dataset_from_before_a_correction_regenerates_and_grows_without_it(tmp_path):
    def build(source, out, **options):
        return contents(bapps.build(source, tmp_path / out, photos=photos, workers=1, **options))

    def operators(rows):
        return {told[side]["steps"][0]["op"] for told, _ in rows.values() for side in ("p0", "p1")}

    photos, manifest = write_photos(tmp_path / "photos", range(2)), tmp_path / "manifest.toml"
    manifest.write_text(MANIFEST)
    before = build(manifest, "old")
    correct_contrast()
    assert build(tmp_path / "old", "again") == before
    grown = build(manifest, "old", scale=2)
    assert len(grown) == 16
    assert {row: grown[row] for row in before} == before
    assert operators(grown) == {"contrast", "gamma"}
    assert operators(build(manifest, "new")) == {"contrast@2", "gamma"}
