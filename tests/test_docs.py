import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bapps
import distortions
import generators

CHECKOUT = Path(__file__).parents[1]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


PUBLIC = {
    f"{package.__name__}.{name}": member
    for package in (bapps, bapps.evaluation, bapps.metrics, bapps.study, distortions, generators)
    for name in package.__all__
    if not inspect.ismodule(member := getattr(package, name))
}


def test_every_public_name_is_listed():
    listed = (CHECKOUT / "docs/python.md").read_text()
    shown = {id(member) for name, member in PUBLIC.items() if f"`{name}`" in listed}
    assert [name for name, member in PUBLIC.items() if id(member) not in shown] == []


def test_every_public_function_has_its_arguments_its_result_and_an_example():
    lacking = []
    for name, function in PUBLIC.items():
        if inspect.isfunction(function):
            signature, text = inspect.signature(function), inspect.getdoc(function)
            wanted = [">>>", *(rf"\b{argument}\b[\w, *]*:" for argument in signature.parameters)]
            wanted += [] if signature.return_annotation is None else ["Returns:"]
            lacking += [(name, part) for part in wanted if not re.search(part, text)]
    assert lacking == []


def test_every_name_in_the_manual_is_reached_by_a_plain_import():
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/**/*.md")]
    pattern = r"(?<![\w/.(-])(?:bapps|distortions|generators)(?:\.\w+)+"
    names = {name for page in pages for name in re.findall(pattern, page.read_text())}
    files = {name for name in names if name.endswith((".md", ".py", ".tgz", ".webp"))}
    code = "\n".join(["import bapps, distortions, generators", *sorted(names - files)])
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
