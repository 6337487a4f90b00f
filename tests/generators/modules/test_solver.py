import json
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import distortions
import generators
from bapps._support.files import sha256_of
from distortions import Recipe, SpecError, Stream
from generators import from_module
from generators.corruptions import shrink
from generators.modules import running
from tests.generators.modules.networks import Strided, by_hand, rounds_to, upscaler


class Does(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


@pytest.mark.parametrize("value_range", [(0, 1), (-1, 1), (0, 255)])
def test_it_gives_the_modules_own_output_in_eval_mode(value_range, photo):
    network, image = Strided(), photo[:96, :128]
    found = from_module(network, value_range, multiple=8)(image)
    assert network.training
    assert rounds_to(by_hand(network.eval(), image, *value_range), found)


@pytest.mark.parametrize("multiple", [8, None])
@pytest.mark.parametrize("size", [(37, 53), (1, 1)])
def test_any_size_is_padded_for_the_stride_even_in_a_chain(multiple, size, photo):
    network, image = Strided().eval(), photo[: size[0], : size[1]]
    blur = distortions.get("gaussian_blur", 0.5)
    padded = np.pad(image, ((0, -size[0] % 8), (0, -size[1] % 8), (0, 0)), "reflect")
    alone = from_module(network, multiple=multiple)
    assert rounds_to(by_hand(network, padded)[: size[0], : size[1]], alone(image))
    assert np.array_equal((alone >> blur)(image), blur(alone(image)))


def test_the_recipe_holds_the_hash_of_the_weights_as_they_were(photo):
    network = Strided()
    distortion = from_module(network)
    recipe = distortion.sample(0)
    before = recipe(photo)
    (file,) = generators.custom_weights(distortion >> distortions.get("jpeg"))
    torch.testing.assert_close(load_file(file), dict(network.state_dict()))
    stored = json.loads(recipe.to_json())
    assert (stored["steps"][0]["sha256"], stored["tolerance"]) == (sha256_of(file), 0.25)

    network.up.weight.data *= 2
    assert not np.array_equal(from_module(network)(photo), before)
    assert np.array_equal(Recipe.from_json(stored)(photo), before)
    assert distortions.from_spec(distortion.spec()).sample(0) == recipe
    assert pickle.loads(pickle.dumps(distortion)).sample(0) == recipe


def test_two_modules_with_the_same_name_and_weights_stay_apart(photo):
    small, large, small_again = (
        from_module(nn.AvgPool2d(side, stride=1, padding=side // 2)) for side in (3, 5, 3)
    )
    assert small.spec() == small_again.spec() != large.spec()
    assert rounds_to(by_hand(nn.AvgPool2d(3, 1, 1), photo), small(photo))
    assert rounds_to(by_hand(nn.AvgPool2d(5, 1, 2), photo), large(photo))


def test_images_run_in_batches_and_equal_ones_once(photo):
    sizes = []
    distortion = from_module(Does(lambda x: sizes.append(len(x)) or 1 - x), multiple=1)
    images = [photo[at : at + 32, :32] for at in (0, 1, 2, 2, 0)]
    sizes.clear()
    found = distortions.apply_many([distortion.sample(seed) for seed in range(5)], images)
    assert sizes == [3]
    assert np.array_equal(found, 255 - np.array(images))


@pytest.mark.parametrize(
    "network",
    [
        Does(lambda x: x + 0.1 * torch.randn_like(x)),
        nn.BatchNorm2d(3, track_running_stats=False),
        Does(lambda x: x.view(1, 3, *x.shape[2:]).flip(1)),
    ],
    ids=["random", "batch statistics", "one at a time"],
)
def test_a_result_never_depends_on_its_batch_or_on_torchs_state(network, photo):
    recipes = [from_module(network).sample(seed) for seed in range(2)]
    images = [photo[:32, :32], photo[-32:, -32:]]
    state = torch.get_rng_state()
    together = distortions.apply_many(recipes, images)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(5)
    with torch.autocast("cpu"):
        alone = [recipe(image) for recipe, image in zip(recipes, images, strict=True)]
    assert np.array_equal(together, alone)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda conv: nn.Sequential(conv, Does(lambda x: (x, "loss"))),
        lambda conv: nn.Sequential(conv, Does(lambda x: {"x_hat": x, "likelihoods": None})),
        lambda conv: nn.utils.weight_norm(conv),
        lambda conv: conv.double(),
        pytest.param(
            lambda conv: torch.jit.trace(conv, torch.zeros(1, 3, 8, 8)),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has none"),
        ),
    ],
    ids=["tuple", "dict", "weight_norm", "float64", "TorchScript"],
)
def test_modules_as_people_write_them(wrap, photo):
    torch.manual_seed(0)
    conv = nn.Conv2d(3, 3, 3, padding=1)
    expected = by_hand(conv, photo)
    assert rounds_to(expected, from_module(wrap(conv))(photo))


def test_a_large_image_runs_whole_so_that_its_mean_leaves_no_seam(photo):
    network = Does(lambda x: x - x.mean((2, 3), keepdim=True) + 0.5)
    image = np.tile(photo, (8, 8, 1))[:900, :1280]
    image[:, 900:] //= 4
    assert rounds_to(by_hand(network, image), from_module(network)(image))


@pytest.mark.parametrize("shortage", ["foreseen", "container", "raised"])
def test_an_image_that_does_not_fit_in_memory_runs_in_pieces(
    shortage, photo, monkeypatch, tmp_path
):
    def needs_memory(x):
        widths.append(x.shape[3])
        if shortage == "raised" and x.shape[3] > 1024:
            torch.empty(2**60)
        return x

    if shortage == "foreseen":
        monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**7))
    if shortage == "container":
        (tmp_path / "memory.max").write_text("10000000\n")
        monkeypatch.setattr(running, "_CONTROL_GROUPS", tmp_path)
    widths, conv = [], nn.Conv2d(3, 3, 5, padding=2)
    image = np.tile(photo, (8, 12, 1))[:900, :1900]
    with pytest.warns(UserWarning, match="1900×900 pixels, so it runs in pieces"):
        found = from_module(nn.Sequential(Does(needs_memory), conv))(image)
    assert rounds_to(by_hand(conv, image), found)
    assert max(widths) == (1900 if shortage == "raised" else 1024)


