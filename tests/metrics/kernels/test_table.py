"""When a kernel may stand in for a definition, and when it may not."""

import contextlib
import copy
import warnings
from functools import partialmethod
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.overrides import TorchFunctionMode

import bapps
from bapps.metrics import FeatureDistance, Trunk, kernels
from bapps.metrics.kernels import ALL_GRADIENTS, Kernel
from bapps.metrics.l2 import L2
from bapps.metrics.ssim import SSIM


@pytest.fixture
def pair(patches):
    return [side / 255 for side in patches(2, 48, 48)[:2]]


@pytest.fixture
def used():
    """The kernels that have run."""
    functions, run = [], kernels._run
    with mock.patch.object(kernels, "_run", lambda *a: functions.append(a[0].function) or run(*a)):
        yield functions


def test_every_bundled_metric_has_a_kernel_and_each_switch_turns_it_off(metric, pair, used):
    expected = metric(*pair)
    assert len(used) == 1
    for switch in ({"BAPPS_KERNELS": "0"}, {"NUMBA_DISABLE_JIT": "1"}):
        with mock.patch.dict("os.environ", switch):
            torch.testing.assert_close(metric(*pair), expected, atol=2e-5, rtol=0)
    assert len(used) == 1


class Negated(nn.Module):
    def forward(self, values):
        return -values


class Convolution(nn.Conv2d):
    pass


class Subclass(Trunk):
    pass


def setting(position, name, value):
    return lambda trunk: setattr(trunk.features[position], name, value)


