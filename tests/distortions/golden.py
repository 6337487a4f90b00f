"""A hash of what the first version of each operator draws and makes.

After adding an operator: python -m tests.distortions.golden > tests/distortions/golden.json
No hash that is already there may change.
"""

import hashlib
import json

import numpy as np
import skimage.data

import distortions
from distortions.registry import shipped_names
from distortions.spec import from_stored_spec


def hashes():
    photo = skimage.data.astronaut()
    harsh = np.frombuffer(hashlib.shake_128(b"harsh").digest(48 * 45 * 3), np.uint8)
    small = [photo[100:164, 190:254], photo[300:337, 100:153], harsh.reshape(48, 45, 3)]
    found = {}
    for name in [*shipped_names(), "traditional", "traditional_jnd"]:
        digest = hashlib.sha256()
        for seed, image in enumerate([photo[:310, :302], *small * 4]):
            recipe = from_stored_spec(name).sample(seed)
            digest.update(recipe.to_json().encode() + recipe(image).tobytes())
        found[name] = digest.hexdigest()[:16]
    return found


if __name__ == "__main__":
    print(json.dumps({"versions": distortions.codec_versions(), "hashes": hashes()}, indent=1))
