"""Compare this Python's bytes with another's: `make test-arm` and `make test-opencv4` call this."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image

from tests.photos.test_reading import prophoto_profile


def write_photos(folder):
    """A PNG, a sideways JPEG, a JPEG large enough for a reduced decode, a grey one, and so on."""
    Image.fromarray(skimage.data.astronaut()).save(folder / "astronaut.png")
    Image.fromarray(skimage.data.astronaut()[40:460, 60:500]).save(folder / "crop.jpg")
    Image.fromarray(skimage.data.camera()).save(folder / "camera.png")
    sideways = Image.Exif()
    sideways[0x0112] = 6
    Image.fromarray(skimage.data.chelsea()).save(folder / "chelsea.jpg", exif=sideways)
    Image.fromarray(skimage.data.coffee()).resize((2403, 1601)).save(folder / "coffee.jpg")
    Image.fromarray(skimage.data.rocket()).save(folder / "rocket.webp")
    colours = np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)
    Image.fromarray(colours).save(folder / "wide gamut.png", icc_profile=prophoto_profile())


def fingerprints(python, photos):
    command = [*python, "-m", "tests.portability.fingerprints", photos]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="+", help="The command that starts the other Python.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder))
        here, there = (fingerprints(each, folder) for each in ([sys.executable], options.python))
    different = [name for name in here | there if here.get(name) != there.get(name)]
    print(f"{len(here)} compared, {len(different)} different", *different, sep="\n")
    sys.exit(bool(different))


if __name__ == "__main__":
    main()
