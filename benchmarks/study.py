"""The study server under load, and under `kill -9`.

200 scripted participants, each on a connection of its own, vote on 64 px triplets over loopback.
Each vote's reply carries the next trial. The script and the server share the machine.

- Dealing: one after another, each participant joins and is dealt 100 rows and 16 sentinels.
- Paced: each votes once a second, as people do, for 10 seconds.
- Flat out: each votes as fast as replies come, to the end of its session. Meanwhile the server is
  killed and restarted three times, and a participant repeats its vote until it is acknowledged.
  The rate leaves out the time to restart, and the latencies leave out attempts that a kill cut off.

Afterwards the database must hold exactly the acknowledged answers. The large dataset takes 5.5 GB
of temporary disk space.
"""

import asyncio
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from bapps.store.drafts import claim
from bapps.store.index import Subset
from bapps.store.shards import write_shard
from bapps.study.collecting import collect
from bapps.study.database import open_database
from benchmarks.harness import BAPPS, table

SUBSET, SIZE, SHARD_ROWS = "2afc/val/noise", 64, 1000
PEOPLE, ROWS_EACH, TRIALS_EACH, PACED_VOTES, KILLS = 200, 100, 116, 10, 3
TARGET = 20  # So that 1,000 rows give everyone a full session.


def write_dataset(root: Path, rows: int) -> None:
    patches = np.random.default_rng(0).integers(0, 256, (SHARD_ROWS, SIZE, SIZE, 3), np.uint8)
    with claim(root) as draft:
        subset = draft.index.subsets[SUBSET] = Subset(size=SIZE, view="native", source="noise")
        for start in range(0, rows, SHARD_ROWS):
            names = [f"{row:06d}" for row in range(start, start + SHARD_ROWS)]
            with write_shard(draft.root, SUBSET, str(start), names, SIZE) as writer:
                writer.append(dict.fromkeys(("ref", "p0", "p1"), patches))
            subset.shards.append(writer.shard)
        draft.commit()
    os.sync()  # Or else the votes would queue for the disk behind the pixels.


