"""The trained network against torch's own layers, and its export against both."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from generators.canvas import mirrored
from generators.networks.exact import EXACT_BELOW, PEAK, Layer
from generators.networks.layers import EncoderDecoder, Stage
from generators.networks.sampler import sample_settings
from generators.networks.settings import NORMALIZATIONS, UPSAMPLINGS, Architecture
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
    cells = np.rint((sums + layer.bias) / 2.0**layer.shift)
    result = np.empty((len(cells) * spread, cells.shape[1] * spread, cells.shape[2] // spread**2))
    for phase, part in enumerate(np.split(cells, spread**2, axis=2)):
        result[phase // spread :: spread, phase % spread :: spread] = part
    return result


def test_float32_sums_are_exact_even_for_the_worst_input():
    for layer in (layer for generator in read_zoo()[::8] for layer in generator.network.layers):
        for sign in (1, -1):
            largest = np.abs(layer.weight.astype(int)).sum(axis=(0, 1, 2)).argmax()
            features = np.tile((sign * layer.weight[..., largest] > 0) * PEAK, (2, 2, 1))
            found = layer(np.ascontiguousarray(features[None], np.float32))[0]
            np.testing.assert_array_equal(found, in_integers(layer, features))


def test_weights_whose_sums_could_round_are_refused():
    weight = np.full((3, 3, 8, 1), EXACT_BELOW // (72 * PEAK) + 1, np.int16)
    with pytest.raises(ValueError, match="too large"):
        Layer(weight, np.zeros(1, np.int32), np.zeros(1, np.int8), 1, 1, None)


def test_every_sampled_architecture_keeps_the_size():
    for number in range(40):
        network = EncoderDecoder(sample_settings(number, seed=5, size=0.5).architecture)
        assert network(torch.zeros(2, 3, 24, 24)).shape == (2, 3, 24, 24)
