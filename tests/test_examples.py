"""The examples, the guides and the README, run from a built wheel and outside the checkout."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import bapps
from bapps.learning.checkpoint import read_record
from bapps.store.folder import Store
from tests.hub import Hub

CHECKOUT = Path(__file__).parents[1]
EXAMPLES, GUIDES = CHECKOUT / "examples", CHECKOUT / "docs/guides"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment in which the wheel comes before the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    build = "build", "--wheel", "--no-isolation", "--outdir", folder, CHECKOUT
    subprocess.run([sys.executable, "-m", *build], check=True, capture_output=True)
    install = "pip", "install", "--no-deps", "--target", folder / "site", *folder.glob("*.whl")
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return {"PYTHONPATH": str(folder / "site"), "PATH": path}


@pytest.fixture
def run(installed, tmp_path):
    def run(*command, environment=os.environ):
        options = {"cwd": tmp_path, "env": {**environment, **installed}, "text": True}
        result = subprocess.run(list(map(str, command)), capture_output=True, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


# A script stands in for the people who would open the link, until no row wants a vote.
SERVE_AND_VOTE = """{serve} --port {port} & server=$!
trap 'kill $server' EXIT
curl -s -o /dev/null --retry 120 --retry-delay 1 --retry-connrefused http://127.0.0.1:{port}/
python {voter} http://127.0.0.1:{port}"""


def as_program(page, folder):
    """A page's blocks as one Python program. A block that starts with a file's name is that file.

    Installing, downloading BAPPS and logging in are left out: the test supplies what they would.
    """
    program = ["import subprocess"]
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.S):
        if name := re.match(r"# (\S+\.\w+)\n", code):
            (folder / name[1]).write_text(code)
        elif language == "python":
            program.append(code)
        else:
            code = re.sub(r"(?m)^(make|pip|hf|bapps download) .*", "", code)
            if serve := re.search(r"bapps study serve [^#\n]*", code):
                voter = EXAMPLES / "own_dataset" / "scripted_voter.py"
                code = SERVE_AND_VOTE.format(serve=serve[0], port=free_port(), voter=voter)
            program.append(f"subprocess.run(['bash', '-ec', {code!r}], check=True)")
    assert len(program) > 3
    return "python", "-c", "\n".join(program)


def test_the_wheel_is_what_runs(run, installed):
    code = "import bapps.building.manifest as m; print(m.shipped_manifests()['demo'])"
    assert run("python", "-c", code).startswith(installed["PYTHONPATH"])


def test_the_readmes_snippets(run, tmp_path, kodak, shared):
    (tmp_path / "photos").symlink_to(kodak)
    (tmp_path / "dataset").symlink_to(shared / "data" / "bapps-sample")
    demo = run("bapps", "build", "demo", "-o", "out")
    assert all(word in demo for word in ("lpips-vgg", "mini", "agree", "out/contact-sheet.png"))
    run(*as_program(CHECKOUT / "README.md", tmp_path))


def test_the_guide_to_a_new_metric(run, tmp_path, shared):
    (tmp_path / "original").symlink_to(shared / "data" / "bapps-sample")
    run("python", shared / "data/rated/make_tid2013.py", "tid2013")
    scores = tmp_path / "tid2013/mos_with_names.txt"
    scores.write_text("\n".join(scores.read_text().splitlines()[:30:2]))
    printed = run(*as_program(GUIDES / "new-metric.md", tmp_path))
    assert all(word in printed for word in ("frameinterp", "mine.safetensors", "srcc"))
    assert "DINOv2, early taps" in (tmp_path / "scores.tex").read_text()
    assert Image.open(tmp_path / "failures.png").width > 192


def test_the_guide_to_ones_own_domain(run, tmp_path, kodak):
    (tmp_path / "photos").symlink_to(kodak)
    with Hub(tmp_path / "hub") as hub:
        run(*as_program(GUIDES / "own-domain.md", tmp_path), environment=hub.environment)
        code = "import bapps; print(bapps.load('hf://datasets/user/domain', '2afc/val').labelled())"
        assert "100 rows" in run("python", "-c", code, environment=hub.environment)
    assert read_record(tmp_path / "domain.safetensors")["data"]["training"]["rows"] == 300


def test_the_guide_to_super_resolution(run, tmp_path, kodak):
    for number, photo in enumerate(sorted(kodak.glob("*.png"))[:6]):
        folder = tmp_path / ("train" if number < 4 else "val")
        folder.mkdir(exist_ok=True)
        Image.open(photo).crop((100, 100, 303, 250)).save(folder / photo.name)
    printed = run(*as_program(GUIDES / "super-resolution.md", tmp_path))
    assert all(word in printed for word in ("kodim06", "dB", "mean"))


def test_selecting_and_scoring_in_python_alone(run, tmp_path):
    assert "model-labelled" in run("python", EXAMPLES / "select_and_score.py")
    table = bapps.load(tmp_path / "strongest-blurs", labels="model:mini").to_pandas()
    assert len(table) == 60
    assert table.p0_operators.str.contains("blur").all()
    assert (tmp_path / "strongest-blurs.png").is_file()


def test_a_dataset_of_ones_own(run, tmp_path, kodak):
    script = EXAMPLES / "own_dataset" / "run.sh"
    assert "model-labelled" in run("bash", script, kodak, free_port())
    rows = bapps.load(tmp_path / "mine", labels="model:scripted").rows
    assert (len(rows), len(rows.labelled())) == (160, 80)
    recipes = " ".join(rows.provenance_json(range(160)))
    assert "scanlines" in recipes
    assert "sharp_linear" in recipes


def test_publishing_and_regenerating(run, tmp_path, kodak):
    with Hub(tmp_path / "hub") as hub:
        script = EXAMPLES / "publish_and_regenerate.sh"
        printed = run("bash", script, kodak, "user/name", environment=hub.environment)
    assert "Dataset(45 rows" in printed
    assert (
        Store(tmp_path / "first").index.fingerprint == Store(tmp_path / "second").index.fingerprint
    )