class Server:
    def __init__(self, root: Path) -> None:
        self.root, self.port, self.up = root, 0, asyncio.Event()
        self.serving_cpu = 0.0
        """Processor seconds of every life so far, start-ups left out."""

    async def start(self) -> float:
        """Return the seconds until the first reply."""
        began = time.perf_counter()
        options = ("--port", str(self.port), "--votes", str(TARGET))
        self.process = subprocess.Popen(
            [*BAPPS, "study", "serve", self.root, *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        link = await asyncio.to_thread(self.process.stdout.readline)
        self.port = int(link.rsplit(":", 1)[1].split("/")[0])
        await Participant(self, "onlooker").send("join", {"participant": "onlooker"})
        self.serving_cpu -= self.cpu_seconds()
        self.up.set()
        return time.perf_counter() - began

    def cpu_seconds(self) -> float:
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    def kill(self) -> None:
        self.up.clear()
        self.serving_cpu += self.cpu_seconds()
        self.process.kill()
        self.process.communicate()


class Participant:
    """Speaks HTTP by hand, since a client library would cost more than the server does."""

    def __init__(self, server: Server, name: str) -> None:
        self.server, self.name, self.streams = server, name, None
        self.state = {"token": "none"}
        self.acknowledged: list[tuple[str, int, str]] = []
        self.latencies: list[float] = []
        self.repeats = 0
        self.chance = random.Random(name)

    async def send(self, call: str, fields: dict) -> float:
        began, body = time.perf_counter(), json.dumps(fields)
        self.streams = self.streams or await asyncio.open_connection("127.0.0.1", self.server.port)
        reader, writer = self.streams
        writer.write(
            f"POST /api/{call} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Authorization: Bearer {self.state['token']}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await reader.readuntil(b"\r\n\r\n")
        reply = await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{call} was refused: {reply!r}")
        self.state = json.loads(reply)
        return time.perf_counter() - began

    async def vote(self) -> None:
        number, answer = self.state["trial"]["number"], self.chance.choice(("left", "right"))
        while True:
            await self.server.up.wait()
            try:
                self.latencies.append(await self.send("vote", {"trial": number, "answer": answer}))
            except (ConnectionError, asyncio.IncompleteReadError):
                self.streams, self.repeats = None, self.repeats + 1
            else:
                return self.acknowledged.append((self.name, number, answer))

    async def vote_paced(self) -> None:
        for _ in range(PACED_VOTES):
            await asyncio.sleep(self.chance.uniform(0.5, 1.5))
            await self.vote()

    async def vote_flat_out(self) -> None:
        while self.state["trial"]:
            await self.vote()


async def kill_now_and_then(server: Server, people: list[Participant]) -> list[float]:
    restarts = []
    for kill in range(1, KILLS + 1):
        due = PEOPLE * TRIALS_EACH * kill / (KILLS + 1)
        while sum(len(person.acknowledged) for person in people) < due:
            await asyncio.sleep(0.02)
        server.kill()
        restarts.append(await server.start())
    return restarts


async def measure(root: Path) -> dict[str, object]:
    server = Server(root)
    people = [Participant(server, f"script {number}") for number in range(PEOPLE)]
    try:
        await server.start()
        joins = [await p.send("join", {"participant": p.name, "consent": True}) for p in people]
        await asyncio.gather(*(person.vote_paced() for person in people))
        began = time.perf_counter()
        voting = (person.vote_flat_out() for person in people)
        restarts, *_ = await asyncio.gather(kill_now_and_then(server, people), *voting)
        seconds = time.perf_counter() - began - sum(restarts)
        memory = psutil.Process(server.process.pid).memory_info()
    finally:
        server.kill()
    latencies = 1000 * np.array([person.latencies for person in people])
    paced, flat_out = latencies[:, :PACED_VOTES], latencies[:, PACED_VOTES:]
    return {
        "Dealing a session, median ms": 1000 * float(np.median(joins)),
        "Paced: median ms": float(np.median(paced)),
        "Paced: 99th percentile, ms": float(np.percentile(paced, 99)),
        "Flat out: votes a second": flat_out.size / seconds,
        "Flat out: 99th percentile, ms": float(np.percentile(flat_out, 99)),
        "Server processor time for a vote, ms": 1000 * server.serving_cpu / latencies.size,
        "Restart, s": float(np.median(restarts)),
        "Server memory, MB, without mapped files": (memory.rss - memory.shared) / 1e6,
        "Votes repeated after a kill": sum(person.repeats for person in people),
        **audit(root, [vote for person in people for vote in person.acknowledged]),
    }


def audit(root: Path, acknowledged: list[tuple[str, int, str]]) -> dict[str, object]:
    with open_database(root) as db:
        stored = db.execute(
            """SELECT name, number, iif(choice = swapped, 'left', 'right') FROM trials
            JOIN sessions ON sessions.id = session JOIN people ON people.id = person
            WHERE choice IS NOT NULL"""
        ).fetchall()
    lost = len(set(acknowledged) - set(map(tuple, stored)))
    extra = len(stored) - (len(acknowledged) - lost)
    began = time.perf_counter()
    (progress,) = collect(root, labels="model:scripted", min_pass=0).subsets
    if lost or extra or progress.votes != PEOPLE * ROWS_EACH:
        raise RuntimeError(f"{lost} votes lost, {extra} too many, {progress.votes} in the labels")
    return {
        "Votes acknowledged": len(acknowledged),
        "Lost": lost,
        "Doubled": extra,
        "Collecting, s": time.perf_counter() - began,
    }


def main() -> None:
    results = {}
    for rows in (1000, 150_000):
        with tempfile.TemporaryDirectory() as folder:
            write_dataset(Path(folder), rows)
            results[f"{rows:,} rows"] = asyncio.run(measure(Path(folder)))
    small, large = results.values()
    lines = [(figure, small[figure], large[figure]) for figure in small]
    table(f"A study with {PEOPLE} participants at once", ["", *results], lines)


if __name__ == "__main__":
    main()
