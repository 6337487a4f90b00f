"""How often two pictures of one scene are grouped, how often two scenes are, and at what cost.

The settings were chosen on every other CID22 photo. The pairs here are made from the rest, and from
three other sets. All pictures of a line are grouped at once, after JPEG at quality 80.
"""

import io
import resource
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from bapps.photos.finding import find_photos
from bapps.photos.grouping import group_by_scene
from bapps.photos.reading import read_photo
from bapps.photos.signatures import Signature
from benchmarks.harness import BAPPS, KODAK, SHARED, run, table

CID22 = SHARED / "data" / "cid22"
MATE = Path("/usr/share/backgrounds/mate/nature")
OPENCV = Path("/usr/share/doc/opencv-doc/examples/data")
REAL_PAIRS = {
    name: [OPENCV / first, OPENCV / second]
    for name, first, second in [
        ("Two frames, with people moving", "basketball1.png", "basketball2.png"),
        ("Two frames, with objects moving", "rubberwhale1.png", "rubberwhale2.png"),
        ("Stereo", "aloeL.jpg", "aloeR.jpg"),
        ("A street from two places", "leuvenA.jpg", "leuvenB.jpg"),
        ("A wall from two angles", "graf1.png", "graf3.png"),
    ]
}
MANIFEST = """
size = 32
subsets."2afc/train/a" = { rows = 2000, distortion = "jpeg" }
subsets."2afc/val/a" = { rows = 400, distortion = "jpeg" }
"""

RANDOM = np.random.default_rng(2)


def cropped(photo: Image.Image, across: float, down: float) -> Image.Image:
    width, height = round(photo.width * across), round(photo.height * down)
    left, top = RANDOM.integers([photo.width - width + 1, photo.height - height + 1])
    return photo.crop((left, top, left + width, top + height))


def exposed(photo: Image.Image, gain: float, gamma: float = 1) -> Image.Image:
    return photo.point(lambda level: min(255, round(gain * 255 * (level / 255) ** gamma)))


def handheld(photo: Image.Image) -> Image.Image:
    tilted = photo.rotate(RANDOM.uniform(-5, 5), Image.Resampling.BILINEAR)
    framed = exposed(cropped(tilted, 0.85, 0.85), RANDOM.uniform(0.7, 1.3))
    noise = RANDOM.normal(0, 4, (framed.height, framed.width, 1))
    return Image.fromarray(np.clip(np.asarray(framed) + noise, 0, 255).astype(np.uint8))


def branded(photo: Image.Image) -> Image.Image:
    """With the same logo and frame as every other."""
    square = photo.resize((512, 512))
    pen = ImageDraw.Draw(square)
    pen.rectangle((0, 0, 511, 511), outline="white", width=16)
    pen.rectangle((300, 420, 490, 490), "black")
    pen.text((310, 430), "@Studio", "white", font_size=44)
    return square


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Burst: moved by up to 10%": lambda photo: cropped(photo, 0.9, 0.9),
    "Burst: moved, tilted by up to 5°, exposed anew, noisy": handheld,
    "Crop: three quarters of the height": lambda photo: cropped(photo, 1, 0.75),
    "Crop: half of the area": lambda photo: cropped(photo, 0.71, 0.71),
    "Crop: a quarter of the area": lambda photo: cropped(photo, 0.5, 0.5),
    "1.4 times as bright": lambda photo: exposed(photo, 1.4),
    "Twice as bright": lambda photo: exposed(photo, 2),
    "Darker, by a curve": lambda photo: exposed(photo, 0.8, 1.8),
    "Turned and cropped": lambda photo: cropped(photo.rotate(90, expand=True), 0.9, 0.8),
    "Squashed to 200×200": lambda photo: photo.resize((200, 200)),
}


def signed(photo: Image.Image) -> str:
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=80)
    return Signature.of(np.asarray(Image.open(file))).to_text()


