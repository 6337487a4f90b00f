"""Running the study server."""

import functools
import socket
from collections.abc import Sequence
from pathlib import Path

from bapps._support.console import note
from bapps._support.errors import BappsError, require
from bapps._support.staging import locked_folder
from bapps.store.folder import Store
from bapps.store.labels import HUMAN
from bapps.study.database import FOLDER, label_source, open_database, transaction
from bapps.study.labelling import other_source
from bapps.study.sessions import Sessions
from bapps.study.settings import Settings, target_of


def serve(root: Path, only: Sequence[str], settings: Settings, host: str, port: int) -> None:
    """Print a link to each kind of study, and serve until interrupted."""
    require("fastapi", "study", "serving a study")
    uvicorn = require("uvicorn", "study", "serving a study")
    from bapps.study.routes import make_app

    store = Store(root)
    # Two servers would each hand out the same rows.
    alone = locked_folder(
        store.root / FOLDER, f"{root} is being served already: stop that server first"
    )
    with _listen(host, port) as listener, open_database(store.root) as db, alone:
        choose = functools.partial(_subsets_to_judge, only=only, source=label_source(db))
        with transaction(db):
            sessions = Sessions(db, store.root, choose, settings)
        config = uvicorn.Config(
            make_app(sessions),
            lifespan="off",
            ws="none",
            log_level="warning",
            timeout_keep_alive=30,  # A connection outlasts a slow answer.
            timeout_graceful_shutdown=5,
        )
        for subset in sessions.subsets:
            rows, target = store.index.subsets[subset].rows, target_of(subset, settings.votes)
            note(f"{subset}: {rows:,} rows, each to be judged {target}×")
        for kind in sessions.practice:
            print(f"{kind.upper()} study: {_address(listener)}/?study={kind}", flush=True)
        note("Ctrl+C stops the server. Every vote is saved as it comes.")
        uvicorn.Server(config).run([listener])


def _subsets_to_judge(store: Store, only: Sequence[str], source: str) -> list[str]:
    """Unless told otherwise, spend no votes on subsets that came with labels while others lack."""
    subsets = store.subsets(only or "*")
    unjudged = [s for s in subsets if not other_source(store.root, HUMAN, s, source)]
    return subsets if only else unjudged or subsets


def _listen(host: str, port: int) -> socket.socket:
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
