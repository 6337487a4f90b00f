"""The trained network against torch's own layers, and its export against both."""

import dataclasses

import numpy as np
import pytest
import torch
from torch.nn import functional

from generators.canvas import cut, mirrored, widened
from generators.networks.exact import EXACT_BELOW, PEAK, ExactNetwork, Layer
from generators.networks.layers import EncoderDecoder, Stage
from generators.networks.settings import NORMALIZATIONS, UPSAMPLINGS, Architecture, sample_settings
from generators.networks.weights import read_zoo


@pytest.mark.parametrize("factor", [2, 3, 4])
@pytest.mark.parametrize("method", ["nearest", "bilinear", "transposed"])
def test_upsampling_on_the_coarse_grid_equals_the_usual_layers(method, factor):
    torch.manual_seed(0)
    stage, features = Stage(4, 5, "none", spread=factor, upsampling=method), torch.rand(1, 4, 7, 7)
    weight, bias = stage.conv.weight, stage.conv.bias
    if method == "transposed":
        full = functional.conv_transpose2d(
            features, weight.transpose(0, 1).flip(2, 3), bias, factor
        )
        start = factor - 1 - factor // 2
        expected = functional.pad(full, (-start, 9, -start, 9))[..., : 7 * factor, : 7 * factor]
    else:
        enlarged = functional.interpolate(features, scale_factor=factor, mode=method)
        expected = functional.conv2d(enlarged, weight, bias, padding=1)
    inner = (..., slice(factor, -factor), slice(factor, -factor))
    torch.testing.assert_close(stage(features)[inner], expected[inner])


ARCHITECTURES = [
    *(Architecture(upsampling=each, depth=2, skips=2, dropout=1) for each in UPSAMPLINGS),
    *(Architecture(normalization=each, first_stride=1, blocks=2) for each in NORMALIZATIONS),
    Architecture(first_stride=3, depth=0, skips=0, blocks=1, top_skip=True),
    Architecture(first_stride=4, skips=0, upsampling="transposed", normalization="batch"),
    Architecture(first_stride=4, upsampling="bilinear", keeps_luma=True),
]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_export_follows_the_float_network(architecture, photo):
    torch.manual_seed(0)
    network = EncoderDecoder(architecture)
    torch.nn.init.normal_(network.stages[-1].conv.weight, std=0.05)
    image = torch.tensor(photo[:144, :144]).permute(2, 0, 1)[None].float()
    with torch.no_grad():
        for _ in range(30 if architecture.normalization == "batch" else 0):
            network(image[..., :48, :48])  # settles the batch statistics
        expected = network.eval()(image)[0].permute(1, 2, 0).clamp(0, 255).numpy()
    exact, rows, columns = network.export(), (51, 90), (48, 95)
    pixels = mirrored(photo, (0, 0))(exact.reads(rows), exact.reads(columns))
    error = exact(pixels[None], rows, columns)[0] - expected[51:90, 48:95]
    assert expected[51:90, 48:95].std(axis=(0, 1)).min() > 2
    roundings = 2 if architecture.keeps_luma else 1  # the output, and then its chroma
    assert np.abs(error).max() < 2 and np.abs(error).mean() < 0.4 * roundings


