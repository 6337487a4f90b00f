"""The CUDA kernels against the definitions in float64.

These run on a GPU where there is one. With `TRITON_INTERPRET=1` they run on the CPU instead, on
narrower networks: `kernels/cuda/test_without_a_gpu.py` starts them so.
"""

import contextlib
import copy
import os
import warnings
from unittest import mock

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import bapps
from bapps import BappsError
from bapps.metrics import kernels, lpips
from bapps.metrics.kernels.blueprint import blueprint_of
from tests.metrics.kernels.cuda.on_the_cpu import adjust_the_interpreter, cuda_rows

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = torch.device("cpu" if IS_INTERPRETED else f"cuda:{max(0, torch.cuda.device_count() - 1)}")
pytestmark = [
    pytest.mark.skipif(
        not (IS_INTERPRETED or (torch.cuda.is_available() and kernels.cuda.is_recent(DEVICE))),
        reason="there is no GPU that runs the kernels",
    ),
    pytest.mark.filterwarnings("error:.*runs without its kernel"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning:triton"),  # NumPy's, of masked lanes
]

NARROWER = {3: 3, 64: 16, 128: 32, 192: 48, 256: 16, 384: 32, 512: 16}
# Odd sizes, at which pooling leaves a rest.
SIZES = {
    "lpips-alex": (37, 43),
    "lpips-vgg": (17, 19),
    "lpips-squeeze": (19, 24),
    "dists": (16, 17),
}


def narrowed(metric):
    trunk = metric.backbone
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for position, old in enumerate(trunk.features):
            if isinstance(old, nn.Conv2d):
                widths = NARROWER[old.in_channels], NARROWER[old.out_channels]
                new = nn.Conv2d(*widths, old.kernel_size, old.stride, old.padding)
                nn.init.kaiming_normal_(new.weight)
                trunk.features[position] = new.requires_grad_(False)
    fewer = sum(trunk.channels) - sum(NARROWER[width] for width in trunk.channels)
    trunk.channels = tuple(NARROWER[width] for width in trunk.channels)
    metric.weights.data = metric.weights.data[..., :-fewer].clone()
    return metric


@pytest.fixture(autouse=True)
def used(monkeypatch):
    """The kernels that have given a result, outside their trials."""
    pytest.importorskip("triton")
    if IS_INTERPRETED:
        monkeypatch.setattr(kernels, "TABLE", cuda_rows(tolerance=None))
        monkeypatch.setattr(kernels, "known_build", lambda backbone: 0)
        adjust_the_interpreter(monkeypatch)
    functions, run, trial = [], kernels._run, kernels._try

    def noted(row, *arguments):
        if (result := run(row, *arguments)) is not None:
            functions.append(row.function.removeprefix("cuda."))
        return result

    def unnoted(*arguments):
        with mock.patch.object(kernels, "_run", run):
            trial(*arguments)

    with mock.patch.multiple(kernels, _run=noted, _try=unnoted):
        yield functions


@pytest.fixture
def build(built):
    def on_device(name, **attributes):
        metric = copy.deepcopy(built(name))
        if IS_INTERPRETED and name == "lpips-squeeze":
            metric = metric.with_taps([0, 2, 3])
        elif IS_INTERPRETED and name in SIZES:
            metric = narrowed(metric)
        vars(metric).update(attributes)
        return metric.to(DEVICE)

    return on_device


@pytest.fixture
def images(patches):
    """A reference and two other batches, as floats. A GPU gets larger ones."""

    def cut(name="mini", count=2, size=None):
        height, width = size or SIZES.get(name, (18, 21))
        more = 0 if IS_INTERPRETED or size else 64
        sides = torch.stack(patches(count, height + more, width + more))
        # Without the noise, max pooling meets ties, which rounding may break either way.
        noise = torch.rand(sides.shape, generator=torch.Generator().manual_seed(0))
        return list(((sides + noise) / 256).to(DEVICE))

    return cut


def outcome(metric, method, batches, wanted=()):
    """Return a method's values, and their gradients by the wanted batches and by the weights."""
    batches = [b.detach().requires_grad_(index in wanted) for index, b in enumerate(batches)]
    values = getattr(metric, method)(*batches)
    inputs = [tensor for tensor in (*batches, *metric.parameters()) if tensor.requires_grad]
    upstream = torch.linspace(1, 3, values.numel()).view(values.shape).to(values)
    slopes = torch.autograd.grad(values, inputs, upstream, allow_unused=True) if inputs else ()
    return values.detach().cpu(), [slope.cpu() for slope in slopes if slope is not None]


@contextlib.contextmanager
def noting_features(features):
    """Collect each convolution's output in the last fast run that will go backward."""
    from bapps.metrics.kernels.cuda.network import _Pass

    def forward(self, batches, kept=None, trains=False, real=_Pass.forward):
        result = real(self, batches, kept, trains)
        steps = zip(self.plan.steps, (kept or [])[3::2], strict=False)
        features[:] = [maps.cpu().double() for step, maps in steps if step.kind == "conv"]
        return result

    with mock.patch.object(_Pass, "forward", forward):
        yield


def impose(features, twin):
    """Give the twin these features, so that its ReLUs and pooling decide as the kernels did."""
    stages = blueprint_of(twin.backbone, range(len(twin.backbone.channels))).stages
    for stage, maps in zip((s for s in stages if isinstance(s, tuple)), features, strict=False):
        for layer, own in zip(stage, maps.chunk(len(stage), dim=1), strict=True):

            def replace(layer, given, out, images=iter(own)):  # noqa: B008
                return out + (torch.stack([next(images) for _ in out]) - out).detach()

            layer.register_forward_hook(replace)


def agrees(
    metric, method, batches, wanted=(), values=2e-6 if IS_INTERPRETED else 1e-5, slopes=1e-4
):
    features = []
    with torch.autocast(DEVICE.type), noting_features(features):
        actual, actual_slopes = outcome(metric, method, batches, wanted)
    doubles = [b.cpu().double() if b.is_floating_point() else b.cpu() for b in batches]
    with mock.patch.dict(os.environ, BAPPS_KERNELS="0"):
        twin = copy.deepcopy(metric).to("cpu", torch.float64)
        expected, expected_slopes = outcome(twin, method, doubles, wanted)
        if slopes == FAST["slopes"]:
            for slope, true in zip(actual_slopes, expected_slopes, strict=True):
                assert (slope - true).norm() <= 0.3 * true.norm()
            impose(features, twin)
            expected_slopes = outcome(twin, method, doubles, wanted)[1]
    assert actual.dtype == torch.float32
    torch.testing.assert_close(actual.double(), expected.double(), atol=values, rtol=3 * values)
    for slope, true in zip(actual_slopes, expected_slopes, strict=True):
        assert slope.shape == true.shape
        assert (slope - true).norm() <= slopes * true.norm()


# In float16, some features cross a ReLU's zero. Without that, only bfloat16's rounding is left.
FAST = {"values": 5e-4, "slopes": 0.03}
NETWORKS = [*SIZES, "mini"]


@pytest.mark.parametrize("name", NETWORKS)
def test_exact_values(build, images, used, name):
    agrees(build(name), "compare", images(name))
    assert used == ["features:dists" if name == "dists" else "features:shares"]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_loss_is_fast_by_default(build, images, used, name):
    agrees(build(name), "compare", images(name), wanted=(0, 2), **FAST)
    assert used == ["features:fast_dists" if name == "dists" else "features:fast_shares"]


def test_a_step_of_training(build, images, used):
    """SqueezeNet's joined layers have their gradients cut apart again."""
    metric = build("lpips-squeeze").with_taps([0, 2]).requires_grad_()
    metric.to(memory_format=torch.channels_last)
    bytes_ = [(255 * side).byte() for side in images("lpips-squeeze")]
    agrees(metric, "moments", bytes_, **FAST)
    agrees(build("mini").requires_grad_(), "layers", images()[:2], wanted=(1,), **FAST)
    with torch.no_grad():
        agrees(build("mini").with_taps([1]), "moments", images())
    assert used == ["features:fast_moments", "features:fast_shares", "features:moments"]


def test_the_variance_under_dropout_has_its_gradient(build, images):
    metric = build("mini").with_taps([0, 1])
    type(metric).variances = lambda self, *batches: 100 * self.moments(*batches)[:, :, 1]
    try:
        agrees(metric, "variances", images(), wanted=(0, 1), **FAST)
    finally:
        del type(metric).variances


def test_maps_and_images_that_are_cut_into_parts(build, images, used, monkeypatch):
    metric, pair = build("lpips-alex").with_taps([0, 1]), images(count=1, size=(32, 300))[:2]
    agrees(metric, "map", [side[..., :40] for side in pair], wanted=(1,), **FAST)
    monkeypatch.setattr(lpips, "LARGEST_PART", 32 * 280)
    agrees(metric, "forward", pair)
    assert used == ["features:fast_maps", "features:shares"]


@pytest.mark.parametrize("name", ["mini", "gmsd", "psnr"])
def test_any_layout_range_and_mixture_of_batches(build, images, used, name):
    metric = build(name, value_range=(-1, 1))
    metric = metric.with_taps([1]) if name == "mini" else metric
    x, y, z = (2 * side - 1 for side in images(size=(17, 16)))
    grey_bytes = (127.5 * y[:, :1] + 127.5).byte()
    agrees(metric, "compare", [x[:1].mT, grey_bytes.mT, z.half().mT])
    agrees(metric, "forward", [x.repeat(1, 1, 2, 1)[:, :, 1::2], y[1]])
    agrees(metric, "forward", [grey_bytes, (127.5 * z + 127.5).byte()])
    assert len(used) == 3
    if name == "mini":
        agrees(metric, "forward", [grey_bytes, x[:1, :1]], wanted=(1,), **FAST)


def test_ssim_of_bytes_and_as_a_loss_across_blocks(build, images, used):
    x, y, _ = images(count=1, size=(11, 75))
    agrees(build("ssim"), "forward", [(255 * side[..., :12]).byte() for side in (x, y)])
    agrees(build("ssim", value_range=(-1, 1)), "forward", [2 * x - 1, 2 * y - 1], wanted=(1,))
    assert used == ["ssim:ssim"] * 2


def test_ms_ssim_as_a_loss_across_strips(build, images, used):
    agrees(build("ms-ssim"), "forward", images(count=1, size=(21, 23))[:2], wanted=(0,))
    assert used == ["ssim:ms_ssim"]


def test_ssim_of_a_batch_with_both_gradients(build, images):
    x, y, _ = images(size=(11, 11))
    x[1], y[1] = 0.3, 0.9  # Flat images show any rounding of the variances.
    agrees(build("ssim"), "forward", [x, y], wanted=(0, 1))


def test_l2_and_gmsd_across_blocks(build, images):
    agrees(build("l2"), "compare", images(size=(40, 41)), values=1e-8)
    agrees(build("gmsd"), "compare", images(size=(23, 50)))


@pytest.mark.parametrize("name", ["mini", "ssim", "gmsd"])
def test_equal_images_are_exactly_0_apart(build, images, name):
    same = images(size=(16, 16))[0] if name == "mini" else images(count=1, size=(11, 11))[0]
    same[1:] = 0
    values, slopes = outcome(build(name), "forward", [same, same], (0,) if name == "mini" else ())
    assert not values.any()
    assert not any(slope.any() for slope in slopes)


@pytest.mark.parametrize("name", ["mini", "ssim", "gmsd", "psnr"])
def test_values_out_of_range_are_refused(build, images, name):
    x, y, _ = images(count=1, size=(16, 16) if name == "mini" else (11, 11))
    y[0, 2, 10, 8] = 1.6
    metric = build(name).with_taps([0]) if name == "mini" else build(name)
    for is_loss in (False, True):
        with pytest.raises(BappsError, match="far outside"):
            metric(x.requires_grad_(is_loss), y)


@pytest.mark.parametrize("name", ["mini", "ssim"])
def test_nan_gives_nan_gradients(build, images, name):
    x, y, _ = images(count=1, size=(16, 16) if name == "mini" else (11, 11))
    x[0, 0, 5, 5] = torch.nan
    values, (slope,) = outcome(build(name), "forward", [x, y], wanted=(0,))
    assert values.isnan().all()
    assert slope.isnan().any()


def test_what_float16_cannot_hold_gets_the_right_value(build, images, used):
    metric, (x, y, _) = build("mini").with_taps([1]), images()
    agrees(metric, "forward", [1e6 * x, y], wanted=(0,), slopes=0.01)
    metric.backbone.layers[0].weight.data *= 1e6
    agrees(metric, "forward", [x, y], wanted=(0,), slopes=0.01)
    agrees(metric, "forward", [x, y])
    assert not used


def test_a_trunk_s_loss_refuses_or_hands_on_wild_pixels_and_shows_an_overflow(build, images, used):
    metric, (x, y, _) = build("lpips-vgg").with_taps([0]), images(count=1)
    with pytest.raises(BappsError, match="far outside"):
        outcome(metric, "forward", [x, 255 * y], wanted=(0,))
    agrees(metric, "forward", [1e4 * x, y], wanted=(0,), values=1e-3, slopes=0.15)
    assert used == ["plain:shares"]
    metric.backbone.features[2].weight.data *= 1e6
    values, (slope,) = outcome(metric, "forward", [x, y], wanted=(0,))
    assert values.isnan().all()
    assert slope.isnan().any()


def test_changed_weights_count_at_once(build, images):
    metric, pair = build("mini", precision="fast").with_taps([1]), images()[:2]
    before = metric(*pair)
    metric.backbone.layers[1].weight.data[:8] *= -1
    agrees(metric, "forward", pair, **FAST)
    assert not torch.allclose(metric(*pair), before, rtol=0.01)


@pytest.mark.parametrize("name", ["mini", "ssim", "dists"])
def test_the_gradient_of_a_gradient(build, images, name):
    metric = build(name).with_taps([1]) if name == "mini" else build(name)
    x, y, _ = images(count=1, size=(11, 11) if name == "ssim" else (16, 16))

    def penalty_gradient(metric, x, y):
        (slope,) = torch.autograd.grad(metric(x.requires_grad_(), y).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0].cpu()

    expected = penalty_gradient(copy.deepcopy(metric).cpu().double(), x.cpu().double(), y.cpu())
    assert (penalty_gradient(metric, x, y) - expected).norm() < 0.2 * expected.norm()


def test_backward_twice_and_with_saved_tensors_moved(build, images):
    metric, (x, y, _) = build("lpips-vgg").with_taps([1]), images(count=1)
    loss = metric(x.requires_grad_(), y).sum()
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda saved: saved):
        moved = metric(x, y).sum()
    (once,) = torch.autograd.grad(loss, x, retain_graph=True)
    for (again,) in (torch.autograd.grad(loss, x), torch.autograd.grad(moved, x)):
        assert (once - again).norm() < 0.01 * once.norm()


