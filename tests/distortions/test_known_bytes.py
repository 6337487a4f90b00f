import cv2
import numpy as np
import PIL
import pytest

import bapps
import generators
from distortions import Operator, OperatorError, SpecError, check_known_bytes, get
from distortions.known_bytes import operators_of, read_probes
from distortions.operators.compression import Webp
from distortions.registry import OPERATORS, SHIPPED_PACKAGES
from tests.distortions.probes import exact_operators, exact_presets

EXACT = exact_operators()


def test_every_exact_operator_has_known_bytes():
    probed = {probe["step"]["op"] for each in SHIPPED_PACKAGES for probe in read_probes(each)[1]}
    assert probed == EXACT.keys(), "run python -m tests.distortions.probes"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", EXACT)
def test_each_operator_passes_until_one_value_of_its_result_changes(name, monkeypatch):
    cls = OPERATORS[name]
    distortion, apply = cls(), cls.apply
    check_known_bytes(distortion)

    def altered(image, **parameters):
        result = apply(image, **parameters).copy()
        result[-1, -1, 0] ^= 1
        return result

    monkeypatch.setattr(cls, "apply", staticmethod(altered))
    with pytest.raises(SpecError, match=f"^{name} would give other pixels"):
        check_known_bytes(distortion)


@pytest.mark.parametrize("name", exact_presets())
def test_whatever_a_preset_draws_is_checked(name):
    preset = get(name)
    drawn = {step.op for seed in range(1000, 1400) for step in preset.sample(seed).steps}
    assert drawn <= operators_of([preset])


def test_an_opencv_that_warps_differently_is_named_for_the_operators_that_warp(monkeypatch):
    monkeypatch.setattr(cv2, "__version__", "4.12.0")
    monkeypatch.setattr(cv2, "remap", lambda *given, **_: np.zeros((*given[1].shape, 4), "u1"))
    check_known_bytes(get("jpeg") >> get("gaussian_blur"), generators.Deblur())
    with pytest.raises(SpecError, match=r"^cubic_warp, homography, linear_warp .*opencv is 4.12.0"):
        check_known_bytes(get("traditional"))


def test_a_build_refuses_such_an_opencv_before_it_writes(monkeypatch, tmp_path):
    monkeypatch.setattr(cv2, "__version__", "4.12.0")
    monkeypatch.setattr(cv2, "warpAffine", lambda source, *_, **__: source[:37])
    with pytest.raises(ValueError, match=r"affine would give other pixels .*opencv is 4.12.0"):
        bapps.build("demo", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_operator_that_fails_is_named(monkeypatch):
    monkeypatch.setattr(cv2, "remap", None)
    with pytest.raises(OperatorError, match="the operator jitter failed"):
        check_known_bytes(get("jitter"))


def test_another_version_of_a_codec_warns(monkeypatch):
    monkeypatch.setattr(Webp, "apply", staticmethod(lambda image, **_: image))
    monkeypatch.setattr(PIL, "__version__", "99.0")
    with pytest.warns(UserWarning, match=r"webp gives other bytes .* pillow is 99\.0 instead of"):
        check_known_bytes(get("webp"))


def test_a_users_operator_is_not_run():
    class Costly(Operator):
        apply = staticmethod(lambda image: pytest.fail("it was applied"))

    check_known_bytes(Costly() >> get("jpeg"))
