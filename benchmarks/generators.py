"""The zoo and the classical deblurrers beside the usual ways to run them, on one thread.

Networks: every fourth shipped generator restores 16 Kodak patches of 64 px from inputs that are
already corrupted. torch runs the same weights in channels-last batches of 16, without autograd:

- padded, over the patch and its margin, as an ordinary `nn.Module` does;
- trimmed, computing only what the patch depends on, as ours does.

torch promises no order of summation, and may choose a transform that rounds, so float64 is its
way to the same bytes everywhere. That result is checked against ours.

Deblurring: scikit-image gets the same blurred patch, context, kernel and iterations, as float32.
Times are CPU seconds, the best of three turns.
"""

import time
import tracemalloc
from functools import partial

import cv2
import numpy as np
import torch
from skimage import restoration
from threadpoolctl import threadpool_limits
from torch.nn import functional

import bapps
import distortions
from benchmarks.harness import KODAK, race, table
from distortions import Stream
from generators import Corruption, read_zoo
from generators.canvas import mirrored, random_canvas, whole, widened
from generators.networks.exact import PEAK

PATCHES, SIDE = 16, 64
SPAN = (0, SIDE)


def in_torch(network, dtype, padded):
    """The network as torch operations, from pixels that cover `span` to the patch."""
    tensors = [
        (
            torch.tensor(np.ldexp(layer.weight.astype(float), -layer.shift), dtype=dtype)
            .permute(3, 2, 0, 1)[order]
            .contiguous(memory_format=torch.channels_last),
            torch.tensor(np.ldexp(layer.bias.astype(float), -layer.shift), dtype=dtype)[order],
        )
        for layer in network.layers
        for order in [np.arange(len(layer.bias)).reshape(layer.spread**2, -1).T.ravel()]
    ]
    spans = network.spans(SPAN)
    context = widened(spans[0], 0, network.period) if padded else spans[0]

    def part(maps, start, span):
        return maps[..., span[0] - start : span[1] - start, span[0] - start : span[1] - start]

    @torch.inference_mode()
    def run(pixels):
        features = [torch.from_numpy(pixels).permute(0, 3, 1, 2).to(dtype) - 128]
        for layer, (weight, bias), span in zip(network.layers, tensors, spans[1:], strict=True):
            padding = (len(layer.weight) - layer.stride) // 2 * padded
            sums = functional.conv2d(features[-1], weight, bias, layer.stride, padding)
            if dtype == torch.float64:
                sums.round_()
            if layer.spread > 1:
                sums = functional.pixel_shuffle(sums, layer.spread)
            if not padded:
                sums = part(sums, widened(span, 0, layer.spread)[0], span)
            if layer.skip is not None:
                skipped = features[layer.skip]
                sums += skipped if padded else part(skipped, spans[layer.skip][0], span)
            if layer is not network.layers[-1]:
                features.append(sums.clamp_(0, PEAK))
        patch = part(sums, context[0], SPAN) if padded else sums
        return (patch + 128).round_().clamp_(0, 255).byte().permute(0, 2, 3, 1).numpy()

    return run, context


def race_jobs(jobs):
    contenders = {name: lambda work=work: [job() for job in work] for name, work in jobs.items()}
    return race(contenders, clock=time.process_time)