def blurred(x):
    return nn.functional.avg_pool2d(x, 5, 1, 2)


@pytest.mark.parametrize(
    ("forward", "value_range"),
    [
        (lambda x: blurred(x) * 255, (0, 1)),
        (lambda x: (1 - x.flip(3)) * 255, (0, 1)),
        (lambda x: blurred(x) * 2 - 1, (0, 1)),
        (lambda x: (4 * x - 2).tanh().mean(1, keepdim=True), (0, 1)),
        (lambda x: nn.functional.interpolate(x * 2 - 1, scale_factor=2), (0, 1)),
        (lambda x: (2 * x).sigmoid(), (-1, 1)),
        (lambda x: (x.flip(2) - x.flip(3)).tanh(), (0, 1)),  # It is not like the photo.
        (lambda x: (x - 0.3 * x.flip(3)).clamp(-1, 1), (0, 1)),
        (lambda x: x / 255, (0, 255)),
        (lambda x: x + 2 * (7 * x).sin(), (0, 1)),  # It changes levels by up to 2.
    ],
)
def test_an_output_of_another_range_is_refused(forward, value_range):
    with pytest.raises(SpecError, match=r"returned values from .* `value_range`"):
        from_module(Does(forward), value_range)


def test_overshoot_and_untrained_networks_are_no_other_range(photo):
    torch.manual_seed(0)
    bright = [
        Does(lambda x: 3 * x),
        Does(lambda x: x + 0.5),
        Does(lambda x: 2 * x - 0.5),
        nn.Tanh(),
    ]
    for network in [*bright, *(nn.Conv2d(3, 3, 1) for _ in range(20))]:
        assert rounds_to(by_hand(network, photo), from_module(network, multiple=1)(photo))


def test_a_network_that_gives_nan_on_noise_works(photo):
    network = Does(lambda x: x + 0 * (0.08 - x.diff().abs().mean()).log())
    assert np.array_equal(from_module(network)(photo), photo)


@pytest.mark.parametrize("window", [3, 5, 12, 24, 48, 128])
def test_a_stride_that_is_no_usual_one_is_asked_for(window, photo):
    def windows(x):
        return x.unflatten(3, (-1, window)).flip(4).flatten(3)

    with pytest.raises(SpecError, match="give `multiple`"):
        from_module(Does(windows))
    found = from_module(Does(windows), multiple=window)(photo[:37])
    assert np.array_equal(found[:, :window], photo[:37, window - 1 :: -1])


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_torchs_lower_precisions_are_ignored_and_left_as_they_were(precision, photo):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.Conv2d(64, 3, 3, padding=1))
    expected = by_hand(network, photo)
    with torch.backends.flags(fp32_precision=precision):
        assert rounds_to(expected, from_module(network)(photo))
        assert torch.backends.mkldnn.conv.fp32_precision == precision
    assert torch.backends.mkldnn.conv.fp32_precision == "none"


def test_a_gpus_settings_are_exact_within_a_call_and_as_they_were_after_it(monkeypatch):
    def settings():
        return cudnn.conv.fp32_precision, matmul.fp32_precision, cudnn.benchmark

    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    monkeypatch.setattr(torch.cuda, "default_generators", [torch.Generator()])
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(cudnn, "benchmark", True)
    before = settings()
    for general in ("none", "tf32"):
        with torch.backends.flags(general), running._repeatable(torch.device("cuda:0"), 0):
            assert settings() == ("ieee", "ieee", False)
        assert settings() == before
        assert cudnn.allow_tf32  # torch's old switch raises an error if the new ones contradict it.


