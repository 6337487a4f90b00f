"""Other people's metrics, with no options. Each is compared with a call made by its own docs."""

import functools
import warnings

import lpips
import numpy as np
import piq
import pytest
import torch
import torchmetrics
from torchmetrics import image

import bapps
from bapps import BappsError
from bapps.evaluation import row_distances
from bapps.metrics import Metric


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, make_store, make_triplets):
    """p0 is nearly the reference, and p1 is far from it."""
    rows = make_triplets(3, size=48)
    noise = np.random.default_rng(0).normal(size=rows["ref"].shape)
    for side, level in (("p0", 2), ("p1", 60)):
        rows[side] = (rows["ref"] + level * noise).clip(0, 255).astype(np.uint8)
    store = make_store(tmp_path_factory.mktemp("data"), {"2afc/val/a": rows | {"judge": [0] * 3}})
    return bapps.load(store)


def called(function, dataset, value_range, reference_first=False):
    batch, order = bapps.load(dataset, value_range=value_range)[:], 1 if reference_first else -1
    with torch.no_grad():
        return np.array(
            [
                [float(function(*(ref[None], side[None])[::order]).mean()) for side in sides]
                for ref, *sides in zip(batch["ref"], batch["p0"], batch["p1"], strict=True)
            ]
        )


def check(function, dataset, value_range, sign, **options):
    found = row_distances(function, dataset)
    expected = sign * called(function, dataset, value_range, **options)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)
    assert (found[:, 0] < found[:, 1]).all()


class Wrapper(torch.nn.Module):
    def __init__(self, inner, call):
        super().__init__()
        self.parts, self.call = torch.nn.ModuleList([inner]), call

    def forward(self, x, y):
        return self.call(self.parts[0], x, y)


def random_lpips(kind=lpips.LPIPS, **options):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        return kind(net="squeeze", pnet_rand=True, verbose=False, **options)


def doubled(images):
    return torch.nn.functional.interpolate(images, scale_factor=2)


def padded(images):
    return torch.nn.functional.pad(images, [0, 80, 0, 0])


def test_a_range_is_known_wherever_the_module_sits(dataset):
    inner, unit = random_lpips(), bapps.load(dataset, value_range=(0, 1))
    for wrapper in (
        torch.compile(inner, backend="eager"),
        torch.nn.DataParallel(inner),
        Wrapper(torch.compile(inner, backend="eager"), lambda m, x, y: 2 * m(in0=x, in1=y)),
        Wrapper(inner, lambda m, x, y: m.forward(x, y).flatten()),
        Wrapper(inner, lambda m, x, y: m(doubled(x), doubled(y))),
        Wrapper(inner, lambda m, x, y: m(padded(x), padded(y))),
        functools.partial(inner, normalize=False),
        inner.__call__,
    ):
        check(wrapper, unit, (-1, 1), 1, reference_first=True)
    assert lpips.LPIPS.forward.__module__ == "lpips.lpips"
    rescaling = Wrapper(inner, lambda m, x, y: m(x, y, normalize=True))
    check(rescaling, bapps.load(dataset, value_range=(-1, 1)), (0, 1), 1, reference_first=True)
    check(torch.nn.DataParallel(piq.VIFLoss(data_range=255)), unit, (0, 255), 1)
    check(torch.nn.DataParallel(image.PeakSignalNoiseRatio(255)), unit, (0, 255), -1)
    check(piq.VIFLoss(data_range=255).forward, unit, (0, 255), 1)
    check(functools.partial(piq.ssim, data_range=255), unit, (0, 255), -1)


@pytest.mark.parametrize(
    ("forward", "value_range"),
    [
        (lambda inherited, x, y: inherited(x, y).flatten(), (-1, 1)),
        (lambda inherited, x, y: inherited(x, y, normalize=True), (0, 1)),
        (lambda inherited, x, y: inherited(x / 127.5 - 1, y / 127.5 - 1), (0, 255)),
    ],
)
def test_a_subclass_has_its_librarys_range_unless_it_converts(dataset, forward, value_range):
    class Mine(lpips.LPIPS):
        def forward(self, x, y):
            return forward(super().forward, x, y)

    module = random_lpips(Mine)
    check(module, bapps.load(dataset, value_range=(0, 255)), value_range, 1, reference_first=True)


def test_a_module_that_converts_the_pixels_has_a_range_of_its_own(dataset):
    wrapper = Wrapper(random_lpips(), lambda m, x, y: m(2 * x - 1, 2 * y - 1))
    with pytest.raises(BappsError, match="never guessed"):
        row_distances(wrapper, dataset)
    check(wrapper, bapps.load(dataset, value_range=(0, 1)), (0, 1), 1, reference_first=True)


@pytest.mark.parametrize(
    ("function", "sign"),
    [
        (functools.partial(piq.ssim, kernel_size=7), -1),
        (functools.partial(piq.vif_p, sigma_n_sq=1.0), -1),
        (functools.partial(piq.gmsd, reduction="none"), 1),
        (torchmetrics.functional.image.universal_image_quality_index, -1),
    ],
)
def test_a_function_needs_its_range_but_not_its_direction(dataset, function, sign):
    check(function, bapps.load(dataset, value_range=(0, 1)), (0, 1), sign)