def in_fours(network, pixels):
    return np.concatenate([network(part, SPAN, SPAN) for part in np.split(pixels, PATCHES // 4)])


def networks(canvases):
    peers = {
        "torch float64, trimmed (same bytes)": (torch.float64, False),
        "torch float32, padded": (torch.float32, True),
        "torch float32, trimmed": (torch.float32, False),
    }
    jobs = {name: [] for name in ("bapps", *peers)}
    zoo = read_zoo()[::4]
    for generator in zoo:
        network, settings = generator.network, generator.settings
        corruption = Corruption(settings.corruption, settings.level)

        def inputs(span, corruption=corruption):
            return np.stack([corruption.full_size(canvas, span, span) for canvas in canvases])

        jobs["bapps"].append(partial(in_fours, network, inputs(network.reads(SPAN))))
        for name, (dtype, padded) in peers.items():
            run, context = in_torch(network, dtype, padded)
            jobs[name].append(partial(run, inputs(context)))
            error = np.abs(jobs[name][-1]() - jobs["bapps"][-1]().astype(int))
            assert error.max() == 0 if dtype == torch.float64 else error.mean() < 1, name
    seconds = race_jobs(jobs)
    table(
        "CNN generators, 64 px patches, one core",
        ["Engine", "Patches/s", "bapps is faster by"],
        [(name, len(zoo) * PATCHES / t, t / seconds["bapps"]) for name, t in seconds.items()],
    )


def contexts(recipes, canvases):
    spans = [widened(SPAN, recipe.margin) for recipe in recipes]
    return [canvases[at % PATCHES](span, span).copy() for at, span in enumerate(spans)]


def restoring(recipes, canvases):
    margins = [recipe.margin for recipe in recipes]
    return partial(distortions.apply_many, recipes, contexts(recipes, canvases), margins)


def deblurring(canvases):
    peers = {
        "wiener": lambda plane, psf, values: restoration.wiener(plane, psf, values["balance"]),
        "richardson_lucy": lambda plane, psf, values: restoration.richardson_lucy(
            plane, psf, values["iterations"]
        ),
    }
    rows = []
    for name, peer in peers.items():
        solver, jobs = distortions.get(name), {"ours": [], "peer": []}
        recipes = list(map(solver.sample, range(32)))
        for recipe, context in zip(recipes, contexts(recipes, canvases), strict=True):
            values = recipe.steps[0].parameters
            corruption = Corruption(*map(values.pop, ("corruption", "level", "seed")))
            blurred = corruption.degraded(mirrored(context), *whole(context, corruption.radius))
            psf = corruption.kernel[::-1, ::-1] / corruption.kernel.sum()
            jobs["ours"].append(partial(solver.restore, blurred, corruption, **values))
            for plane in cv2.split(blurred / np.float32(255)):
                jobs["peer"].append(partial(peer, plane, psf, values))
        ours, theirs = race_jobs(jobs).values()
        rows.append((name, len(recipes) / ours, len(recipes) / theirs, theirs / ours))
    table("Deblurring, patches/s, one core", ["Method", "bapps", "scikit-image", "Ratio"], rows)


def subsets(canvases, count=768):
    rows = []
    for name in ("cnn", "cnn_jnd", "superres", "deblur", "color"):
        work = restoring(list(map(distortions.get(name).sample, range(count))), canvases)
        rows.append((name, count / race({name: work}, 2, time.process_time)[name]))
    table("Whole recipes, corruption included, one core", ["Distortion", "Patches/s"], rows)


def large_images(photo):
    recipe, rows = distortions.get("cnn", generator="001-denoise").sample(0), []
    for height, width in ((949, 1265), (3000, 4000)):
        image = cv2.resize(photo, (width, height))
        tracemalloc.start()
        seconds = race({"": partial(recipe, image)}, 1, time.process_time)[""]
        working = tracemalloc.get_traced_memory()[1] - image.nbytes
        tracemalloc.stop()
        rows.append((f"{width}×{height}", seconds, working / 1e6))
    table("The denoiser on large images", ["Image", "Seconds", "MB beside the result"], rows)


def main():
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    photos = [bapps.read_photo(path) for path in sorted(KODAK.glob("*.png"))[-6:]]
    stream = Stream("benchmark")
    canvases = [random_canvas(photos, SIDE, stream) for _ in range(PATCHES)]
    with threadpool_limits(1):
        networks(canvases)
        deblurring(canvases)
        subsets(canvases)
        large_images(photos[0])


if __name__ == "__main__":
    main()
