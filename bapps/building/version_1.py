"""What a manifest meant when datasets had format version 1. One begun then keeps that meaning."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from bapps._support.documents import read_toml
from distortions.parameters import listed
from distortions.spec import from_stored_spec
from generators import Solver
from generators.solvers.cnn import improving_generators

_FACTS = read_toml(Path(__file__).with_suffix(".toml"))


def subsets_of_shipped(manifest: str) -> dict[str, dict[str, Any]]:
    """By subset, the keys of a shipped manifest that have changed since, as they were."""
    return _FACTS["manifests"].get(manifest, {})


def with_first_presets(spec: Any) -> Any:
    """A manifest's distortion, with the options spelt out that presets then had by default."""
    if isinstance(spec, list):
        return [with_first_presets(member) for member in spec]
    table = {"name": spec} if isinstance(spec, str) else spec
    if not isinstance(table, Mapping):
        return spec
    if "name" not in table:
        return {key: with_first_presets(value) for key, value in table.items()}
    if str(table["name"]) not in _FACTS["presets"]:
        return spec
    full = _FACTS["presets"][table["name"]] | table
    if (classical := full.pop("classical", None)) and "solvers" not in table:
        offered = [cast(Solver, from_stored_spec(solver)) for solver in classical]
        offered += improving_generators(full.pop("zoo", None))
        kinds = listed(full.get("kernel", "downsample" if "factor" in full else "grey"))
        cases = [(kind, factor) for kind in kinds for factor in listed(full.get("factor", 1))]
        full["solvers"] = [s.spec() for s in offered if any(s.methods(*case) for case in cases)]
    return full
