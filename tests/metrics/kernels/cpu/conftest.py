from unittest import mock

import pytest
import torch


@pytest.fixture(scope="module")
def threads():
    """Set how many threads the compiled loops use, while torch itself keeps its own."""
    with mock.patch.object(torch, "get_num_threads", return_value=1) as count:
        yield lambda value: count.configure_mock(return_value=value)
