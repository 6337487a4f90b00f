"""Rows as a pandas table."""

from typing import Any

import numpy as np
import pandas as pd

from bapps.store.labels import origin_of
from bapps.store.provenance import severity_of, steps_of
from bapps.store.rows import Rows
from bapps.store.subsets import SIDES

_TEXTS = ["photo", *(f"{side}_operators" for side in SIDES)]
_SEVERITIES = [f"{side}_severity" for side in SIDES]


def to_pandas(rows: Rows) -> pd.DataFrame:
    """A line for each row: see `Dataset.to_pandas`."""
    labels = rows.table["label"].astype(float)
    table = pd.DataFrame(
        {
            "id": rows.ids(),
            "subset": np.array(rows.subsets)[rows.table["subset"]],
            "label": labels,
            "votes": rows.table["votes"],
            "label_origin": np.where(np.isnan(labels), "", origin_of(rows.label_set)),
        }
    )
    described = pd.DataFrame(map(_describe, rows.each_provenance()), columns=_TEXTS + _SEVERITIES)
    table.insert(2, "photo", described.pop("photo"))
    return table.join(described.astype(dict.fromkeys(_SEVERITIES, float)).sort_index(axis=1))


def _describe(provenance: dict[str, Any]) -> list[Any]:
    sides = [steps_of(provenance, side) for side in SIDES]
    operators = [" > ".join(step.op for step in steps) for steps in sides]
    return [provenance.get("photo", ""), *operators, *map(severity_of, sides)]
