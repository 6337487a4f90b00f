"""Datasets as torch sees them."""

import os
from collections.abc import Sequence

from bapps.loading.dataset import Patches
from bapps.loading.opening import open_store


def load(
    source: str | os.PathLike[str],
    subset: str | Sequence[str] = "*",
    *,
    labels: str | None = None,
    value_range: tuple[float, float] | None = None,
) -> Patches:
    """Open subsets of a dataset as a torch `Dataset`.

    Args:
        source: A dataset's folder, an official BAPPS folder, or `hf://datasets/user/name`.
        subset: A name such as `2afc/val/cnn`, a glob, or a list of them.
        labels: The label set to serve. By default people's, where there are any.
        value_range: Gives float tensors in this range instead of `uint8` ones.
    """
    return Patches(open_store(source, subset).rows(subset, labels), value_range)
