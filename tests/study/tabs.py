"""Chromium and Firefox by their own protocols, for what Playwright cannot do.

Playwright keeps every page of Chromium visible and focused, and cannot drive a stock Firefox.
"""

import base64
import itertools
import json
import socket
import subprocess
import time
from contextlib import contextmanager

from tests.browser import CHROMIUM, QUIET, program


def wait_for(condition):
    """The first true value of `condition`. The limit only keeps a broken page from hanging CI."""
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@contextmanager
def _started(*command, **options):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Chromium:
    """Speaks the DevTools protocol: JSON, each message ending in a zero byte."""

    @classmethod
    @contextmanager
    def launched(cls, profile):
        switches = ["--headless", "--no-sandbox", "--remote-debugging-pipe", *QUIET]
        command = [program(*CHROMIUM), *switches, f"--user-data-dir={profile}", "about:blank"]
        to_descriptors_3_and_4 = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null'
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with _started("sh", "-c", to_descriptors_3_and_4, "sh", *command, **pipes) as process:
            yield cls(process)

    def __init__(self, process):
        self._process, self._numbers, self._unread = process, itertools.count(1), b""
        self._tab = self._send("Target.createTarget", url="about:blank")
        self._page = self._send("Target.attachToTarget", **self._tab, flatten=True)

    def open(self, url):
        self._send("Page.navigate", self._page, url=url)

    def evaluate(self, code):
        reply = self._send("Runtime.evaluate", self._page, expression=code, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def press(self, key):
        for step in ("keyDown", "keyUp"):
            self._send("Input.dispatchKeyEvent", self._page, type=step, key=key)

    def screenshot(self):
        return base64.b64decode(self._send("Page.captureScreenshot", self._page)["data"])

    @contextmanager
    def in_another_tab(self):
        self._send("Target.createTarget", url="about:blank")
        wait_for(lambda: self.evaluate("document.hidden"))
        yield
        self.come_back()

    def come_back(self):
        self._send("Target.activateTarget", **self._tab)

    def _send(self, method, session=(), /, **params):
        message = {"id": next(self._numbers), "method": method, "params": params, **dict(session)}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                more = self._process.stdout.read(2**16)
                assert more, "Chromium has ended"
                self._unread += more
            text, _, self._unread = self._unread.partition(b"\0")
            if (reply := json.loads(text)).get("id") == message["id"]:
                assert "error" not in reply, reply
                return reply["result"]


class Firefox:
    """Speaks Marionette: JSON, each message after its length and a colon."""

    @classmethod
    @contextmanager
    def launched(cls, profile):
        preferences = {
            "marionette.port": 0,
            "network.dns.disabled": True,  # Keeps Firefox from calling its makers' servers.
            "dom.disable_open_during_load": True,  # The pop-up blocker, which people have on.
            "focusmanager.testmode": False,
        }
        profile.mkdir()
        lines = (
            f'user_pref("{key}", {json.dumps(value)});\n' for key, value in preferences.items()
        )
        (profile / "user.js").write_text("".join(lines))
        switches = ("--headless", "--marionette", "--no-remote", "--profile", profile)
        with _started(program("firefox-esr", "firefox"), *switches, stdout=subprocess.DEVNULL):
            announced = profile / "MarionetteActivePort"
            port = wait_for(lambda: announced.exists() and announced.read_text())
            with (
                socket.create_connection(("127.0.0.1", port)) as link,
                link.makefile("rwb") as file,
            ):
                yield cls(file)

    def __init__(self, file):
        self._file = file
        self._read()
        self._send("NewSession")
        self._tab = self._send("GetWindowHandle")["value"]

    def open(self, url):
        self._send("Navigate", url=url)

    def evaluate(self, code):
        return self._send("ExecuteScript", script=f"return {code}", sandbox=None)["value"]

    def press(self, key):
        key = {"ArrowLeft": "\ue012", "ArrowRight": "\ue014"}.get(key, key)
        steps = [{"type": step, "value": key} for step in ("keyDown", "keyUp")]
        self._send("PerformActions", actions=[{"type": "key", "id": "keys", "actions": steps}])

    def screenshot(self):
        return base64.b64decode(self._send("TakeScreenshot", full=False)["value"])

    @contextmanager
    def in_another_tab(self):
        self._send("NewWindow", type="tab", focus=True)
        wait_for(lambda: self.evaluate("document.hidden"))
        yield
        self.come_back()

    def come_back(self):
        self._send("SwitchToWindow", handle=self._tab, focus=True)

    def _send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._file.write(b"%d:%s" % (len(message), message))
        self._file.flush()
        *_, error, result = self._read()
        assert not error, error
        return result

    def _read(self):
        digits = itertools.takewhile(bytes.isdigit, iter(lambda: self._file.read(1), b""))
        return json.loads(self._file.read(int(b"".join(digits))))