def opened(paths: list[Path]) -> Iterator[Image.Image]:
    for path in paths:
        photo = Image.fromarray(read_photo(path))
        yield photo.reduce(max(1, min(photo.size) // 400))


def merged(signatures: list[str]) -> str:
    count = sum(size for size in Counter(group_by_scene(signatures)).values() if size > 1)
    return f"{count} of {len(signatures)}"


def accuracy() -> None:
    sets = {
        "CID22": find_photos(CID22)[1::2],
        "Kodak": find_photos(KODAK),
        "CLIC": find_photos(SHARED / "data" / "clic"),
        "mate": find_photos(MATE),
    }
    photos = [photo for paths in sets.values() for photo in opened(paths)]
    originals = [signed(photo) for photo in photos]
    ends = np.cumsum([len(paths) for paths in sets.values()])[:-1]
    rows = []
    for name, change in CHANGES.items():
        scenes = group_by_scene(originals + [signed(change(photo)) for photo in photos])
        together = np.equal(*np.split(np.array(scenes), 2))
        rows.append(
            [name, *(f"{part.mean():.1%}" for part in [together, *np.split(together, ends)])]
        )
    header = ["The second picture", "All", *(f"{name}, {len(p)}" for name, p in sets.items())]
    table("Pairs that are put in one scene", header, rows)
    shots = [[signed(photo) for photo in opened(paths)] for paths in REAL_PAIRS.values()]
    scenes = group_by_scene(originals + [text for pair in shots for text in pair])
    pairs = np.reshape(scenes[len(originals) :], (-1, 2))
    rows = [
        [name, "yes" if a == b else "no"] for name, (a, b) in zip(REAL_PAIRS, pairs, strict=True)
    ]
    table("Real pairs of shots, from OpenCV's samples", ["Pair", "One scene"], rows)
    every = list(opened(find_photos(CID22)))
    rows = [
        ["As they are", merged([signed(photo) for photo in every])],
        ["All with one logo and frame", merged([signed(branded(photo)) for photo in every])],
    ]
    table("CID22 photos that are put in a scene with another", ["Photos", "Merged"], rows)


def tiles() -> None:
    """Lossless tiles of ten CLIC photos, cut as BasicSR cuts them."""
    photos = [read_photo(path) for path in find_photos(SHARED / "data" / "clic")[:10]]
    rows = []
    for side, stride in (480, 240), (400, 300), (480, 200):
        signatures = []
        for photo in photos:
            tops, lefts = ({*range(0, n - side, stride), n - side} for n in photo.shape[:2])
            parts = (photo[top : top + side, left : left + side] for top in tops for left in lefts)
            signatures += [Signature.of(part).to_text() for part in parts]
        rows.append([side, stride, len(signatures), len(set(group_by_scene(signatures)))])
    table("Tiles of ten photos", ["Side", "Stride", "Tiles", "Scenes"], rows)


def cost(counts: tuple[int, ...] = (2_000, 20_000)) -> None:
    """CPU time of all processes, on small photos of which no two are alike."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        manifest, photos = Path(folder, "manifest.toml"), Path(folder, "photos")
        manifest.write_text(MANIFEST)
        photos.mkdir()
        for done, count in zip((0, *counts), counts, strict=False):
            for number in range(done, count):
                blobs = Image.fromarray(RANDOM.integers(0, 256, (24, 32, 3), np.uint8))
                blobs.resize((128, 96)).save(photos / f"{number}.jpg")
            out, scale = Path(folder, str(count)), count / counts[0]
            options = "--photos", photos, "--scale", scale, "--no-validate", "--workers", 1
            seconds = (
                cpu_seconds("build", manifest, "-o", out, *options),
                cpu_seconds("verify", out),
            )
            rows.append([count, *seconds])
    table("CPU seconds", ["Photos", "`build`", "`verify`"], rows)


def cpu_seconds(*command: object) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run(*BAPPS, *command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parts = {"accuracy": accuracy, "tiles": tiles, "cost": cost}
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
