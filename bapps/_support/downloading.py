"""Downloading one file over HTTP."""

from pathlib import Path

import requests

from bapps._support.console import progress
from bapps._support.errors import BappsError

_TIMEOUT_SECONDS = 20
_MEGABYTE = 10**6


def fetch(
    url: str, target: Path, *, length: int | None = None, headers: dict[str, str] | None = None
) -> None:
    """Download a file, or only its first `length` bytes. `target` appears once it is whole.

    A download that broke off goes on from where it ended, if the server's file is still the same.
    Nothing is retried, so that a machine that is offline hears so at once.
    """
    partial, tag = target.with_suffix(".part"), target.with_suffix(".etag")
    headers = {**(headers or {}), "Accept-Encoding": "identity"}
    start = 0
    if partial.exists() and tag.exists() and (etag := tag.read_text()):
        # One byte is asked for again, so that the range is valid even if nothing is missing.
        start = max(0, partial.stat().st_size - 1)
        headers["If-Range"] = etag
    if start or length:
        headers["Range"] = f"bytes={start}-{length - 1 if length else ''}"
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as reply:
            if not reply.ok:
                raise BappsError(f"{url} answered {reply.status_code} {reply.reason}")
            done = start if reply.status_code == requests.codes.partial else 0
            total = length or done + int(reply.headers.get("Content-Length", 0))
            with (
                partial.open("ab") as file,
                progress(f"{target.name} (MB)", total // _MEGABYTE or None) as advance,
            ):
                file.truncate(done)
                tag.write_text(reply.headers.get("ETag", ""))
                advance(done // _MEGABYTE)
                for chunk in reply.iter_content(2**16):
                    advance((done + len(chunk)) // _MEGABYTE - done // _MEGABYTE)
                    done += file.write(chunk)
                    if length and done >= length:  # A mirror may ignore the range.
                        file.truncate(length)
                        break
    except requests.RequestException as error:
        raise BappsError(f"the connection to {url} failed ({type(error).__name__})") from error
    partial.replace(target)
    tag.unlink()