def test_threads_get_the_random_numbers_of_their_own_recipes(photo):
    distortion = from_module(Does(lambda x: time.sleep(0.002) or x + 0.1 * torch.randn_like(x)))
    recipes = [distortion.sample(seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda recipe: recipe(photo), recipes))
    assert np.array_equal(found, [recipe(photo) for recipe in recipes])


def test_a_network_that_rewrites_its_weights_keeps_their_hash(photo):
    from spandrel.architectures.SPAN import SPAN

    network = SPAN(num_in_ch=3, num_out_ch=3, feature_channels=4, upscale=2).eval()
    distortion = from_module(network)
    distortion(photo)
    assert sha256_of(distortion.weight_files()[0]) == distortion.spec()["sha256"]


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


@pytest.mark.parametrize(
    "checkpoint",
    [
        lambda right, other: {"params_ema": right},
        lambda right, other: {"params": other, "params_ema": right},
        lambda right, other: prefixed("module.", right),
        lambda right, other: {"epoch": 3, "state_dict": prefixed("net._orig_mod.", right)},
        lambda right, other: {"G": right, "D": upscaler(3).state_dict(), "Adam": {0: {"a": 1}}},
        lambda right, other: [{"generators": [right]}, 7],
        lambda right, other: {"model": right, "best": other},
    ],
)
def test_weights_are_found_wherever_a_checkpoint_keeps_them(checkpoint, tmp_path):
    def make():
        return nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.PixelShuffle(2))

    generators.add_network_makers({"__name__": __name__, "make": make})
    stored = checkpoint(upscaler(2).state_dict(), make().state_dict())
    torch.save(stored, path := tmp_path / "net.pth")
    if "best" in stored:
        with pytest.raises(SpecError, match="fit under 'model' and 'best'"):
            distortions.get("module", network="make", weights=path)
    else:
        (file,) = distortions.get("module", network="make", weights=path).weight_files()
        torch.testing.assert_close(load_file(file), dict(upscaler(2).state_dict()))


def test_with_context_a_patch_equals_the_centre_of_any_larger_cut(photo):
    network = nn.Sequential(Strided(), nn.Conv2d(3, 3, 5, padding=2))
    recipe = from_module(network, context=2).sample(0)
    assert (recipe.tile, from_module(network).sample(0).tile) == (0, 256)
    large, edge = photo[:102, :102], 36 - recipe.margin
    (patch,) = distortions.apply_many([recipe], [large[edge:-edge, edge:-edge]], recipe.margin)
    assert np.abs(patch - recipe(large)[36:-36, 36:-36].astype(int)).max() <= 1


@pytest.mark.parametrize("context", [None, 1])
def test_an_upscaler_restores_the_shrunken_image_and_solves_its_own_factor(context, photo):
    image, solver = photo[:96, :120], from_module(upscaler(3), context=context)
    inside = (slice(12, -12),) * 2
    assert rounds_to(by_hand(upscaler(3), shrink(image, 3))[inside], solver(image)[inside])
    assert solver(photo[:37, :53]).shape == (37, 53, 3)

    solvers = [solver, "interpolate", "back_projection"]
    problem = distortions.get("superres", factor=[2, 3], solvers=solvers)
    steps = [side.steps[0] for row in range(20) for side in problem.draw_pair(Stream(row))]
    assert {step.parameters["level"] for step in steps if step.op == "module"} == {3}
    assert problem.tile_side == (256 if context is None else 0)


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (lambda x: x, {}, "expected a torch.nn.Module, not function"),
        (nn.Conv2d(1, 1, 1), {}, "fails on a 1×3×128×128 tensor.*RGB"),
        (nn.Conv2d(3, 3, 3), {}, "turned 128×128 pixels into 126×126"),
        (Does(threading.Lock()), {}, "Does cannot be copied"),
        (nn.Flatten(), {}, "must return N×3×H×W"),
        (Does(lambda x: x.log()), {"value_range": (-1, 1)}, "NaN for values from -1 to 1"),
        (nn.Identity(), {"value_range": (1, 1)}, "value_range: must be the values of black"),
        (nn.Identity(), {"multiple": 0}, "multiple: must be a whole number"),
        (nn.Identity(), {"device": "abacus"}, "cannot use the device 'abacus'"),
        (nn.Identity(), {"corruption": "downsample", "level": 2}, "a model that enlarges"),
        (nn.Identity(), {"contxt": 2}, "did you mean 'context'"),
    ],
)
def test_what_cannot_work_is_refused_at_once(network, options, message):
    with pytest.raises(SpecError, match=message):
        from_module(network, **options)
