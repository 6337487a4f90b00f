"""Named mixtures of operators."""

from typing import Any

from distortions.base import Distortion, SomeOf
from distortions.registry import register_preset
from distortions.spec import get


def traditional(severity: Any = (0.0, 1.0)) -> Distortion:
    members = [get(name, severity) for name in ("gaussian_blur", "jpeg")]
    return SomeOf(members, count=(1, 2), shuffle=True)


def traditional_jnd(severity: Any = (0.0, 0.3)) -> Distortion:
    return traditional(severity)


register_preset("traditional", traditional)
register_preset("traditional_jnd", traditional_jnd)
