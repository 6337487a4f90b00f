"""LPIPS against the authors' package, and DISTS against torchmetrics."""

import copy
from unittest import mock

import pytest
import torch
from torch import nn

import bapps
from bapps import BappsError
from bapps.metrics import Backbone, FeatureDistance, Trunk
from benchmarks.feature_peers import reference_dists, reference_lpips

NETS = ["alex", "vgg", "squeeze"]


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def signed(*batches):
    return [batch / 127.5 - 1 for batch in batches]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lpips-alex", (0.72188, 0.13757)),
        ("lpips-vgg", (0.56861, 0.42166)),
        ("alex", (4.82656, 2.20601)),
        ("vgg", (5.90998, 4.99536)),
    ],
)
def test_the_published_example(published, known, name, expected):
    distances = published(name).triplet(*map(known, ("ex_ref.png", "ex_p0.png", "ex_p1.png")))
    assert torch.cat(distances).tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("net", NETS)
@pytest.mark.parametrize("shape", [(4, 64, 64), (3, 37, 53), (1, 101, 130)])
def test_lpips_equals_the_authors_package(built, patches, net, shape):
    ours = built(f"lpips-{net}")
    ref, p0, _ = patches(*shape)
    expected, layers = reference_lpips(net, ours.backbone)(*signed(ref, p0), retPerLayer=True)
    close(ours(ref, p0), expected.flatten())
    # In that package the sum may be accumulated into the first layer's value.
    close(ours.layers(ref, p0)[:, 1:], torch.cat(layers[1:], dim=1).flatten(1))