def in_integers(layer, features):
    """The layer by its definition, in int64."""
    size, stride, spread = len(layer.weight), layer.stride, layer.spread
    windows = np.lib.stride_tricks.sliding_window_view(features, (size, size), (0, 1))
    sums = np.einsum("hwcyx,yxco->hwo", windows[::stride, ::stride], layer.weight.astype(int))
    cells = np.rint((sums + layer.bias) / 2.0 ** layer.shift.astype(int))
    result = np.empty((len(cells) * spread, cells.shape[1] * spread, cells.shape[2] // spread**2))
    for phase, part in enumerate(np.split(cells, spread**2, axis=2)):
        result[phase // spread :: spread, phase % spread :: spread] = part
    return result


def by_definition(network, pixels, rows, columns):
    boxes = list(zip(network.spans(rows), network.spans(columns), strict=True))
    features = [pixels.astype(int) - 128]
    for layer, box in zip(network.layers, boxes[1:], strict=True):
        computed = [widened(span, 0, layer.spread) for span in box]
        sums = cut(in_integers(layer, features[-1]), computed, *box)
        if layer.skip is not None:
            sums = sums + cut(features[layer.skip], boxes[layer.skip], *box)
        features.append(sums.clip(0, PEAK).astype(int))
    return (sums + 128).clip(0, 255)


def follows_its_definition(network, rng):
    rows, columns = ((start, start + int(rng.integers(1, 12))) for start in (-5, 2))
    shape = [end - start for start, end in (network.reads(rows), network.reads(columns))]
    pixels = rng.integers(256, size=(2, *shape, 3), dtype=np.uint8)
    expected = [by_definition(network, each, rows, columns) for each in pixels]
    return np.array_equal(network(pixels, rows, columns), expected)


def test_networks_of_any_width_and_wiring_follow_their_definition():
    rng = np.random.default_rng(0)
    for number in range(40):
        torch.manual_seed(number)
        architecture = sample_settings(number, seed=3, size=rng.uniform(0.2, 1.5)).architecture
        network = EncoderDecoder(architecture)
        torch.nn.init.normal_(network.stages[-1].conv.weight, std=0.1)
        assert follows_its_definition(network.export(), rng), architecture


@pytest.mark.parametrize("shift", [-128, -13, -3, 0, 1, 17, 24, 25, 127])
def test_the_largest_sums_and_any_shift_are_exact(shift):
    def layer(weight, bias, shift, skip=None):
        shifts = np.full(len(bias), shift, np.int8)
        return Layer(np.int16(weight), np.int32(bias), shifts, 1, 1, skip)

    # Its first 8 channels are always at the peak, and its last follows the pixels.
    first = layer(np.pad([[[[1]] * 3]], [(0, 0)] * 3 + [(8, 0)]), [PEAK] * 8 + [0], 0)
    weight = np.ones((1, 1, 9, 3))
    weight[..., :8, :] = np.array([1, -1, 0]) * (EXACT_BELOW // PEAK // 8 - 1)
    room = EXACT_BELOW - 1 - PEAK * weight[..., 0].sum()
    network = ExactNetwork([first, layer(weight, [room, -room, -100], shift, skip=0)])
    assert follows_its_definition(network, np.random.default_rng(0))


@pytest.mark.parametrize(
    "change",
    [
        {"stride": 0},
        {"spread": 5},
        {"skip": 9},
        {"skip": 0},
        {"weight": np.zeros((3, 3, 32, 32))},
        {"weight": np.zeros((3, 2, 32, 32), np.int16)},
        {"weight": np.zeros((3, 3, 33, 32), np.int16)},
        {"bias": np.zeros(31, np.int32)},
    ],
)
def test_layers_that_do_not_fit_never_reach_the_compiled_loop(change):
    first, second, *others = read_zoo()[0].network.layers
    with pytest.raises(ValueError, match="do not fit"):
        ExactNetwork([first, dataclasses.replace(second, **change), *others])


def test_weights_whose_sums_could_round_are_refused():
    weight = np.full((3, 3, 8, 1), EXACT_BELOW // (72 * PEAK) + 1, np.int16)
    with pytest.raises(ValueError, match="too large"):
        Layer(weight, np.zeros(1, np.int32), np.zeros(1, np.int8), 1, 1, None)


def test_every_sampled_architecture_keeps_the_size():
    for number in range(40):
        network = EncoderDecoder(sample_settings(number, seed=5, size=0.5).architecture)
        assert network(torch.zeros(2, 3, 24, 24)).shape == (2, 3, 24, 24)
