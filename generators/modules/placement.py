"""Where networks run: on which device, and in which process.

A build has a worker process for each core, and a GPU has no room for a model in each of them. So
the process that began the build keeps the only copy. A worker that calls a `hosted` function sends
it the arguments, and waits for the result.
"""

import functools
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, NamedTuple, ParamSpec, TypeVar

from _bapps_common.devices import usable_device
from distortions import SpecError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MOST_WAITING = 1024
"""Workers may all connect at once."""


class Placement(NamedTuple):
    """It can be sent to a worker, whose networks then follow it."""

    device: Any = None
    """None leaves each network on its own device, which by default is a GPU if there is one."""
    host: tuple[Any, bytes] | None = None
    """The local address and the key of the process that runs the networks, if another one does."""

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def run(self, call: Callable[[], Result]) -> Result:
        with self.applied():
            return call()


_current: ContextVar[Placement] = ContextVar("placement", default=Placement())  # noqa: B039


def chosen_device(own: Any = None) -> Any:
    """The `torch.device` for a network. That of a build goes before the network's `own`."""
    return usable_device(_current.get().device or own, SpecError)


def hosted(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a module's function that uses a network, and that takes and returns no tensors."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if (host := _current.get().host) is None:
            return function(*arguments, **options)
        connection = _connection_to(host)
        connection.send(functools.partial(call, *arguments, **options))
        result, error = connection.recv()
        if error is not None:
            raise error
        return result

    return call


@contextmanager
def hosting(device: Any) -> Iterator[Placement]:
    """Run other processes' calls of `hosted` functions here, one at a time, on `device`."""
    key, turn, closed = secrets.token_bytes(32), threading.Lock(), threading.Event()

    def accept() -> None:
        while not closed.is_set():
            with suppress(OSError, EOFError, AuthenticationError):  # A worker may be killed.
                threading.Thread(target=serve, args=(listener.accept(),), daemon=True).start()

    def serve(connection: Connection) -> None:
        with connection, suppress(OSError, EOFError):
            while call := connection.recv():
                with turn:
                    if closed.is_set():
                        return
                    reply: tuple[Any, Exception | None]
                    try:
                        reply = Placement(device).run(call), None
                    except Exception as error:
                        reply = None, error
                connection.send(reply)

    with Listener(backlog=_MOST_WAITING, authkey=key) as listener:
        accepting = threading.Thread(target=accept, daemon=True)
        accepting.start()
        try:
            yield Placement(device, (listener.address, key))
        finally:
            closed.set()
            Client(listener.address).close()  # Only a connection ends a wait for one.
            accepting.join()
            with turn:  # A call that is under way has changed torch's settings, until it ends.
                pass


@functools.lru_cache(maxsize=1)
def _connection_to(host: tuple[Any, bytes]) -> Connection:
    return Client(host[0], authkey=host[1])
