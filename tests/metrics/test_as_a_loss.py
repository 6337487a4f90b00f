"""Every metric in a training loop, and under the transforms of torch that `lpips` survives."""

import copy
from unittest import mock

import onnxruntime
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import bapps
from bapps import BappsError
from bapps.metrics.modes import without_tf32
from tests.metrics.conftest import NAMES

# A trace is told, truly, that FSIM's filters and DISTS's scale are fixed by the image size.
pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


@pytest.fixture(params=[name for name in NAMES if name not in ("l2", "lpips-vgg", "lpips-alex")])
def metric(request, built):
    """`psnr` runs all the code of `l2`, and `dists` and `lpips-squeeze` that of the other two."""
    return built(request.param)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def same_gradient(actual, expected):
    # Rounding can move a value across a ReLU's zero, which changes a few entries a lot.
    assert (actual - expected).norm() < 0.01 * expected.norm()


def gradient(function, x, y):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x, y).sum(), x)[0]


@pytest.fixture
def example(patches):
    """What a graph is recorded on."""
    return tuple(side / 255 for side in patches(2, 32, 32)[::2])


@pytest.fixture
def pair(patches):
    """What it is run on: other pixels, and more of them."""
    return tuple(side / 255 for side in patches(3, 32, 32)[:2])


def test_a_fresh_network_trains_whatever_it_outputs(built, pair):
    target = pair[0]
    torch.manual_seed(0)
    network = nn.Conv2d(3, 3, 3, padding=1)
    network.weight.data *= 10
    assert network(target).abs().max() > 2.1
    optimizer, losses = torch.optim.Adam(network.parameters(), 0.1), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(built("lpips-alex")(network(target), target).mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.8 * losses[0]


def test_wild_values_pass_only_where_they_get_a_gradient(metric, pair):
    wild = 30 * pair[0] - 10
    assert gradient(metric, wild, pair[1]).isfinite().all()
    with pytest.raises(BappsError, match="far outside"):
        metric(wild, pair[1])
    for loss in (metric, lambda x, y: metric(y, x), lambda x, y: metric.triplet(x, x, y)[1]):
        with pytest.raises(BappsError, match=r"targets hold values from .* far outside"):
            gradient(loss, pair[0], 255 * pair[1])


def test_a_gpu_is_seldom_waited_for_and_no_target_is_missed(pair):
    class OnGPU(torch.Tensor):
        is_cpu = False

    def step(target):
        with mock.patch("bapps.metrics.base.are_concrete", return_value=True):
            loss.checked([output, target.as_subclass(OnGPU)])

    loss, output, waits = bapps.metric("l2", (0, 1)), pair[0].requires_grad_(), set()
    for _ in range(3):  # also when the caller goes on
        with pytest.raises(BappsError, match="far outside"):
            step(255 * pair[1])
    with mock.patch.object(OnGPU, "__float__", lambda _: waits.add(number) or 0.5):
        for number in range(1, 201):  # noqa: B007
            step(pair[1])
    assert sorted(waits) == [1, 2, 4, 8, 16, 32, 64, 128, 192]
    step(255 * pair[1])
    with pytest.raises(BappsError, match="far outside"):
        for _ in range(64):
            step(pair[1])


@pytest.mark.parametrize("start", ["uniform", "gaussian", "negative"])
def test_ms_ssim_learns_a_photo_from_anywhere(built, patches, start):
    target, random = patches(4, 64, 64)[0] / 255, torch.Generator().manual_seed(0)
    output = {
        "uniform": torch.rand(target.shape, generator=random),
        "gaussian": 0.5 + 0.3 * torch.randn(target.shape, generator=random),
        "negative": 1 - target,
    }[start].requires_grad_()
    optimizer = torch.optim.Adam([output], 0.03)
    for _ in range(200):
        optimizer.zero_grad()
        losses = built("ms-ssim")(output, target)
        losses.sum().backward()
        optimizer.step()
        output.data.clamp_(0, 1)
    assert losses.max() < 0.05


def test_a_single_image_and_one_reference_for_a_batch(metric, pair):
    x, y = pair
    close(metric(x[1], y[1]), metric(x, y)[1:2])
    repeated = y[:1].repeat(3, 1, 1, 1)
    close(metric(x, y[:1]), metric(x, repeated))
    close(metric(y[0], x), metric(repeated, x))
    close(metric.triplet(y[0], x, y), metric.triplet(repeated, x, y))
    same_gradient(gradient(metric, x, y[0]), gradient(metric, x, repeated))
    same_gradient(gradient(metric, y[0], x), gradient(metric, repeated, x).sum(dim=0))


def test_backward_through_an_empty_batch(metric, pair):
    nothing = pair[0][:0]
    assert gradient(metric, nothing, nothing).shape == nothing.shape
    assert not gradient(metric, pair[0][:1], nothing).any()


def test_compiled_as_one_graph_and_under_autocast(metric, pair):
    torch.compiler.reset()
    compiled = torch.compile(metric, fullgraph=True, backend="eager")
    x, y = pair[0].requires_grad_(), pair[1]
    with torch.autocast("cpu"):
        actual = compiled(x, y)
    expected = metric(x, y)
    close(actual, expected)
    same_gradient(*(torch.autograd.grad(loss.sum(), x)[0] for loss in (actual, expected)))


def test_vmap_and_gradients_for_each_sample(metric, pair):
    x, y = pair
    close(torch.vmap(metric)(x, y)[:, 0], metric(x, y))
    close(torch.vmap(metric, (None, 0))(x[0], y)[:, 0], metric(x[0], y))
    each = torch.vmap(torch.func.grad(lambda *images: metric(*images).sum()))(x, y)
    same_gradient(each, gradient(metric, x, y))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no tracer")
def test_a_trace_works_on_other_images(metric, example, pair):
    close(torch.jit.trace(metric, example, check_trace=False)(*pair), metric(*pair))


@pytest.mark.parametrize(
    "metric", ["ms-ssim", "fsim", "gmsd", "dists", "lpips-squeeze"], indirect=True
)
def test_an_export_and_its_onnx_model_work_on_other_images(metric, example, pair):
    batch = {0: torch.export.Dim("batch", min=2)}
    exported = torch.export.export(metric, example, dynamic_shapes=(batch, batch))
    close(exported.module()(*pair), metric(*pair))
    program = torch.onnx.export(exported, verbose=False, optimize=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    (values,) = session.run(None, {"x": pair[0].numpy(), "y": pair[1].numpy()})
    close(torch.from_numpy(values), metric(*pair))


@pytest.mark.parametrize("name", ["lpips-alex", "dists", "ssim"])
def test_second_batched_and_forward_derivatives(built, pair, name):
    def penalty_gradient(metric, x, y):
        (slope,) = torch.autograd.grad(metric(x.requires_grad_(), y).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0].float()

    metric, (x, y) = built(name), pair
    expected = penalty_gradient(copy.deepcopy(metric).double(), x.double(), y.double())
    same_gradient(penalty_gradient(metric, x.clone(), y), expected)

    slope = gradient(metric, x, y)
    rows = torch.autograd.functional.jacobian(lambda x: metric(x, y), x, vectorize=True)
    same_gradient(rows.sum(dim=0), slope)
    with forward_ad.dual_level():
        change = forward_ad.unpack_dual(metric(forward_ad.make_dual(x, slope), y)).tangent
    same_gradient(change, slope.square().sum(dim=(1, 2, 3)))


@pytest.mark.parametrize("name", ["dists", "lpips-alex", "mini", "ssim"])
def test_half_precision_gives_near_values_and_finite_gradients(built, pair, name):
    half = copy.deepcopy(built(name)).half()
    x, y = (side[:1] for side in pair)
    assert half(x.half(), y.half()).item() == pytest.approx(built(name)(x, y).item(), rel=0.03)
    both = torch.cat([x, 0 * x]).half()
    assert gradient(half, both, torch.cat([y, 0 * y]).half()).isfinite().all()


def test_tf32_is_off_until_the_last_caller_is_done():
    setting, cuda = torch.backends.cudnn.conv, torch.device("cuda")
    first, second = without_tf32(cuda), without_tf32(cuda)
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert setting.fp32_precision == "ieee"
    assert setting.fp32_precision == "tf32"
    assert torch.backends.cudnn.allow_tf32


def test_the_range_is_demanded_in_training_too(pair):
    with pytest.raises(BappsError, match="never guessed"):
        gradient(bapps.metric("mini"), *pair)
