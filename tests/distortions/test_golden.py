import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import skimage.data

import distortions
from tests.distortions.golden import hashes
from tests.portability.fingerprints import of_distortions

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text())
NO_VECTOR_INSTRUCTIONS = {
    "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX2,AVX,FMA3,FP16,SSE4.2,SSE4.1",
    "OPENCV_IPP": "disabled",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3,X86_V4,AVX512_ICL,AVX512_SPR",
    "JSIMD_FORCENONE": "1",
    "AOM_SIMD_CAPS_MASK": "0",
    "OPENBLAS_CORETYPE": "Nehalem",
}


@pytest.fixture(scope="module")
def found():
    return hashes()


def test_every_operator_has_a_golden_hash(found):
    assert found.keys() == GOLDEN["hashes"].keys()


@pytest.mark.parametrize("name", GOLDEN["hashes"])
def test_the_bytes_have_not_changed(name, found):
    versions = f"the hash is from {GOLDEN['versions']}; here: {distortions.codec_versions()}"
    assert found[name] == GOLDEN["hashes"][name], versions


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the switches are x86's")
def test_the_bytes_are_the_same_without_vector_instructions():
    code = (
        "import cv2, json, skimage.data; assert '*AVX2?' in cv2.getCPUFeaturesLine();"
        "from tests.portability.fingerprints import of_distortions;"
        "print(json.dumps(dict(of_distortions(skimage.data.astronaut()))))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code],
        env=os.environ | NO_VECTOR_INSTRUCTIONS,
        cwd=Path(__file__).parents[2],
    )
    here = dict(of_distortions(skimage.data.astronaut()))
    assert json.loads(output) == here
