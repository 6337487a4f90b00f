import doctest
import importlib

import pytest

MODULES = [f"metrics.{name}" for name in ("l2", "ssim", "ms_ssim", "fsim", "gmsd", "lpips")]


@pytest.mark.parametrize("name", [*MODULES, "evaluation.scores"])
def test_the_examples_run(name):
    failed, attempted = doctest.testmod(importlib.import_module(f"bapps.{name}"))
    assert attempted
    assert not failed
