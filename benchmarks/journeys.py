"""The steps of a project, through the command line and Python, on ever larger inputs.

The usual size is 4,720 rows, that of a validation subset of BAPPS. Each line is a process of its
own, run once. A command is timed whole. Python is timed after importing torch, which the caller's
program would have loaded anyway. Labels are a model's.

    python -m benchmarks.journeys [rows] [paper] [files] [networks] [vae] [transform]
"""

import sys
from pathlib import Path

from PIL import Image

from benchmarks.harness import BAPPS, KODAK, SHARED, Cost, growth, needed, run

PHOTOS = SHARED / "data" / "cid22"
TIMED = """import os, sys, time
import bapps, distortions, generators, numpy as np, torch
os.chdir(sys.argv[1])
{setup}
start = time.perf_counter()
{call}
print(time.perf_counter() - start)"""
NETWORK = """from torch import manual_seed, nn
def make_net():
    manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 32, 4, 2, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1), nn.ReLU(),
        nn.ConvTranspose2d(32, 3, 4, 2, 1), nn.Sigmoid(),
    )
"""
BACKBONE = """from torch import nn
from bapps.metrics import Backbone
class Mine(Backbone):
    channels, min_size = (16, 32), 8
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 16, 4, 4), nn.Conv2d(16, 32, 3, 2)
    def forward(self, images):
        first = self.first(images).relu()
        return [first, self.second(first).relu()]
"""
LOAD = "ds = bapps.load('data', labels='model:l2')"
SELECT = f"{LOAD}; tenth = ds.select(ds.to_pandas().nlargest(len(ds) // 10, 'p0_severity'))"
SERVE = """import subprocess, requests, socket
port = socket.create_server(('127.0.0.1', 0)).getsockname()[1]
options = f'study serve data --compare l2 ssim --budget 500 --port {port}'.split()"""
FIRST_SESSION = """
server = subprocess.Popen([sys.executable, '-m', 'bapps', *options], stdout=sys.stderr)
while server.poll() is None:
    try:
        who = {'participant': 'script', 'consent': True}
        requests.post(f'http://127.0.0.1:{port}/api/join', json=who).raise_for_status()
        break
    except requests.ConnectionError:
        time.sleep(0.05)
assert server.poll() is None
server.terminate()"""


def python(work: Path, call: str, setup: str = "") -> Cost:
    cost = run(sys.executable, "-c", TIMED.format(setup=setup, call=call), work)
    return cost._replace(seconds=float(cost.output.split()[-1]))


def manifest(work: Path, rows: int, distortion: str) -> Path:
    (work / "net.py").write_text(NETWORK)
    subset = f'[subsets."2afc/val/mine"]\nrows = {rows}\ndistortion = {distortion}'
    (work / "manifest.toml").write_text(f'photos = "{PHOTOS}"\nplugins = ["net.py"]\n{subset}')
    return work / "manifest.toml"


def on_rows(work: Path, rows: int) -> dict[str, Cost]:
    data, labels = work / "data", ("--labels", "model:l2")
    run(*BAPPS, "build", manifest(work, rows, '"traditional"'), "-o", data, "--no-validate")
    run(*BAPPS, "label", data, "-m", "l2")
    by = "--by", "distortion", "--by", "severity"
    arrays = f"""{LOAD}; some = [ds[at] for at in range(100)]
rows = (some[at % 100] | {{'id': at}} for at in range(len(ds)))"""
    return {
        "`bapps.write`": python(
            work, "bapps.write('written', '2afc/val/w', rows, labels='model:l2')", arrays
        ),
        "`bapps.load`": python(work, LOAD),
        "`ds.to_pandas()`": python(work, "ds.to_pandas()", LOAD),
        "`ds.select(ids).show()`": python(
            work, "ds.select(ids).show()", f"{LOAD}; ids = ds.rows.ids()[::10]"
        ),
        "`bapps.export` of a tenth": python(work, "bapps.export(tenth, 'tenth')", SELECT),
        "`bapps.report` of a tenth": python(work, "bapps.report(tenth, 'tenth.html')", SELECT),
        "`bapps eval -m ssim gmsd --by …`": run(
            *BAPPS, "eval", data, "-m", "ssim", "gmsd", *labels, *by
        ),
        "`bapps.evaluate`, the same": python(
            work, "bapps.evaluate(['ssim', 'gmsd'], ds, by=['distortion', 'severity'])", LOAD
        ),
        "`bapps train --mode lin`": run(
            *BAPPS, "train", data, *labels, "-o", work / "lin.safetensors"
        ),
        "`bapps.train`, with real BAPPS beside": python(
            work, f"bapps.train([ds, '{SHARED}/data/bapps-sample'], 'both.safetensors')", LOAD
        ),
        "`bapps eval` of that metric": run(
            *BAPPS, "eval", data, "-m", work / "lin.safetensors", *labels
        ),
        "`bapps study serve --compare`, to a first session": python(work, FIRST_SESSION, SERVE),
        "`bapps study status`": run(*BAPPS, "study", "status", data),
    }


def for_a_paper(work: Path, rows: int) -> dict[str, Cost]:
    data, labels = work / "data", ("--labels", "model:l2")
    run(*BAPPS, "build", manifest(work, rows, '"traditional"'), "-o", data, "--no-validate")
    run(*BAPPS, "label", data, "-m", "l2")
    (work / "mine.py").write_text(BACKBONE)
    own, trained = ("--backbone", f"{work}/mine.py:Mine"), work / "mine.safetensors"
    scored = f"{LOAD}; result = bapps.evaluate(['ssim', 'gmsd'], ds)"
    return {
        "`bapps train`, `lin` on a backbone of one's own": run(
            *BAPPS, "train", data, *labels, *own, "-o", trained
        ),
        "`bapps.train`, an epoch of `tune` on it": python(
            work, "bapps.train(ds, 't', backbone=Mine(), mode='tune', epochs=1)", BACKBONE + LOAD
        ),
        "`bapps eval` of that metric": run(*BAPPS, "eval", data, *labels, *own, "-m", trained),
        "`table()`, `to_pandas()` and `failures().show()`": python(
            work, "result.table(), result.to_pandas(), result.failures('ssim').show()", scored
        ),
    }


