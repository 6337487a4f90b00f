"""Print, as JSON, a hash of everything that must be the same on every machine.

Usage: python -m tests.portability.fingerprints PHOTOS

It finds the operators, solvers, presets and networks by itself. It runs under emulation, so its
inputs are small, and it imports neither torch nor scikit-image.
"""

import hashlib
import json
import sys
import tempfile
from itertools import chain
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

import bapps
import distortions
import generators
from distortions import Recipe
from generators.interpolation import METHODS, along_flow
from tests.distortions.probes import exact_operators, exact_presets, varied_steps

MANIFEST = """
splits = { train = 2, val = 1 }
subsets."2afc/train/a" = { rows = 48, distortion = { one_of = ["jpeg", "gaussian_noise"] } }
subsets."jnd/val/b" = { rows = 16, distortion = "gaussian_blur" }
"""


def digest(*parts):
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def results(distortion, recipes, images):
    """A hash of each recipe and its result, with the images taken in turn."""
    distortions.check_known_bytes(distortion)
    parts = (
        recipe.to_json().encode() + recipe(images[at % len(images)]).tobytes()
        for at, recipe in enumerate(recipes)
    )
    return digest(*parts)


def of_distortions(photo):
    harsh = np.frombuffer(hashlib.shake_128(b"harsh").digest(48 * 45 * 3), np.uint8)
    images = [photo[100:164, 190:254], photo[300:337, 100:153], harsh.reshape(48, 45, 3)]
    for name, cls in exact_operators().items():
        recipes = [Recipe((step,)) for step in varied_steps(cls, at_least=9)]
        yield name, results(cls(), recipes, images)
        if name in distortions.names() and not cls.libraries:  # Large images take other code.
            yield f"{name} on a large image", results(cls(), recipes[4:5], [photo])
    for name in exact_presets():
        preset = distortions.get(name)
        yield f"preset {name}", results(preset, map(preset.sample, range(12)), images)


def of_networks(photo):
    for path in sorted(Path(generators.__file__).parent.rglob("*.safetensors")):
        generator = generators.Generator.read(path)
        network = generators.Cnn(sha256=generator.sha256)
        patch = np.ascontiguousarray(photo[120:136, 200:216])
        yield f"network {path.parent.name}/{path.stem}", digest(network(patch, seed=0).tobytes())


def of_interpolation(photo):
    before, after = photo[100:148, 200:248].copy(), photo[102:150, 197:245].copy()
    for name, method in METHODS.items():
        if getattr(method, "func", None) is not along_flow:  # Optical flow is not exact.
            yield f"interpolation {name}", digest(method(before, after).tobytes())


def of_a_build(photos):
    """Decoding, the grouping into scenes, and each row's scale and box."""
    for path in sorted(photos.iterdir()):
        yield f"decoding {path.name}", digest(bapps.read_photo(path).tobytes())
    with tempfile.TemporaryDirectory() as folder:
        manifest, out = Path(folder, "manifest.toml"), Path(folder, "out")
        manifest.write_text(MANIFEST)
        record = bapps.build(manifest, out, photos=photos, workers=1).index.record
        for name, pool in record.pools.items():
            yield f"build: the photos of {name}", digest(pool.model_dump_json().encode())
        for shard in sorted(out.glob("shards/**/*.h5")):
            with h5py.File(shard) as file:
                for column, values in file.items():
                    stored = values[()]
                    content = b"".join(stored) if stored.dtype == object else stored.tobytes()
                    yield f"build: {column} of {shard.parent.name}/{shard.name}", digest(content)


if __name__ == "__main__":
    photos = Path(sys.argv[1])
    photo = np.asarray(Image.open(photos / "astronaut.png"))
    parts = of_distortions(photo), of_networks(photo), of_interpolation(photo), of_a_build(photos)
    print(json.dumps(dict(chain(*parts))))
