"""Where networks run: on which device, and in which process.

A build has a worker process for each core, and a GPU has no room for a model in each of them. So
the process that began the build, the *host*, keeps the only copy. A worker that calls a `hosted`
function sends it the arguments, and waits for the result. Such a worker never loads torch.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar

from _bapps_common.devices import usable_device
from distortions import SpecError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Placement(NamedTuple):
    """It can be sent to a worker, whose networks then follow it."""

    device: Any = None
    """None leaves each network on its own device, which by default is a GPU if there is one."""
    in_host: bool = False
    """Whether a worker's networks run in the host."""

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


class Line(NamedTuple):
    """The end of the host's pipe that all workers share, and the lock by which they take turns."""

    pipe: Any
    turn: Any

    def connect(self) -> None:
        """Call this in each worker, as it starts."""
        global _line
        _line = self

    def ask(self, call: Callable[[], Result]) -> Result:
        with self.turn:
            self.pipe.send(call)
            return self.pipe.recv()


class Host:
    """Runs the workers' calls. Their pipe has no address, so no other process can reach it.

    Close `line.pipe` here once the workers have it. Then their death ends any wait for them.
    """

    def __init__(self, multiprocessing_context: Any) -> None:
        self.pipe, workers_end = multiprocessing_context.Pipe()
        self.line = Line(workers_end, multiprocessing_context.Lock())

    def serve(self, seconds: float) -> None:
        """Run one call, if one comes within this time. Its errors are raised here.

        It runs on the caller's thread, which Ctrl-C reaches, and for which torch has chosen a GPU
        and cuDNN has kept its plans.
        """
        try:
            if not self.pipe.poll(seconds):
                return
            call = self.pipe.recv()
        except (EOFError, OSError):  # The workers were killed, which their pool reports.
            return
        result = call()
        with suppress(OSError):
            self.pipe.send(result)


_current: ContextVar[Placement] = ContextVar("placement", default=Placement())  # noqa: B039
_line: Line


def chosen_device(own: Any = None) -> Any:
    """The `torch.device` for a network. That of a build goes before the network's `own`."""
    return usable_device(_current.get().device or own, SpecError)


def hosted(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a module's function that uses a network, and that takes and returns no tensors."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        device, in_host = _current.get()
        if not in_host:
            return function(*arguments, **options)
        same_call = functools.partial(call, *arguments, **options)
        return _line.ask(functools.partial(Placement(device).run, same_call))

    return call
