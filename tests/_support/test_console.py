import nbformat
from nbclient import NotebookClient

CELL = """
import sys
sys.modules["ipywidgets"] = None
from bapps._support.console import progress
with progress("Counting", 7) as advance:
    for _ in range(7):
        advance(1)
"""


def test_a_notebook_without_ipywidgets_shows_progress_and_no_warning():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    [output] = NotebookClient(notebook, timeout=60).execute().cells[0].outputs
    assert "Counting" in output.data["text/plain"]
    assert "7/7" in output.data["text/plain"]
