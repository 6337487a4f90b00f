import cv2
import numpy as np
import pytest
from skimage import restoration
from skimage.metrics import peak_signal_noise_ratio as psnr

import distortions
import generators
from distortions import Recipe, SpecError, Stream
from generators import Corruption
from generators.canvas import mirrored, whole
from generators.corruptions import shrink
from generators.networks.weights import ZOO_FOLDER
from generators.solvers.deblur import RichardsonLucy, Wiener, WrongKernelWiener
from generators.solvers.superres import BackProjection
from tests.generators.solvers.test_cnn import around_centre

PROBLEMS = ["superres", "deblur", "color"]


@pytest.fixture
def own_operators():
    before = dict(distortions.registry.OPERATORS)
    yield
    for name in distortions.registry.OPERATORS.keys() - before.keys():
        del distortions.registry.OPERATORS[name]


def degraded(corruption, photo):
    return corruption.degraded(mirrored(photo), *whole(photo))


@pytest.mark.parametrize("name", PROBLEMS)
def test_two_different_solvers_get_one_corruption(name):
    problem = distortions.get(name)
    again, seen = distortions.from_spec(problem.spec()), set()
    for row in range(300):
        pair = problem.draw_pair(Stream(row))
        assert pair == again.draw_pair(Stream(row))
        assert pair[0] == Recipe.from_json(pair[0].to_json())
        first, second = (side.steps[0] for side in pair)
        assert first.values[:3] == second.values[:3] and first != second
        seen |= {first.op, second.op}
    assert seen == {solver.name for solver in problem.leaves()}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_margin_gives_what_the_whole_image_gives(name, photo):
    for recipe in map(distortions.get(name).sample, range(16)):
        (tight,) = distortions.apply_many(
            [recipe], [around_centre(photo, recipe.margin)], recipe.margin
        )
        (ample,) = distortions.apply_many([recipe], [photo], 92)
        np.testing.assert_array_equal(tight, ample[20:-20, 20:-20], str(recipe))
        assert recipe.margin <= 80


def test_of_a_zoo_only_generators_that_help_become_solvers():
    def gains(problem):
        networks = [each for each in problem.leaves() if each.name == "cnn"]
        records = [network.generators[0].record for network in networks]
        return [record["psnr"] - record["input_psnr"] for record in records]

    assert min(gains(distortions.get("deblur", zoo=ZOO_FOLDER))) > 0
    assert min(gains(distortions.get("deblur", solvers=["cnn"]))) < 0


def test_richardson_lucy_follows_its_definition(photo):
    for corruption in (Corruption("shake", 3, 4), Corruption("defocus", 5)):
        seen = degraded(corruption, photo[:160, :160]) + 1e-3
        kernel, estimate = corruption.kernel / corruption.kernel.sum(), seen
        for _ in range(4):
            ratio = seen / cv2.filter2D(estimate, -1, kernel)
            estimate = estimate * cv2.filter2D(ratio, -1, kernel[::-1, ::-1])
        found = RichardsonLucy.restore(seen.astype(np.uint8), corruption, iterations=4)
        assert np.abs(found - estimate.clip(0, 255))[40:-40, 40:-40].max() < 1


@pytest.mark.parametrize("kind", ["shake", "defocus"])
def test_wiener_is_scikit_images(kind, photo):
    corruption = Corruption(kind, 2.5, 4)
    seen, psf = degraded(corruption, photo), corruption.kernel[::-1, ::-1] / corruption.kernel.sum()
    planes = [restoration.wiener(seen[..., at] / 1, psf, 0.01, clip=False) for at in range(3)]
    error = Wiener.restore(seen, corruption, balance=0.01) - np.dstack(planes).clip(0, 255)
    assert np.abs(error)[40:-40, 40:-40].mean() < 0.6


@pytest.mark.parametrize("solver", ["wiener", "richardson_lucy", "unsharp_masking"])
def test_deblurring_helps(solver, photo):
    corruption = Corruption("defocus", 2, 1)
    restored = distortions.get(solver).draw_for(corruption, Stream(0))(photo)
    assert psnr(photo, restored) > psnr(photo, degraded(corruption, photo)) + 0.5


