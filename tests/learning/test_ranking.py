import lpips
import pytest
import torch
from torch.nn import functional

from bapps.learning.ranking import Judge, dropped_out, moments
from bapps.metrics.backbones import backbone_metric
from tests.triplets import as_batch


@pytest.fixture
def metric():
    metric = backbone_metric("random")
    metric.weights.data.uniform_(generator=torch.Generator().manual_seed(0))
    return metric


def test_without_noise_the_moments_give_the_distances(metric, make_triplets):
    batches = [*map(as_batch, make_triplets(3).values())]
    distances = dropped_out(moments(metric, batches), metric.weights, torch.zeros(3, 2))
    torch.testing.assert_close(distances, torch.stack(metric.triplet(*batches), dim=1))


def test_the_noise_has_the_spread_of_real_dropout(metric, make_triplets):
    batches = [*map(as_batch, make_triplets(1).values())]
    torch.manual_seed(0)
    units = (functional.normalize(tap) for tap in metric.backbone(torch.cat(batches) / 255))
    taps = [(unit[1:] - unit[0]).square().permute(0, 2, 3, 1)[:, None] for unit in units]
    real = sum(
        (functional.dropout(tap.expand(-1, 1000, -1, -1, -1)) @ weights).mean(dim=(2, 3))
        for tap, weights in zip(taps, metric.weights.split(metric.backbone.channels), strict=True)
    )
    ours = dropped_out(moments(metric, batches), metric.weights, torch.randn(1000, 2))
    torch.testing.assert_close(ours.mean(dim=0), real.mean(dim=1), rtol=0.02, atol=0)
    torch.testing.assert_close(ours.std(dim=0), real.std(dim=1), rtol=0.1, atol=0)


def test_gradients_of_the_moments_equal_finite_differences(metric):
    metric = metric.double()
    metric.value_range = (0, 1)
    torch.manual_seed(0)
    ref, p0, p1 = torch.rand(3, 1, 3, 32, 32, dtype=torch.float64)

    def distances(blend):
        found = moments(metric, [ref, ref.lerp(p0, blend), p1])
        return dropped_out(found, metric.weights, torch.ones(1, 2))

    blend = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(distances, blend)


def test_identical_patches_have_finite_gradients(metric, make_triplets):
    ref = as_batch(make_triplets(2)["ref"])
    metric.requires_grad_()
    distances = dropped_out(moments(metric, [ref] * 3), metric.weights, torch.ones(2, 2))
    Judge(0).loss(distances, torch.ones(2)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in metric.parameters())


def test_the_loss_equals_the_lpips_packages():
    torch.manual_seed(0)
    ours, theirs = Judge(0), lpips.BCERankingLoss()
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        mine.data.copy_(other.view_as(mine))
    distances, votes = torch.rand(9, 2), torch.rand(9)
    d0, d1, signed = (v.view(-1, 1, 1, 1) for v in (*distances.T.clone(), 2 * votes - 1))
    torch.testing.assert_close(ours.loss(distances, votes) / 9, theirs(d0, d1, signed))


@pytest.mark.parametrize("seed", range(3))
def test_the_judge_starts_by_preferring_the_nearer_side(seed):
    distances = torch.rand(50, 2, generator=torch.Generator().manual_seed(seed))
    assert torch.equal(Judge(seed)(distances) > 0, distances[:, 1] < distances[:, 0])