def test_the_loss_without_triton(build, images, used, monkeypatch):
    monkeypatch.setattr(kernels, "TABLE", [r for r in kernels.TABLE if "plain" in r.function])
    agrees(build("lpips-alex"), "layers", images("lpips-alex")[:2], (0,), 1e-3, 0.15)
    assert used == ["plain:shares"]


def test_first_use_tries_a_kernel_and_falls_back_with_one_warning(build, images, used, monkeypatch):
    monkeypatch.setattr(kernels, "_verdicts", {})
    if IS_INTERPRETED:
        monkeypatch.setattr(kernels, "TABLE", cuda_rows())
    metric, (x, y, _) = build("mini").with_taps([0]), images()
    checkpoint(metric, x.clone().requires_grad_(), y, use_reentrant=False).sum().backward()
    assert set(used) == {"features:fast_shares"}

    used.clear()
    broken = mock.patch("triton.runtime.KernelInterface.__getitem__", side_effect=OSError("no cc"))
    with broken, warnings.catch_warnings(record=True, action="always") as seen:
        for metric in (build("ssim"), build("mini"), bapps.metric("l2", (0, 1))):
            agrees(metric, "forward", [x, y])
    assert [str(warning.message)[-5:] for warning in seen] == ["no cc"]
    assert not used


@pytest.mark.skipif(IS_INTERPRETED, reason="needs a GPU")
def test_a_side_stream_no_second_compilation_and_little_memory(build, images):
    import triton

    metrics = [build(name) for name in ("lpips-vgg", "ms-ssim")]
    with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
        for metric in metrics:
            agrees(metric, "forward", images(size=(170, 171))[:2], (0,), 1e-3, 0.15)
            agrees(metric, "forward", images(size=(170, 171))[:2], values=1e-5)
    pair = images(count=1, size=(256, 256))[:2]
    with mock.patch.object(triton.JITFunction, "_do_compile", side_effect=AssertionError):
        torch.cuda.reset_peak_memory_stats(DEVICE)
        before = torch.cuda.memory_allocated(DEVICE)
        for metric in metrics:
            outcome(metric, "forward", pair)
        assert torch.cuda.max_memory_allocated(DEVICE) - before < 150e6  # `lpips` takes more
        for metric in metrics:
            outcome(metric, "forward", pair, wanted=(0,))
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.skipif(IS_INTERPRETED, reason="needs a GPU")
def test_fsim_which_has_no_kernel(build, images):
    agrees(build("fsim"), "forward", images()[:2], wanted=(0,), values=1e-5, slopes=0.02)
