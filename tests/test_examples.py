"""The examples and the README's snippets, run from a built wheel and outside the checkout."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import bapps
from bapps.store.folder import Store
from tests.hub import Hub

CHECKOUT = Path(__file__).parents[1]
EXAMPLES = CHECKOUT / "examples"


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


def test_the_wheel_is_what_runs(run, installed):
    code = "import bapps.building.manifest as m; print(m.shipped_manifests()['demo'])"
    assert run("python", "-c", code).startswith(installed["PYTHONPATH"])


def test_the_readmes_snippets(run, tmp_path, kodak, shared):
    """Only `make` and `pip` are not run: they are what set up this test."""
    (tmp_path / "photos").symlink_to(kodak)
    (tmp_path / "dataset").symlink_to(shared / "data" / "bapps-sample")
    demo = run("bapps", "build", "demo", "-o", "out")
    assert all(word in demo for word in ("lpips-vgg", "mini", "agree", "out/contact-sheet.png"))
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.S)
    assert {language for language, _ in blocks} == {"sh", "python"}
    for language, code in blocks:
        if language == "python":
            run("python", "-c", code)
        else:
            run("bash", "-ec", re.sub(r"(?m)^(make|pip) .*", "", code))


def test_scoring_a_metric_of_ones_own(run, shared):
    printed = run("python", EXAMPLES / "score_my_metric.py", shared / "data" / "bapps-sample")
    assert all(word in printed for word in ("mine", "lpips-alex", "frameinterp", "published"))


def test_selecting_and_scoring_in_python_alone(run, tmp_path):
    assert "model-labelled" in run("python", EXAMPLES / "select_and_score.py")
    table = bapps.load(tmp_path / "strongest-blurs", labels="model:mini").to_pandas()
    assert len(table) == 60
    assert table.p0_operators.str.contains("blur").all()
    assert (tmp_path / "strongest-blurs.png").is_file()


def test_a_dataset_of_ones_own(run, tmp_path, kodak):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    assert "model-labelled" in run("bash", EXAMPLES / "own_dataset" / "run.sh", kodak, port)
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
