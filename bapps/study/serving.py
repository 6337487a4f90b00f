"""Running the study server."""

import socket
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bapps._support.console import note
from bapps._support.documents import validated
from bapps._support.errors import BappsError, require
from bapps._support.files import AnyPath
from bapps._support.ranges import ValueRange
from bapps._support.staging import locked_folder
from bapps.loading.opening import DatasetLike, open_store, range_for
from bapps.store.index import Shape
from bapps.store.subsets import Kind, Patterns
from bapps.study.binding import RowsById, check_pixels, folder_of_study
from bapps.study.database import FOLDER, open_database, transaction
from bapps.study.plan import Picked, Plan, disputed, listed, triplet_subsets
from bapps.study.progress import status
from bapps.study.sessions import Sessions
from bapps.study.settings import FEWEST_SENTINELS, StudySettings, read_settings

if TYPE_CHECKING:
    from bapps.evaluation.candidates import MetricLike

# Prolific fills in these placeholders, and adds none of its own accord.
_PROLIFIC = "&".join(f"{n}={{{{%{n}%}}}}" for n in ("PROLIFIC_PID", "STUDY_ID", "SESSION_ID"))
_SECONDS_BETWEEN_REPORTS = 30
# What a browser on a laptop of 1366×768 leaves for the pictures.
_COMMON_ROOM = Shape(height=450, width=1300)


class Server(NamedTuple):
    """A server that runs in a thread of its own."""

    url: str
    kinds: list[str]
    fell_idle: threading.Event
    """Set when the last person at work finishes, which may complete the study."""
    ended: Future[None]


def serve(
    source: DatasetLike,
    *,
    only: Patterns = (),
    rows: AnyPath | Iterable[str] | None = None,
    compare: Sequence["MetricLike"] | None = None,
    budget: int | None = None,
    seed: int = 0,
    votes: int | None = None,
    trials: int | None = None,
    settings: AnyPath | Mapping[str, Any] | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    value_range: ValueRange | None = None,
    higher_is_closer: bool = False,
    device: str | None = None,
) -> None:
    """Serve a dataset's rows to people in a browser, until interrupted.

    It prints a link to each kind of study, and now and then how far the study is.

    Args:
        source: The dataset's folder, or what `bapps.build` or `bapps.load` returned. Of a
            selection, only the selected rows are served.
        only: The subsets to serve. By default those without people's labels, or else all.
        rows: The ids of the rows to serve, or a file of them.
        compare: Two metrics. Only triplets on which they disagree are served, in a seeded order.
        budget: Stop at this many votes that count, those of earlier runs included.
        seed: Decides which rows come first under `compare` or `budget`.
        votes: People for each row. By default 2 (train), 5, or 3 (JND).
        trials: Rows for each session. By default 100, or 160 (JND).
        settings: A TOML file, or a dict like one, with the consent text and more.
        host: `0.0.0.0` lets other machines in.
        port: 0 takes a free one.
        value_range: The range that your own metrics expect, unless they or `source` state one.
        higher_is_closer: Overrides the observed direction of your own metrics.
        device: Where the metrics of `compare` run, such as `cuda:1`.

    Returns:
        Nothing. Every vote is saved as it comes, and `collect` turns the votes into labels.

    Example:
        >>> bapps.study.serve("data", compare=["l2", "ssim"], budget=500)  # doctest: +SKIP
        2AFC study: http://127.0.0.1:8000/?study=2afc
    """
    require("starlette", "study", "serving a study")
    if compare is not None and (isinstance(compare, str) or len(compare) != 2):
        raise BappsError("compare takes two metrics, as in compare=['lpips-alex', 'ssim']")
    root, chosen = folder_of_study(source), read_settings(settings, votes=votes, trials=trials)
    dataset, selection = RowsById(root), open_store(source)
    subsets = selection.subsets(only or "*")
    is_narrowed = only or len(subsets) < len(dataset.store.index.subsets)
    asked = {"only": subsets if is_narrowed else (), "budget": budget, "seed": seed}
    plan = validated(Plan, asked, "serve")
    if selection.selection:
        if rows is not None:
            raise BappsError("give a selection or rows, not both")
        rows = [row for subset in subsets for row in selection.unlabelled(subset).ids()]
    picked = {} if rows is None else _within(listed(dataset, rows), subsets)
    if picked and compare:
        raise BappsError("compare takes whole subsets, so it cannot be joined with a list of rows")

    # Two servers would each hand out the same rows.
    alone = locked_folder(root / FOLDER, f"{root} is being served already: stop that server first")
    with listen(host, port) as listener, open_database(root) as db, alone:
        with transaction(db):
            check_pixels(db, dataset)
        if compare:
            triplets = triplet_subsets(db, dataset.store, plan.only)
            picked = disputed(
                dataset.store,
                triplets,
                compare,
                value_range=range_for(source, value_range),
                higher_is_closer=higher_is_closer,
                device=device,
            )
        sessions = Sessions(db, root, plan.serving(db, picked), chosen)
        with running(sessions, listener) as server, suppress(KeyboardInterrupt):
            _print_links(server, chosen)
            _note_screens(sessions)
            _report_progress(server, root)


