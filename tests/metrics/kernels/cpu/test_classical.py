"""The loops of the metrics without a network, against their definitions in float64."""

import pytest
import torch

import bapps
from bapps import BappsError

NAMES = ["l2", "psnr", "ssim", "ms-ssim", "gmsd", "fsim"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("size", [(11, 12), (41, 53), (163, 161)])
def test_compiled_loops_equal_the_definition_in_double_precision(patches, name, size):
    ref, noisy, shifted = patches(2, *size)
    planar, interleaved = ref.contiguous(), noisy.contiguous(memory_format=torch.channels_last)
    metric = bapps.metric(name, value_range=(-1, 1))
    for sides in ((planar, interleaved, shifted), (ref[:1, :1], noisy.flip(3), shifted)):
        expected = metric.compare(*(side.double() / 127.5 - 1 for side in sides)).float()
        for given in (sides, [side / 127.5 - 1 for side in sides]):
            torch.testing.assert_close(metric.compare(*given), expected, atol=1e-5, rtol=0)


def test_fsim_shrinks_large_images_alike_in_both_forms(patches):
    x, y, _ = (side.repeat(1, 1, 4, 3)[..., :641, :643] for side in patches(1, 200, 300))
    metric = bapps.metric("fsim", value_range=(0, 255))
    assert metric(x, y).item() == pytest.approx(metric(x.double(), y.double()).item(), abs=1e-5)


@pytest.mark.parametrize("name", [*NAMES, "mini"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_compiled_loops_catch_one_value_out_of_range(name, layout):
    x = torch.zeros(2, 3, 21, 23).contiguous(memory_format=layout)
    y = x.clone()
    y[-1, -1, -1, -1] = 9
    with pytest.raises(BappsError, match="from 0 to 9"):
        bapps.metric(name, value_range=(0, 1))(x, y)


@pytest.mark.parametrize("name", ["ssim", "ms-ssim"])
@pytest.mark.parametrize("size", [(11, 11), (27, 27), (74, 40), (75, 531), (139, 30)])
def test_ssim_keeps_its_digits_on_flat_regions_far_from_the_mean(name, size):
    metric, random = bapps.metric(name, value_range=(0, 255)), torch.Generator().manual_seed(0)
    x = torch.randint(2, (6, 1, *size), generator=random).byte()
    x[..., size[1] // 2 :] += 250
    noise = torch.randint(8, x.shape, generator=random).byte()
    for y in (x // 4, x // 2 + 100, (0.81 * x).byte() + noise, x.clamp_max(240) + noise):
        expected = metric(x.double(), y.double()).float()
        torch.testing.assert_close(metric(x, y), expected, atol=5e-6, rtol=0)


@pytest.mark.parametrize("name", NAMES)
def test_neither_the_threads_nor_the_batch_change_a_bit(built, patches, threads, name):
    x, y, _ = patches(5, 141, 37)
    threads(1)
    expected = built(name)(x, y)
    threads(3)
    assert torch.equal(built(name)(x, y), expected)
    assert torch.equal(built(name)(x[3], y[3]), expected[3:4])