def on_files(work: Path, count: int) -> dict[str, Cost]:
    """Pairs of 384×256 px with opinion scores, and a line for each of ten responses on each."""
    photos = [Image.open(path).reduce(2) for path in sorted(KODAK.glob("*.png"))]
    photos = [photo for photo in photos if photo.width > photo.height]
    scores, responses = ["reference,distorted,score"], ["observer,ref,left,right,choice"]
    for folder in ("truths", "outputs"):
        (work / folder).mkdir()
    for number in range(count):
        which, quality = number % len(photos), 5 + number % 89
        photos[which].save(work / f"truths/{number}.bmp")
        photos[which].save(work / f"outputs/{number}_x4.jpg", quality=quality)
        pair = f"truths/{which}.bmp,outputs/{number}_x4.jpg"
        scores.append(f"{pair},{quality}")
        responses += [f"{who},{pair},truths/{number}.bmp,right" for who in range(10)]
    (work / "scores.csv").write_text("\n".join(scores))
    (work / "votes.csv").write_text("\n".join(responses))
    folders, metrics = (work / "truths", work / "outputs"), ("-m", "psnr", "ssim")
    return {
        "`bapps distance --luma --shave 4`": run(
            *BAPPS, "distance", *folders, *metrics, "--luma", "--shave", 4
        ),
        "`bapps.distance`, the same": python(
            work, "bapps.distance('truths', 'outputs', ['psnr', 'ssim'], luma=True, shave=4)"
        ),
        "`bapps correlate`": run(*BAPPS, "correlate", work / "scores.csv", *metrics),
        "`bapps.correlate`": python(work, "bapps.correlate(['psnr', 'ssim'], 'scores.csv')"),
        "`bapps import` of responses": run(
            *BAPPS, "import", work / "votes.csv", "-o", work / "rows", "--labels", "model:script"
        ),
        "`bapps.import_dataset`, the same": python(
            work, "bapps.import_dataset('votes.csv', 'again', labels='model:script')"
        ),
    }


def on_networks(work: Path, rows: int) -> dict[str, Cost]:
    def built(name: str, distortion: str) -> Cost:
        file = manifest(work, rows, distortion)
        return run(*BAPPS, "build", file, "-o", work / name, "--no-validate")

    def chained(options: str) -> str:
        return f'{{ chain = [{{ name = "module", network = "make_net"{options} }}, "jpeg"] }}'

    setup = f"""{NETWORK}
mine = generators.from_module(make_net(), context=6) >> distortions.get('jpeg')
subsets = {{'2afc/val/mine': {{'rows': {rows}, 'distortion': mine}}}}"""
    replay = "--replay", "--photos", PHOTOS, "--plugin", work / "net.py"
    return {
        "`bapps build`, a module on tiles": built("tiles", chained("")),
        "`bapps build`, a module with `context`": built("context", chained(", context = 6")),
        "`bapps.build`, the same": python(
            work, f"bapps.build({{'subsets': subsets}}, 'python', photos='{PHOTOS}')", setup
        ),
        "`bapps verify --replay` of it": run(*BAPPS, "verify", work / "context", *replay),
        "`bapps build`, `codecs`": built("codecs", '"codecs"'),
        "`bapps build`, `realesrgan`": built("realesrgan", '"realesrgan"'),
    }


def on_vae(work: Path, rows: int) -> dict[str, Cost]:
    file = manifest(work, rows, '{ name = "vae", model = "stabilityai/sd-vae-ft-mse" }')
    return {
        "`bapps build`": run(*BAPPS, "build", file, "-o", work / "command", "--no-validate"),
        "`bapps.build`": python(work, "bapps.build('manifest.toml', 'python')"),
    }


def on_images(work: Path, side: int) -> dict[str, Cost]:
    def transformed(distortion: str) -> Cost:
        setup = f"""photo = torch.tensor(bapps.read_photo('{KODAK}/kodim01.png')).permute(2, 0, 1)
images = photo.tile(16, 1, 2, 2)[..., :{side}, :{side}] / 255
transform = distortions.Transform(distortions.get('{distortion}'))
torch.manual_seed(0); transform(images); torch.manual_seed(0)"""
        return python(work, "transform(images)", setup)

    return {f"`Transform` of `{name}`": transformed(name) for name in ("traditional", "realesrgan")}


def main() -> None:
    needed(PHOTOS)
    parts = {
        "rows": ("Rows of 64 px", on_rows, (472, 4_720, 47_200)),
        "paper": ("A metric of one's own, on rows of 64 px", for_a_paper, (472, 4_720, 47_200)),
        "files": ("Pairs of image files", on_files, (20, 200, 2_000)),
        "networks": ("Rows from networks and codecs", on_networks, (472, 4_720, 47_200)),
        "vae": ("Rows from Stable Diffusion's autoencoder", on_vae, (16, 160)),
        "transform": ("A batch of 16 float images, by their side", on_images, (64, 256, 810)),
    }
    for name in sys.argv[1:] or parts:
        growth(*parts[name])


if __name__ == "__main__":
    main()