@pytest.mark.parametrize("spatial", [False, True])
def test_lpips_gets_its_own_range_whatever_the_dataset_has(dataset, spatial):
    module = random_lpips(spatial=spatial)
    check(module, bapps.load(dataset, value_range=(0, 1)), (-1, 1), 1, reference_first=True)


@pytest.mark.parametrize(
    ("module", "value_range", "sign"),
    [
        (image.StructuralSimilarityIndexMeasure(data_range=1.0), (0, 1), -1),
        (image.StructuralSimilarityIndexMeasure(data_range=255, reduction="none"), (0, 255), -1),
        (image.PeakSignalNoiseRatio(data_range=(-1, 1)), (-1, 1), -1),
        (image.PeakSignalNoiseRatio(data_range=255), (0, 255), -1),
        (image.VisualInformationFidelity(), (0, 255), -1),
        (image.SpectralDistortionIndex(), (0, 1), 1),
        (torchmetrics.MeanSquaredError(), (0, 1), 1),
        (piq.SSIMLoss(), (0, 1), 1),
        (piq.VIFLoss(data_range=255), (0, 255), 1),
        (piq.MDSILoss(reduction="none"), (0, 1), 1),
        (piq.psnr, (0, 1), -1),
        (piq.gmsd, (0, 1), 1),
    ],
)
def test_torchmetrics_and_piq(dataset, module, value_range, sign):
    check(module, dataset, value_range, sign)


def test_torchmetrics_ssim_needs_no_range_and_keeps_its_state(dataset):
    module = image.StructuralSimilarityIndexMeasure()
    expected = called(image.StructuralSimilarityIndexMeasure(data_range=1.0), dataset, (0, 1))
    np.testing.assert_allclose(row_distances(module, dataset), -expected, rtol=1e-4)
    assert (module.update_count, module.data_range) == (0, None)


@pytest.mark.parametrize("normalize", [False, True])
def test_torchmetrics_lpips_follows_normalize(dataset, normalize, monkeypatch):
    real = image.lpip._NoTrainLpips
    monkeypatch.setattr(image.lpip, "_NoTrainLpips", lambda net: real(net=net, pnet_rand=True))
    torch.manual_seed(0)
    module = image.LearnedPerceptualImagePatchSimilarity("squeeze", normalize=normalize)
    check(module, dataset, (0, 1) if normalize else (-1, 1), 1)


class InferenceModel(torch.nn.Module):
    """What `pyiqa.create_metric` returns, as of pyiqa 0.1.16. Its licence is noncommercial."""

    __module__ = "pyiqa.models.inference_model"

    def __init__(self, metric_name, metric_mode="FR"):
        super().__init__()
        self.metric_name, self.metric_mode, self.lower_better = metric_name, metric_mode, False

    def forward(self, target, ref=None):
        assert 0 <= target.min() <= target.max() <= 1
        return (ref - (target - ref).abs()).mean(dim=(1, 2, 3))[:, None]


def test_pyiqa(dataset):
    check(InferenceModel("ssim"), dataset, (0, 1), -1)
    assert bapps.evaluate([*map(InferenceModel, "ab")], dataset).metrics == ["a", "b"]
    with pytest.raises(BappsError, match="niqe uses no reference"):
        bapps.evaluate(InferenceModel("niqe", "NR"), dataset)


def test_a_declared_direction_is_not_turned_again(dataset):
    metrics = [piq.SSIMLoss(), image.PeakSignalNoiseRatio(1.0), "l2"]
    assert {s.score for s in bapps.evaluate(metrics, dataset, higher_is_closer=True).scores} == {1}


def test_a_subclass_of_ours_may_be_a_similarity(dataset):
    class Likeness(Metric):
        def distances(self, images):
            return torch.stack([-(images[0] - x).abs().mean(dim=(1, 2, 3)) for x in images[1:]])

    assert bapps.evaluate(Likeness("likeness"), dataset).score() == 1


def numpy_l1(x, y):
    return np.abs(x.numpy() - y.numpy()).mean(axis=(1, 2, 3))


class OwnTorchmetric(torchmetrics.Metric):
    def update(self, preds, target):
        pass

    def compute(self):
        pass


@pytest.mark.parametrize("function", [numpy_l1, torch.nn.L1Loss(), OwnTorchmetric()])
def test_a_range_is_never_assumed(dataset, function):
    with pytest.raises(BappsError, match=r"add value_range=\(0, 1\).*--value-range 0 1"):
        bapps.evaluate(function, dataset)


def test_the_range_is_the_callables_own_or_else_the_calls_or_else_the_datasets(dataset):
    batch, floats = dataset[:], bapps.load(dataset, value_range=(-1, 1))
    levels = (batch["ref"].int() - batch["p1"]).abs().float().mean(dim=(1, 2, 3)).numpy()

    def unit_of(function, **options):
        return row_distances(function, floats, **options)[:, 1] / levels

    own = torch.nn.L1Loss()
    own.value_range = (0, 255)
    assert unit_of(numpy_l1) == pytest.approx(2 / 255, rel=1e-4)
    assert unit_of(numpy_l1, value_range=(0, 1)) == pytest.approx(1 / 255, rel=1e-4)
    assert unit_of(own, value_range=(0, 1)) == pytest.approx(1, rel=1e-4)
