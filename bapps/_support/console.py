"""Progress and notes. They go to standard error, so that results can be piped."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

_REDRAW_SECONDS = 0.25

# Markup is off because messages quote file names, which may hold brackets.
results = Console(markup=False, highlight=False, emoji=False)
notes = Console(stderr=True, markup=False, highlight=False, emoji=False)


def note(message: str) -> None:
    notes.print(message, soft_wrap=True)


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a bar, and yield the function that advances it."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    bar = Progress(
        *columns,
        console=notes,
        refresh_per_second=1 / _REDRAW_SECONDS,
        redirect_stdout=False,
        disable=notes.is_jupyter,
    )
    task = bar.add_task(label, total=total)
    advance = functools.partial(bar.advance, task)
    if notes.is_jupyter:
        yield from _in_notebook(bar, advance)
    else:
        with bar:
            yield advance


def _in_notebook(bar: Progress, advance: Callable[[int], None]) -> Iterator[Callable[[int], None]]:
    """rich would need ipywidgets to redraw the bar. A notebook can replace an output without it."""
    from IPython.display import display

    output, drawn = display(bar, display_id=True), time.monotonic()

    def advance_and_draw(steps: int) -> None:
        nonlocal drawn
        advance(steps)
        if time.monotonic() > drawn + _REDRAW_SECONDS:
            output.update(bar)
            drawn = time.monotonic()

    yield advance_and_draw
    output.update(bar)


def aligned(lines: Sequence[Sequence[str]]) -> str:
    """Lay out columns without ever cutting or wrapping a figure, whatever the terminal's width."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
