"""Score a metric of your own on BAPPS, and learn whether it beats LPIPS.

bapps download val -o bapps-val
python score_my_metric.py bapps-val
"""

import sys

import torch

import bapps


def my_metric(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """The L1 distance of image gradients, for N×3×H×W batches. Lower is closer."""
    return sum((x - y).diff(dim=axis).abs().mean(dim=(1, 2, 3)) for axis in (2, 3))


triplets = bapps.load(sys.argv[1], "2afc/val/*", value_range=(0, 1))
result = bapps.evaluate({"lpips-alex": "lpips-alex", "mine": my_metric}, triplets)

# The scores with their intervals, then the paired test of the difference.
print(result)