@pytest.mark.parametrize("net", NETS)
def test_the_map_and_the_gradient_equal_the_authors_package(built, patches, net):
    ours = built(f"lpips-{net}")
    x, y, _ = (side / 255 for side in patches(2, 40, 48))
    spatial = reference_lpips(net, ours.backbone, spatial=True)
    close(ours.map(x, y), spatial(x, y, normalize=True)[:, 0])

    x.requires_grad_()
    losses = ours(x, y), reference_lpips(net, ours.backbone)(x, y, normalize=True)
    actual, expected = (torch.autograd.grad(loss.sum(), x)[0] for loss in losses)
    assert (actual - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("net", NETS)
def test_cutting_up_a_large_image_changes_nothing(built, patches, monkeypatch, net):
    ours = built(f"lpips-{net}")
    for x, y, _ in (patches(1, 33, 501), patches(1, 391, 34)):
        whole = ours.map(x, y)
        with monkeypatch.context() as patched:
            patched.setattr("bapps.metrics.lpips.LARGEST_PART", 33 * 330)
            assert ours.is_large([x, y])
            close(ours.map(x, y), whole)


def test_a_changed_trunk_sees_a_large_image_whole(built, patches, monkeypatch):
    metric, (x, y, _) = copy.deepcopy(built("lpips-alex")), patches(1, 33, 501)
    metric.backbone.features[3].padding_mode = "circular"
    whole = metric(x, y)
    monkeypatch.setattr("bapps.metrics.lpips.LARGEST_PART", 33 * 330)
    assert torch.equal(metric(x, y), whole)


@pytest.mark.parametrize("name", ["lpips-alex", "lpips-squeeze", "mini"])
@pytest.mark.parametrize("taps", [[0, 1], [4, 2], [-1]])
def test_chosen_taps_keep_their_shares_and_gradients(built, patches, monkeypatch, name, taps):
    whole, (x, y, _) = built(name), (side / 255 for side in patches(2, 40, 48))
    expected = whole.layers(x.requires_grad_(), y)[:, taps].sum(dim=1)
    (slope,) = torch.autograd.grad(expected.sum(), x)
    fewer = whole.with_taps(taps)
    for kernels in "10":
        monkeypatch.setenv("BAPPS_KERNELS", kernels)
        close(fewer(x, y), expected)
        assert (torch.autograd.grad(fewer(x, y).sum(), x)[0] - slope).norm() < 0.01 * slope.norm()
        close(fewer.channel_differences(x, y)[0] @ fewer.weights, expected)
        assert fewer.map(x, y).shape == (2, 40, 48)
    assert len(whole.weights) == sum(whole.backbone.channels)


def test_taps_by_name_and_by_constructor_agree_and_keep_a_subclass(built, patches):
    class Doubled(FeatureDistance):
        def distances(self, images):
            return 2 * super().distances(images)

    mini, (x, y, _) = built("mini"), patches(2, 32, 32)
    named = bapps.metric("mini", taps=range(1, 3))
    assert (named.name, named.taps, named.channels) == ("mini[1,2]", (1, 2), [32, 32])
    for weights in (mini.weights.data, named.weights.data):
        close(FeatureDistance(mini.backbone, weights, taps=[1, 2])(x, y), named(x, y))
    close(Doubled(mini.backbone, mini.weights.data).with_taps([1, 2])(x, y), 2 * named(x, y))
    with pytest.raises(BappsError, match=r"weights for the taps \[1, 2\] only"):
        named.with_taps([0])
    with pytest.raises(BappsError, match="one weight for each of its 64 channels"):
        FeatureDistance(mini.backbone, torch.ones(5), taps=[1, 2])


@pytest.mark.parametrize("taps", [[], [6], [1, 1], [5, -1], 2, "01", [0.0], [True, False]])
def test_unclear_taps_are_refused(built, taps):
    with pytest.raises(BappsError, match="mini has the taps 0 to 5"):
        built("mini").with_taps(taps)


def test_options_that_do_not_apply_are_refused():
    with pytest.raises(BappsError, match="ssim has no taps"):
        bapps.metric("ssim", taps=[0])
    with pytest.raises(BappsError, match="unknown precision 'half'"):
        bapps.metric("mini", precision="half")


@pytest.mark.parametrize("result", [lambda x: x, lambda x: [x, x], lambda x: [x.flatten(2)]])
def test_a_backbone_that_returns_other_maps_than_it_states_is_refused(patches, result):
    class Mine(Backbone):
        channels, min_size, forward = (3,), 1, staticmethod(result)

    with pytest.raises(BappsError, match=r"Mine\.forward must return a list .* \(3,\)"):
        FeatureDistance(Mine())(*patches(1, 8, 8)[:2])


def test_the_uncalibrated_distance_equals_the_authors_package(built, patches):
    x, y, _ = patches(8, 64, 64)
    expected = reference_lpips("alex", built("alex").backbone, lpips=False)(*signed(x, y))
    close(built("alex")(x, y), expected.flatten())


def test_dists_equals_torchmetrics(built, patches):
    x, y, _ = patches(2, 37, 53)
    close(built("dists")(x, y), reference_dists(built("lpips-vgg").backbone)(x / 255, y / 255))


def test_only_dists_full_leaves_a_large_image_as_it_is(built, patches):
    x, y, _ = (side / 255 for side in patches(1, 40, 48))
    theirs = reference_dists(built("lpips-vgg").backbone)
    halved = (nn.functional.avg_pool2d(side, 2) for side in (x, y))
    with mock.patch("bapps.metrics.dists.LONGEST_SHORT_SIDE", 20):
        close(built("dists-full")(x, y)[0], theirs(x, y))
        close(built("dists")(x, y)[0], theirs(*halved))


def test_weighted_channel_differences_are_the_distances(built, patches):
    lpips, sides = built("lpips-alex"), patches(3, 64, 64)
    close(lpips.channel_differences(*sides) @ lpips.weights, torch.stack(lpips.triplet(*sides)))


def test_any_backbone_serves_and_stays_in_eval_mode():
    class Pixels(Backbone):
        channels, min_size = (3,), 1

        def forward(self, images):
            return [nn.functional.dropout(images, training=self.training)]

    red, green = (255 * torch.eye(3, dtype=torch.uint8))[:2, None, :, None, None]
    metric = FeatureDistance(Pixels(), torch.tensor([1.0, 2.0, 4.0])).train()
    assert metric(red.expand(20, -1, -1, -1), green.expand(20, -1, -1, -1)).tolist() == [3] * 20


def test_a_trainable_trunk_and_its_weights_receive_gradients(patches):
    metric = FeatureDistance(Trunk("alex")).requires_grad_()
    metric(*patches(4, 64, 64)[:2]).sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in metric.parameters())


def test_building_a_metric_leaves_the_random_state_alone(published):
    published("lpips-alex")
    before = torch.get_rng_state()
    bapps.metric("lpips-alex")
    assert torch.equal(torch.get_rng_state(), before)
