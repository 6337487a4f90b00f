"""A stand-in for the Hugging Face Hub on loopback, which the real client can talk to.

It keeps dataset repositories in memory, and speaks the Git LFS protocol. Of Xet it has only enough
to lead a client to `/xet/`, where `fail` can refuse it:

    with Hub(scratch_folder) as hub:
        subprocess.run(["bapps", "publish", "out", "user/name"], env=hub.environment)
"""

import base64
import hashlib
import json
import os
import re
import threading
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

TOKEN = "hf_StandInTokenOfNoAccount"
DROP = "close the connection, having done nothing"
DROP_AFTER = "do what was asked, then close the connection without an answer"

_LFS_SUFFIXES = (".parquet", ".h5", ".png", ".safetensors")
_LICENCES = {"cc-by-4.0", "cc0-1.0", "mit", "other"}
_TREE_PAGE = 5
_MOST_OPERATIONS = 100
_REPO = r"(?P<name>[\w.-]+/[\w.-]+?)"


class Refusal(Exception):
    def __init__(self, status, message="", code=None, headers=None):
        headers = {"X-Error-Message": message, "X-Error-Code": code, **(headers or {})}
        self.reply = status, {"error": message}, {k: v for k, v in headers.items() if v}


def rate_limit(seconds):
    return Refusal(429, "Rate limit reached", headers={"RateLimit": f'"api";r=0;t={seconds}'})


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes


@dataclass
class Repository:
    private: bool
    files: dict = field(default_factory=lambda: {".gitattributes": b"*.parquet filter=lfs\n"})
    commits: list = field(default_factory=list)
    """For each commit, the paths that it touched."""

    @property
    def head(self):
        return hashlib.sha1(repr((len(self.commits), self.files)).encode()).hexdigest()

    def entry(self, path):
        if path not in self.files:
            return {"type": "directory", "path": path, "oid": "0" * 40, "size": 0}
        data = blob = self.files[path]
        entry = {"type": "file", "path": path, "size": len(data)}
        if path.endswith(_LFS_SUFFIXES):
            oid = hashlib.sha256(data).hexdigest()
            blob = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\n".encode()
            entry["lfs"] = {"oid": oid, "size": len(data), "pointerSize": len(blob)}
        return entry | {"oid": hashlib.sha1(b"blob %d\0" % len(blob) + blob).hexdigest()}

    def paths(self):
        folders = {str(parent) for path in self.files for parent in PurePosixPath(path).parents}
        return sorted({*self.files, *folders} - {"."})


