"""Image distortions that give the same bytes on every CPU.

Pixels are `uint8` sRGB: H×W×3 in NumPy, 3×H×W in torch. A `Distortion` holds ranges, and draws a
`Recipe`, which holds values and is pure. Severity runs from 0 (barely visible) to 1 (gross).

    chain = get("gaussian_blur", severity=0.4) >> get("jpeg", severity=(0.2, 0.8))
    recipe = chain.sample(seed=7)
    distorted = recipe(image)
"""

import importlib
from typing import TYPE_CHECKING, Any

from distortions import mixtures as mixtures  # Importing it registers the presets.
from distortions import operators
from distortions.base import Chain, Distortion, OneOf, SomeOf
from distortions.errors import OperatorError, SpecError
from distortions.known_bytes import check_known_bytes, codec_versions
from distortions.operator import Operator
from distortions.parameters import Choice, Graded, Parameter, Seed, Uniform
from distortions.recipe import Recipe, Step, apply_many
from distortions.registry import custom_operators, names, presets, register, register_preset
from distortions.spec import from_spec, get
from distortions.stream import Stream

if TYPE_CHECKING:
    from distortions.transform import Transform

__all__ = [
    "Chain",
    "Choice",
    "Distortion",
    "Graded",
    "OneOf",
    "Operator",
    "OperatorError",
    "Parameter",
    "Recipe",
    "Seed",
    "SomeOf",
    "SpecError",
    "Step",
    "Stream",
    "Transform",
    "Uniform",
    "apply_many",
    "check_known_bytes",
    "codec_versions",
    "custom_operators",
    "from_spec",
    "get",
    "names",
    "operators",
    "presets",
    "register",
    "register_preset",
]


def __getattr__(name: str) -> Any:
    if name == "Transform":  # It is a torch module, so it is imported only when asked for.
        from distortions.transform import Transform

        return Transform
    if name == "albumentations":
        return importlib.import_module("distortions.albumentations")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
