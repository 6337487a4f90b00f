"""Checks that the shipped operators give, on this machine, the bytes that they are known to give.

Each package has a file `known_bytes.jsonl`. Its first line holds the libraries' versions. Each
other line is a probe: one step of a recipe, and the hash of its result on a small fixed image.
"""

import functools
import hashlib
import json
import re
import warnings
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import cv2
import numpy as np
import PIL
import simplejpeg
from PIL import features

from distortions.base import Distortion
from distortions.errors import SpecError
from distortions.images import Pixels
from distortions.operator import Operator
from distortions.recipe import VERSION, Recipe
from distortions.registry import OPERATORS, SHIPPED_PACKAGES, package_of

FILE = "known_bytes.jsonl"
_DRAWS = 64  # of a preset that does its own drawing, to learn which operators it uses


def codec_versions() -> dict[str, str]:
    """The versions to record beside distorted pixels: another encoder may compress differently.

    Returns:
        A version, or "absent", for each library and codec.

    Example:
        >>> import distortions
        >>> {"opencv", "jpeg", "webp", "avif"} <= distortions.codec_versions().keys()
        True
    """
    from PIL.AvifImagePlugin import get_codec_version

    jpeg = re.search(r"^\s*JPEG:\s*(.+)$", cv2.getBuildInformation(), re.MULTILINE)
    return {
        "opencv": cv2.__version__,
        "numpy": np.__version__,
        "pillow": PIL.__version__,
        "simplejpeg": simplejpeg.__version__,
        "jpeg": jpeg[1].strip() if jpeg else "absent",
        **{name: features.version(name) or "absent" for name in ("jpg_2000", "webp", "avif")},
        "aom": (features.check("avif") and get_codec_version("aom")) or "absent",
    }


def check_known_bytes(*distortions: Distortion) -> None:
    """Refuse distortions whose shipped operators give other bytes here than everywhere else.

    A build calls this before it writes anything. Another version of a codec is allowed to give
    other bytes, and only raises a warning. A user's own operators have no known bytes.

    Args:
        distortions: Those that are about to be used.

    Returns:
        Nothing. A `SpecError` names the operators that differ, and the library to blame.

    Example:
        >>> import distortions
        >>> distortions.check_known_bytes(distortions.get("traditional"))
    """
    wrong: dict[str, dict[str, str]] = {}
    for name in sorted(operators_of(distortions)):
        if (package := package_of(OPERATORS[name])) not in SHIPPED_PACKAGES:
            continue
        versions, probes = read_probes(package)
        own = [probe for probe in probes if probe["step"]["op"] == name]
        if all(probe_hash(probe["step"]) == probe["hash"] for probe in own):
            continue
        if codecs := _changes(versions, OPERATORS[name].libraries):
            warnings.warn(
                f"{name} gives other bytes than usual, because {codecs}: "
                "whoever regenerates these rows will need your version",
                stacklevel=2,
            )
        else:
            wrong[name] = versions
    if wrong:
        raise SpecError(
            f"{', '.join(wrong)} would give other pixels here than on other machines: "
            + _likely_cause(next(iter(wrong.values())))
        )


def operators_of(distortions: Iterable[Distortion]) -> set[str]:
    """The stored names of the operators that these distortions draw."""
    names = set()
    for leaf in (leaf for distortion in distortions for leaf in distortion.leaves()):
        if isinstance(leaf, Operator):
            names.add(leaf.name)
        else:
            names |= {step.op for seed in range(_DRAWS) for step in leaf.sample(seed).steps}
    return names


@functools.cache
def read_probes(package: str) -> tuple[dict[str, str], list[dict[str, Any]]]:
    versions, *probes = map(json.loads, (files(package) / FILE).read_bytes().splitlines())
    return versions, probes


@functools.cache
def _probe_image() -> Pixels:
    """Ramps, noise and hard edges. Its odd sides reach both vector code and its leftovers."""
    image = np.frombuffer(hashlib.shake_128(b"probe").digest(37 * 43 * 3), np.uint8)
    image = image.reshape(37, 43, 3).copy()
    y, x = np.indices((18, 43))
    image[:18] = image[:18] // 16 + np.dstack([5 * x, 13 * y, 230 - 3 * x - 5 * y])
    image[28:, :20] = image[28:, :20] // 128 * 255
    return image


def probe_hash(step: dict[str, Any]) -> str:
    result = Recipe.from_json({"version": VERSION, "steps": [step]})(_probe_image())
    return hashlib.blake2b(result.tobytes(), digest_size=6).hexdigest()


def _changes(known: dict[str, str], libraries: Iterable[str]) -> str:
    now = codec_versions()
    return ", ".join(
        f"{library} is {now[library]} instead of {known[library]}"
        for library in libraries
        if now[library] != known[library]
    )


def _likely_cause(known: dict[str, str]) -> str:
    if changes := _changes(known, ("opencv", "pillow", "numpy", "simplejpeg")):
        return f"{changes}. Install the latter"
    return (
        "OpenCV, Pillow and NumPy have the expected versions, so one of them is built differently "
        "or has been patched. Install their wheels from PyPI"
    )
