"""Give known bytes to each shipped operator that has none: python -m tests.distortions.probes

No existing line is ever changed. To correct an operator, add a version of it.
"""

import contextlib
import json
from importlib.resources import files

import generators  # noqa: F401  (registers its operators)
from distortions import Choice, Graded, Recipe, SpecError, codec_versions, get
from distortions.known_bytes import FILE, operators_of, probe_hash, read_probes
from distortions.registry import OPERATORS, PRESETS, SHIPPED_PACKAGES, package_of


def exact_operators():
    """Every shipped operator but those that compute in floating point."""
    return {
        name: cls
        for name, cls in sorted(OPERATORS.items())
        if package_of(cls) in SHIPPED_PACKAGES and not cls.float_tolerance
    }


def exact_presets():
    """The names of the shipped presets that need no options and compute nothing in floats."""
    names = []
    for name, factory in sorted(PRESETS.items()):
        with contextlib.suppress(SpecError):
            shipped = package_of(factory) in SHIPPED_PACKAGES
            if shipped and operators_of([get(name)]) <= exact_operators().keys():
                names.append(name)
    return names


def varied_steps(cls, at_least=3):
    """Steps at a few severities, and then one for each option of a choice that those missed."""
    graded = any(isinstance(kind, Graded) for kind in cls.parameters.values())
    choices = {key: kind for key, kind in cls.parameters.items() if isinstance(kind, Choice)}
    drawn = [
        cls(seed / (at_least - 1) if graded else None).sample(seed) for seed in range(at_least)
    ]
    usual = cls()
    drawn += [usual.sample(seed) for seed in range(at_least, 300)]
    for key, kind in choices.items():
        for option in kind.options:
            with contextlib.suppress(SpecError):  # It needs other settings to go with it.
                drawn.append(cls(**{key: option}).sample(0))
    steps, seen = [], set()
    for step in (step for recipe in drawn for step in recipe.steps if step.op == cls.name):
        options = {pair for pair in step.values if pair[0] in choices}
        if len(steps) < at_least or not options <= seen:
            steps.append(step)
            seen |= options
    return steps


def add_missing():
    for package in SHIPPED_PACKAGES:
        path = files(package) / FILE
        if not path.exists():
            path.write_text(json.dumps(codec_versions()) + "\n")
        known = {probe["step"]["op"] for probe in read_probes(package)[1]}
        with path.open("a") as file:
            for name, cls in exact_operators().items():
                if package_of(cls) == package and name not in known:
                    for step in varied_steps(cls):
                        stored = json.loads(Recipe((step,)).to_json())["steps"][0]
                        print(json.dumps({"step": stored, "hash": probe_hash(stored)}), file=file)


if __name__ == "__main__":
    add_missing()