CHANGES = {
    "padding_mode": setting(3, "padding_mode", "reflect"),
    "padding": setting(6, "padding", (0, 1)),
    "dilation": setting(0, "dilation", (2, 2)),
    "stride": setting(0, "stride", (4, 2)),
    "bias": setting(3, "bias", None),
    "kernel": setting(6, "weight", nn.Parameter(torch.ones(384, 192, 1, 1), False)),
    "pooling": setting(2, "padding", 1),
    "unheard of": setting(1, "anything", 1),
    "forward": setting(4, "forward", torch.tanh),
    "class": setting(3, "__class__", Convolution),
    "subclass": lambda trunk: setattr(trunk, "__class__", Subclass),
    "taps": lambda trunk: setattr(trunk, "taps", (1, 4, 7, 9, 11)),
    "layer": lambda trunk: trunk.features.__setitem__(2, nn.AvgPool2d(3, 2)),
    "one more": lambda trunk: trunk.features.append(Negated()),
    "hook": lambda trunk: trunk.features[3].register_forward_hook(lambda *call: -call[-1]),
    "pre-hook": lambda trunk: trunk.features.register_forward_pre_hook(lambda *_: None),
    "backward hook": lambda trunk: trunk.features[2].register_full_backward_hook(lambda *_: None),
    "pruning": lambda trunk: prune.l1_unstructured(trunk.features[0], "weight", 0.5),
    "parametrisation": lambda trunk: parametrize.register_parametrization(
        trunk.features[3], "weight", Negated()
    ),
    "dtype": Trunk.double,
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_to_a_backbone_goes_to_the_definition(built, patches, used, change):
    metric, (x, y, _) = copy.deepcopy(built("lpips-alex")), patches(1, 80, 80)
    metric(x, y)
    CHANGES[change](metric.backbone)
    if change == "dtype":
        metric.double()
    assert metric(x, y).isfinite().all() and metric.map(x, y).isfinite().all()
    assert used == ["cpu.features:shares"]


class Watching(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        return function(*arguments, **options or {})


@pytest.mark.parametrize(
    "context",
    [
        Watching,
        lambda: mock.patch.object(
            nn.Conv2d, "__init__", partialmethod(nn.Conv2d.__init__, padding_mode="circular")
        ),
        lambda: nn.modules.module.register_module_forward_hook(lambda *_: None),
        lambda: mock.patch.object(
            nn.Conv2d, "forward", lambda c, x: c._conv_forward(x, *c.parameters())
        ),
    ],
)
def test_so_does_a_change_to_all_of_torch(built, pair, used, context):
    expected = built("mini")(*pair)
    with context():
        torch.testing.assert_close(built("mini")(*pair), expected)
    assert len(used) == 1


def test_harmless_changes_keep_the_kernel(built, pair, used):
    metric = copy.deepcopy(built("lpips-squeeze")).train().to(memory_format=torch.channels_last)
    metric.name, expected = "mine", built("lpips-squeeze")(*pair)
    with torch.device("cpu"):
        assert torch.equal(metric(*pair), expected)
    assert len(used) == 2


@pytest.mark.parametrize("name", ["ssim", "psnr", "mini", "dists"])
def test_a_subclass_or_a_replaced_method_is_heeded(built, pair, name):
    metric = built(name)

    class Doubled(type(metric)):
        def distances(self, images):
            return 2 * super().distances(images)

    subclassed, replaced = copy.copy(metric), copy.copy(metric)
    subclassed.__class__, replaced.distances = Doubled, lambda images: 2 * metric.distances(images)
    for changed in (subclassed, replaced):
        torch.testing.assert_close(changed(*pair), 2 * metric(*pair), atol=2e-5, rtol=1e-6)


def test_a_size_below_the_true_minimum_never_reaches_a_kernel(pair, used):
    for metric in (SSIM("ssim", (0, 1)), FeatureDistance(Trunk("alex"), value_range=(0, 1))):
        metric.min_size = 1
        with pytest.raises(RuntimeError):
            metric(*(side[..., :9] for side in pair))
    assert not used


def test_channel_weights_get_the_definitions_gradient(built, pair, used):
    metric = copy.deepcopy(built("mini"))
    metric.weights.requires_grad_()
    slopes = [
        torch.autograd.grad(each(*pair).sum(), each.weights)[0].float()
        for each in (metric, copy.deepcopy(metric).double())
    ]
    torch.testing.assert_close(*slopes)
    assert used == ["cpu.features:shares"]


@contextlib.contextmanager
def table(*rows):
    """List kernels for L2, each a function and the other fields of its row."""
    functions = {f"f{number}": function for number, (function, _) in enumerate(rows)}
    listed = [
        Kernel((L2,), "distances", "cpu", f"blueprint:{name}", **options)
        for name, (_, options) in zip(functions, rows, strict=True)
    ]
    with (
        mock.patch.multiple(kernels.blueprint, create=True, **functions),
        mock.patch.multiple(kernels, TABLE=listed, _verdicts={}),
    ):
        yield


@pytest.mark.parametrize(
    ("precision", "is_loss", "expected"),
    [
        (None, False, 2),
        (None, True, 1),
        ("fast", False, 1),
        ("exact", False, 2),
        ("exact", True, 0),
    ],
)
def test_rows_are_chosen_by_precision_and_gradient(pair, precision, is_loss, expected):
    fast = lambda *_: torch.tensor([[1]]), {"precision": "fast", "gradients": ALL_GRADIENTS}
    with table(fast, (lambda *_: torch.tensor([[2]]), {})):
        x = pair[0][0].clone().requires_grad_(is_loss)
        assert bapps.metric("l2", (0, 1), precision=precision)(x, pair[0][0]).item() == expected


def right(metric, batches):
    return metric.distances(metric.scaled(batches))


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (lambda *call: 1.1 * right(*call), "its values"),
        (lambda *call: torch.nan * right(*call), "its values"),
        (lambda *call: 2 * right(*call) - right(*call).detach(), "its gradients"),
        (lambda *call: right(*call).detach(), ""),
        (lambda *_: __import__("no_compiler"), "no_compiler"),
    ],
)
def test_a_kernel_that_fails_its_trial_warns_once_and_is_not_used(pair, kernel, reason):
    metric, x, y = bapps.metric("l2", (0, 1)), pair[0].requires_grad_(), pair[1]
    with (
        table((kernel, {"gradients": ALL_GRADIENTS, "tolerance": (1e-5, 1e-3)})),
        pytest.warns(RuntimeWarning, match=f"l2 runs without its kernel.*{reason}") as seen,
    ):
        losses = [metric(x, y) for _ in range(2)]
    assert len(seen) == 1
    for loss in losses:
        torch.testing.assert_close(loss, (x - y).square().mean((1, 2, 3)))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_real_kernels_pass_a_trial_which_leaves_no_trace(pair, used, monkeypatch, mode):
    rows = [row._replace(tolerance=(1e-5, 1e-2)) for row in kernels.TABLE if row.method == "shares"]
    monkeypatch.setattr(kernels, "TABLE", rows)
    monkeypatch.setattr(kernels, "_verdicts", {})
    metric, state = bapps.metric("mini", (0, 1)).requires_grad_(), torch.get_rng_state()
    with mode(), warnings.catch_warnings(action="error"):
        for _ in range(2):
            metric(*pair)
    assert len(used) == 3
    assert torch.equal(state, torch.get_rng_state())
    assert all(values.grad is None for values in metric.parameters())