class Hub:
    def __init__(self, scratch):
        self.repositories = {}
        self.requests = []
        self._objects = {}
        self._faults = []
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        kept = {
            k: v for k, v in os.environ.items() if not re.match("HF_|HUGGING|.*_PROXY$", k, re.I)
        }
        self.environment = kept | {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(Path(scratch) / "huggingface"),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_XET_TELEMETRY_ENABLED": "0",
            "HF_XET_DATA_DEFAULT_CAS_ENDPOINT": f"{self.url}/xet",
            "HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1",
            "HF_XET_CLIENT_RETRY_BASE_DELAY": "1ms",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "BAPPS_CACHE": str(Path(scratch) / "bapps"),
        }
        """For a process whose every request must go here."""

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def fail(self, pattern, *faults):
        """Meet the next requests that match "METHOD path" with a `Refusal`, a drop or None each."""
        self._faults += [(pattern, fault) for fault in faults]

    def received(self, pattern):
        return [r for r in self.requests if fnmatchcase(f"{r.method} {r.path}", pattern)]

    def answer(self, request):
        """The status, the body and the headers; or None, to drop the connection."""
        with self._lock:
            self.requests.append(request)
            line = f"{request.method} {request.path}"
            due = [n for n, (pattern, _) in enumerate(self._faults) if fnmatchcase(line, pattern)]
            fault = self._faults.pop(due[0])[1] if due else None
            if isinstance(fault, Refusal):
                return fault.reply
            try:
                reply = None if fault is DROP else self._route(request, line)
            except Refusal as refusal:
                return refusal.reply
            return None if fault else reply

    def _route(self, request, line):
        api = f"/api/datasets/{_REPO}"
        routes = {
            "POST /api/repos/create": self._create,
            "POST /api/validate-yaml": self._validate,
            "PUT /storage/(?P<oid>.+)": self._store,
            f"POST /datasets/{_REPO}.git/info/lfs/objects/batch": self._batch,
            f"(?:GET|HEAD) /datasets/{_REPO}/resolve/[^/]+/(?P<path>.+)": self._download,
            f"GET {api}(?:/revision/[^/]+)?": self._info,
            f"GET {api}/tree/[^/]+(?:/(?P<folder>.*))?": self._tree,
            f"POST {api}/paths-info/[^/]+": self._paths_info,
            f"POST {api}/preupload/main": self._preupload,
            f"POST {api}/commit/main": self._commit,
            f"PUT {api}/settings": self._settings,
            f"GET {api}/xet-(?:read|write)-token/[^/]+": self._xet_token,
        }
        token = request.headers.get("authorization")
        if token not in (None, f"Bearer {TOKEN}"):
            raise Refusal(401, "Invalid credentials in Authorization header")
        for pattern, handle in routes.items():
            if match := re.fullmatch(pattern, line):
                arguments = match.groupdict()
                reads = handle in (self._download, self._info, self._tree, self._paths_info)
                if not (token or reads or handle == self._store):
                    raise Refusal(401, "Invalid username or password.")
                if name := arguments.pop("name", None):
                    arguments["repo"] = self._visible(name, token)
                return handle(request, **arguments)
        raise Refusal(404, "Sorry, we can't find the page you are looking for.")

    def _visible(self, name, token):
        repo = self.repositories.get(name)
        if repo and (token or not repo.private):
            return repo
        if token:
            raise Refusal(404, "Repository not found", "RepoNotFound")
        raise Refusal(401, "Invalid username or password.")

    def _create(self, request):
        asked = json.loads(request.body)
        name = f"{asked['organization']}/{asked['name']}"
        status = 409 if name in self.repositories else 200
        self.repositories.setdefault(name, Repository(_is_private(asked)))
        return status, {"url": f"{self.url}/datasets/{name}"}, {}

    def _settings(self, request, repo):
        repo.private = _is_private(json.loads(request.body))
        return 200, {}, {}

    def _xet_token(self, request, repo):
        url, expiry = f"{self.url}/xet", 2**32
        headers = {"X-Xet-Cas-Url": url, "X-Xet-Access-Token": TOKEN}
        facts = {"casUrl": url, "accessToken": TOKEN, "exp": expiry}
        return 200, facts, headers | {"X-Xet-Token-Expiration": expiry}

    def _validate(self, request):
        card = _front_matter(json.loads(request.body)["content"])
        errors = [{"message": "config_name"} for c in card["configs"] if "config_name" not in c]
        if card.get("license", "other") not in _LICENCES:
            errors.append({"message": '"license" must be one of the known identifiers'})
        return 400 if errors else 200, {"errors": errors, "warnings": []}, {}

    def _info(self, request, repo):
        name = "/".join(request.path.split("/")[3:5])
        siblings = [{"rfilename": path} for path in repo.files]
        card = _front_matter(repo.files.get("README.md", b"").decode())
        facts = {"id": name, "sha": repo.head, "private": repo.private, "cardData": card}
        return 200, facts | {"siblings": siblings}, {}

    def _tree(self, request, repo, folder):
        prefix = f"{folder}/" if folder else ""
        paths = [path for path in repo.paths() if path.startswith(prefix)]
        if not paths:
            raise Refusal(404, f"{folder} does not exist", "EntryNotFound")
        recursive = request.query.get("recursive", ["false"])[0]
        if recursive.lower() != "true":
            paths = [path for path in paths if "/" not in path.removeprefix(prefix)]
        start = int(request.query.get("cursor", [0])[0])
        end = start + _TREE_PAGE
        link = f'<{self.url}{request.path}?recursive={recursive}&cursor={end}>; rel="next"'
        headers = {"Link": link} if paths[end:] else {}
        return 200, [repo.entry(path) for path in paths[start:end]], headers

    def _paths_info(self, request, repo):
        asked = parse_qs(request.body.decode())["paths"]
        return 200, [repo.entry(path) for path in repo.paths() if path in asked], {}

    def _download(self, request, repo, path):
        headers = {"X-Repo-Commit": repo.head}
        if path not in repo.files:
            raise Refusal(404, "Entry not found", "EntryNotFound", headers)
        data, entry = repo.files[path], repo.entry(path)
        headers["ETag"] = f'"{entry.get("lfs", entry)["oid"]}"'
        if "lfs" in entry:  # A client that has Xet switched off ignores these.
            name = "/".join(request.path.split("/")[2:4])
            headers["X-Xet-Hash"] = entry["lfs"]["oid"]
            headers["X-Xet-Refresh-Route"] = f"{self.url}/api/datasets/{name}/xet-read-token/main"
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", "")):
            start, last = int(wanted[1]), min(int(wanted[2] or len(data)), len(data) - 1)
            headers["Content-Range"] = f"bytes {start}-{last}/{len(data)}"
            return 206, data[start : last + 1], headers
        return 200, data, headers

    def _preupload(self, request, repo):
        files = []
        for path in (file["path"] for file in json.loads(request.body)["files"]):
            entry = repo.entry(path) if path in repo.files else {}
            mode = "lfs" if path.endswith(_LFS_SUFFIXES) else "regular"
            oid = entry.get("lfs", entry).get("oid")
            files.append({"path": path, "uploadMode": mode, "shouldIgnore": False, "oid": oid})
        return 200, {"files": files}, {}

    def _batch(self, request, repo):
        objects = json.loads(request.body)["objects"]
        for wanted in objects:
            if wanted["oid"] not in self._objects:
                wanted["actions"] = {"upload": {"href": f"{self.url}/storage/{wanted['oid']}"}}
        return 200, {"transfer": "basic", "objects": objects}, {}

    def _store(self, request, oid):
        if hashlib.sha256(request.body).hexdigest() != oid:
            raise Refusal(400, "The checksum does not match")
        self._objects[oid] = request.body
        return 200, b"", {}

    def _commit(self, request, repo):
        header, *operations = map(json.loads, request.body.splitlines())
        if header["value"].get("parentCommit", repo.head) != repo.head:
            raise Refusal(412, "A commit has happened since")
        if len(operations) > _MOST_OPERATIONS:
            raise Refusal(413, "Too many operations")
        files = dict(repo.files)
        for kind, value in ((operation["key"], operation["value"]) for operation in operations):
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile" and value["oid"] in self._objects:
                files[value["path"]] = self._objects[value["oid"]]
            elif kind != "deletedFile" or files.pop(value["path"], None) is None:
                raise Refusal(404, "A file with this name doesn't exist", "EntryNotFound")
        repo.files = files
        repo.commits.append([operation["value"]["path"] for operation in operations])
        address = self.url + request.path.removeprefix("/api").removesuffix("main") + repo.head
        return 200, {"commitUrl": address, "commitOid": repo.head}, {}


def _is_private(asked):
    """Older clients send `private`."""
    return asked.get("visibility") == "private" or asked.get("private") is True


def _front_matter(card):
    return yaml.safe_load(card.split("---\n")[1]) if card.startswith("---\n") else {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        address = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(
            self.command, unquote(address.path), parse_qs(address.query), headers, body
        )
        if (reply := self.server.hub.answer(request)) is None:
            self.close_connection = True
            return
        status, content, headers = reply
        if not isinstance(content, bytes):
            content = json.dumps(content).encode()
            headers = headers | {"Content-Type": "application/json"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = _serve

    def log_message(self, *_):
        pass