@contextmanager
def running(sessions: Sessions, listener: socket.socket) -> Iterator[Server]:
    """Answer requests for as long as the block lasts."""
    uvicorn = require("uvicorn", "study", "serving a study")
    from bapps.study.routes import make_app

    fell_idle = threading.Event()
    config = uvicorn.Config(
        make_app(sessions, fell_idle.set),
        lifespan="off",
        ws="none",
        log_level="warning",
        timeout_keep_alive=30,  # A connection outlasts a slow answer.
        timeout_graceful_shutdown=5,
    )
    server, url = uvicorn.Server(config), _address(listener)
    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(server.run, [listener])
        ended.add_done_callback(lambda _: fell_idle.set())
        try:
            yield Server(url, sorted(sessions.practice), fell_idle, ended)
        finally:
            server.should_exit = True
    ended.result()


def _within(picked: dict[str, Picked], subsets: Sequence[str]) -> dict[str, Picked]:
    if not (kept := {subset: picked[subset] for subset in subsets if subset in picked}):
        raise BappsError(f"none of the listed rows is in {', '.join(subsets)}")
    return kept


def _print_links(server: Server, settings: StudySettings) -> None:
    site = (settings.public_url or server.url).rstrip("/")
    for kind in server.kinds:
        print(f"{kind.upper()} study: {server.url}/?study={kind}", flush=True)
    for kind in server.kinds:
        print(f"{kind.upper()} link for Prolific: {site}/?study={kind}&{_PROLIFIC}", flush=True)
        if (count := settings.protocol(kind).sentinels) is not None and count < FEWEST_SENTINELS:
            note(f"warning: with under {FEWEST_SENTINELS} sentinels, people are misjudged often")
    needed = {"public_url": settings.public_url, "completion_url": settings.fixed_code}
    if unset := [key for key, value in needed.items() if not value]:
        note(f"Before you recruit on Prolific, set {' and '.join(unset)} in --settings FILE.")
    note("Ctrl+C stops the server. Every vote is saved as it comes.")


def _note_screens(sessions: Sessions) -> None:
    """Pictures are never shrunk, so tell the researcher if a common screen is too small."""
    for kind, shape in sessions.largest.items():
        width = shape.width * (3 if kind == Kind.TWO_AFC else 1)
        if width > _COMMON_ROOM.width or shape.height > _COMMON_ROOM.height:
            outcome = "drag to see the rest" if kind == Kind.TWO_AFC else "cannot take part"
            note(
                f"A {kind.upper()} trial takes {width:,}×{shape.height:,} pixels of a screen. "
                f"People with less room {outcome}. `bapps import --size` makes smaller pictures."
            )


def _report_progress(server: Server, root: Path) -> None:
    """Print the status when it has changed: now and then, and at once if the study is complete."""
    told, due = "", 0.0
    while not server.ended.done():
        began = time.monotonic()
        try:
            now = status(root)
            text, is_urgent = str(now), now.complete
        except (BappsError, OSError) as error:
            text, is_urgent = f"error: {error}", True
        if text != told and (is_urgent or began >= due):
            note(f"\n{text}")
            told, due = text, began + _SECONDS_BETWEEN_REPORTS
        # A large study is slow to count. Resting five times as long leaves time for the votes.
        time.sleep(5 * (time.monotonic() - began))
        server.fell_idle.wait(_SECONDS_BETWEEN_REPORTS)
        server.fell_idle.clear()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise BappsError(
            f"cannot listen on {host}, port {port}: {error.strerror}; try another --port or --host"
        ) from error
    # asyncio sets this only on sockets of its own making. Without it, small replies wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