def test_a_kernel_without_error_is_wieners_and_each_error_does_harm(photo):
    corruption = Corruption("shake", 5, 2)
    seen, inner = degraded(corruption, photo[:176, :176]), (slice(48, -48),) * 2

    def restored(stretch=1.0, degrees=0):
        return WrongKernelWiener.restore(seen, corruption, stretch, degrees, balance=0.01)

    np.testing.assert_array_equal(restored(), Wiener.restore(seen, corruption, balance=0.01))
    right, *wrong = (
        psnr(photo[:176, :176][inner], each[inner])
        for each in (restored(), restored(stretch=0.6), restored(stretch=1.4), restored(degrees=25))
    )
    assert right > max(wrong) + 2


def test_solvers_are_drawn_by_their_weights():
    solvers = ["wiener", "unsharp_masking", "richardson_lucy"]
    problem = distortions.get("deblur", solvers=solvers, weights=[6, 3, 1])
    pairs = [problem.draw_pair(Stream(row)) for row in range(1000)]
    shares = [np.mean([pair[0].steps[0].op == name for pair in pairs]) for name in solvers]
    assert shares == pytest.approx([0.6, 0.3, 0.1], abs=0.04)
    # Once Wiener's filter is taken, the other two share what is left.
    seconds = [second.steps[0].op for first, second in pairs if first.steps[0].op == "wiener"]
    assert seconds.count("unsharp_masking") / len(seconds) == pytest.approx(0.75, abs=0.05)


def test_back_projection_approaches_its_input(photo):
    corruption = Corruption("downsample", 3)
    small = shrink(photo, 3)
    results = [BackProjection.restore(small, corruption, iterations=count) for count in range(4)]
    for scores in ([psnr(small, shrink(r, 3)) for r in results], [psnr(photo, r) for r in results]):
        assert scores == sorted(set(scores))


def test_the_grey_input_is_a_solver(photo):
    grey = distortions.get("unrestored", corruption="grey")(photo)
    assert np.abs(grey - (photo @ [0.299, 0.587, 0.114])[..., None]).max() <= 0.51


def test_a_users_solver_is_one_short_class(photo, own_operators):
    class Blocks(generators.SuperResolver):
        context = 0

        @staticmethod
        def restore(degraded, corruption):
            return degraded.repeat(corruption.factor, 0).repeat(corruption.factor, 1)

    nearest = {"name": "interpolate", "kernel": "nearest"}
    problem = distortions.from_spec({"name": "superres", "solvers": ["blocks", nearest]})
    for row in range(4):
        first, second = problem.draw_pair(Stream(row))
        np.testing.assert_array_equal(first(photo), second(photo))


def test_a_solver_that_returns_the_wrong_size_is_named(photo, own_operators):
    class Lazy(generators.SuperResolver):
        restore = staticmethod(lambda degraded, corruption: degraded)

    with pytest.raises(ValueError, match=r"lazy\.restore was given .* must return uint8"):
        Lazy()(photo)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"name": "superres", "factor": 1}, "factor: unknown value"),
        ({"name": "superres", "solvers": ["interpolate"]}, "needs two solvers, and ×2 has 1"),
        ({"name": "superres", "solvers": ["cnn", "wiener"]}, r"solvers\[1\]: wiener cannot solve"),
        ({"name": "deblur", "solvers": ["jpeg"]}, r"solvers\[0\]: 'jpeg' is not a solver"),
        ({"name": "deblur", "kernel": "shak"}, "did you mean 'shake'"),
        ({"name": "deblur", "radius": [1, 50]}, "radius: must be a number from 0.5 to 12"),
        ({"name": "color", "solvers": ["cnn"], "zoo": "x"}, "list it there"),
        ({"name": "unrestored", "corruption": "jpeg"}, "level: .*whole number from 1 to 100"),
        ({"name": "color", "hints": 4}, "hints: must be a whole number from 8 to 128"),
        ({"name": "color", "hints": 32, "solvers": ["cnn"]}, "cnn cannot solve this color"),
        ({"name": "color", "weights": [1, 2]}, "weights: goes with `solvers`"),
        ({"name": "deblur", "solvers": ["wiener", "cnn"], "weights": [1]}, "must be 2 numbers"),
        ({"name": "deblur", "solvers": ["wiener", "cnn"], "weights": [1, 0]}, "weights: must be"),
        ({"name": "color", "solver": []}, "did you mean 'solvers'"),
    ],
)
def test_bad_options_are_named(spec, message):
    with pytest.raises(SpecError, match=message):
        distortions.from_spec(spec)
