import pytest

from bapps.store.provenance import operator_counts, steps_of

NETWORK = {"op": "cnn", "corruption": "downsample", "level": 2.0, "seed": 1, "generator": "sr"}


@pytest.mark.parametrize(
    ("side", "lines"),
    [
        ({"steps": [{"op": "jpeg", "severity": 0.5, "quality": 20}]}, ["jpeg 0.50"]),
        ({"steps": [NETWORK]}, ["input: downsample", "cnn sr"]),
        ({"steps": [{"op": "cnn", "corruption": "none", "sha256": "ab"}]}, ["cnn"]),
        ({"method": "farneback"}, ["farneback"]),
        (None, []),
    ],
)
def test_captions(side, lines):
    assert [line for step in steps_of({"p0": side}, "p0") for line in step.lines()] == lines


def test_an_operator_counts_once_a_patch():
    row = {"p0": {"steps": [{"op": "jpeg"}, {"op": "jpeg"}]}, "p1": {"steps": [NETWORK]}}
    assert operator_counts([row, row, {}]) == {"jpeg": 2, "cnn (downsample)": 2}
