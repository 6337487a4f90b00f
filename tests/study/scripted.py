"""A dataset whose right answers can be seen, a script that sees them, and a server to run it on."""

import base64
import http.server
import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np

from bapps.study import serving
from bapps.study.database import open_database, transaction
from bapps.study.plan import Plan
from bapps.study.sessions import Refusal, Sessions
from bapps.study.settings import read_settings

TRIPLETS, PAIRS = "2afc/val/test", "jnd/val/test"
_FAINT, _PLAIN = 2, 25


def shown_rows(count, size=64):
    """Row n is nearer to p1 if n is odd, and looks the same if n is not a multiple of 3."""
    scenes = np.stack(
        [
            np.random.default_rng(n).integers(60, 180, (*np.broadcast_to(size, 2), 3), np.uint8)
            for n in range(count)
        ]
    )

    def lightened(is_faint):
        return scenes + np.where(is_faint, _FAINT, _PLAIN).astype(np.uint8)[:, None, None, None]

    judge, same = expected(TRIPLETS, count) == 1, expected(PAIRS, count) == 1
    return {
        TRIPLETS: {"ref": scenes, "p0": lightened(~judge), "p1": lightened(judge)},
        PAIRS: {"p0": scenes, "p1": lightened(same)},
    }


def expected(subset, count):
    rows = np.arange(count)
    return (rows % 2 == 1 if subset == TRIPLETS else rows % 3 != 0).astype(float)


def patches_of(trial):
    shape = (*np.broadcast_to(trial["size"], 2), 3)
    return {
        place: np.frombuffer(base64.b64decode(data), np.uint8).reshape(shape)
        for place, data in trial["patches"].items()
    }


def _apart(a, b):
    return np.abs(a.astype(int) - b).mean()


def careful(seen):
    if "reference" in seen:
        return min(("left", "right"), key=lambda side: _apart(seen[side], seen["reference"]))
    return "same" if _apart(seen["first"], seen["second"]) < 10 else "different"


def contrary(seen):
    opposites = {"left": "right", "right": "left", "same": "different", "different": "same"}
    return opposites[careful(seen)]


def is_sentinel(seen):
    """The rows above differ by a constant, and sentinels by noise or not at all."""
    one, other = (patch for place, patch in seen.items() if place != "reference")
    difference = one.astype(int) - other
    return difference.std() > 0 or not difference.any()


class Study:
    """The server's logic without HTTP, with seeded dealing, on a clock that the test moves."""

    def __init__(self, db, root, settings, plan=None):
        self.db, self.now = db, time.time()
        plan, chance = plan or Plan(), random.Random(0)
        self.sessions = Sessions(db, root, plan, settings, lambda: self.now, chance)

    def join(self, name, kind="2afc", assignment=""):
        self.sessions.follow_disk()
        with transaction(self.db):
            return self.sessions.join(kind, name, assignment)

    def vote(self, state, answer, **measured):
        with transaction(self.db):
            return self.sessions.vote(state["token"], state["trial"]["number"], answer, measured)

    def answer(self, state, look=careful, most=10_000, **measured):
        """Answer up to `most` trials, and return the state after them."""
        while state["trial"] and most:
            state, most = self.vote(state, look(patches_of(state["trial"])), **measured), most - 1
        return state

    def take_part(self, name, kind="2afc", look=careful):
        return self.answer(self.join(name, kind), look)

    def fill(self, kind="2afc"):
        """Send in careful people until one is turned away, and count those who were not."""
        for number in range(100):
            try:
                self.take_part(f"filler {self.db.total_changes}", kind)
            except Refusal:
                return number
        raise AssertionError("the queue never ran out")


@contextmanager
def site(root, settings=None, listener=None):
    """Serve a dataset from a thread of this process, and yield the address."""
    with listener or serving.listen("127.0.0.1", 0) as listening, open_database(root) as db:
        sessions = Sessions(db, root, Plan(), read_settings(settings), chance=random.Random(0))
        with serving.running(sessions, listening) as running:
            yield running.url


@contextmanager
def server(root, *options, settings=None, port=0):
    """Yield `bapps study serve` as a process, with the first `link` it printed and its `url`."""
    if settings is not None:
        (path := root.with_suffix(".toml")).write_text(settings, encoding="utf-8")
        options = (*options, "--settings", path)
    arguments = map(str, ("study", "serve", root, "--port", port, *options))
    command = [sys.executable, "-m", "bapps", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True) as process:
        try:
            process.link = process.stdout.readline().split()[-1]
            process.url = process.link.split("/?")[0]
            yield process
        finally:
            process.kill()


class _Prolific(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visited.append(self.path)
        self.send_response(self.server.status)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<link rel=icon href=data:,><p id=status>%d" % self.server.status)


@contextmanager
def prolific(status):
    """A stand-in on loopback that answers with `status`. It has a `url`, and what was `visited`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Prolific) as platform:
        platform.status, platform.visited = status, []
        platform.url = f"http://127.0.0.1:{platform.server_port}/complete?cc=C0DE%261"
        threading.Thread(target=platform.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield platform
        finally:
            platform.shutdown()


def recorded(root):
    """The answered trials, in the order of their sessions."""
    with open_database(root) as db:
        return db.execute("SELECT * FROM trials WHERE choice IS NOT NULL").fetchall()
