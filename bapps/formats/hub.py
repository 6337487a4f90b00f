"""A dataset that `bapps publish` put on the Hugging Face Hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from huggingface_hub import errors, hf_hub_download

from bapps._support.errors import BappsError
from bapps._support.own_folders import EXPORT_FILE, MANIFEST_FILE
from bapps.formats.description import read_export
from bapps.formats.hub_errors import Failure, Patience
from bapps.formats.parquet import ParquetExport
from bapps.formats.reader import ImportContext

_ADDRESS = re.compile(r"hf://datasets/(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>.+?))?/?")


class Published:
    """One commit of a published dataset.

    Its two small descriptions stay in the Hub's own cache, which serves them when offline.
    """

    def __init__(self, address: str) -> None:
        if not (match := _ADDRESS.fullmatch(address)):
            raise BappsError(f"{address} is not of the form hf://datasets/USER/NAME[@REVISION]")
        self.address, self.repo = address, match["repo"]
        self.revision = unquote(match["revision"] or "main")
        description = self.download(EXPORT_FILE)
        # The folder is named after the commit. Holding to it keeps out a push that lands meanwhile.
        self.revision = description.parent.name
        export = read_export(description)
        if export is None or export.layout != "parquet":
            raise BappsError(f"{address} was not written by `bapps publish`")
        self.export, self.manifest = export, self.download(MANIFEST_FILE)

    def download(self, path: str, folder: Path | None = None) -> Path:
        try:
            return Patience(f"read {self.repo}")(lambda: self._download(path, folder))
        except BappsError as error:
            raise BappsError(f"cannot load {self.address}: {error}") from error

    def _download(self, path: str, folder: Path | None) -> Path:
        try:
            return Path(
                hf_hub_download(
                    self.repo, path, repo_type="dataset", revision=self.revision, local_dir=folder
                )
            )
        except errors.GatedRepoError:
            raise  # It is a kind of RepositoryNotFoundError, but the Hub's reason says more.
        except errors.RepositoryNotFoundError:
            problem = "there is no such dataset, or it is closed to you: try `hf auth login`"
        except errors.RevisionNotFoundError:
            problem = f"it has no revision {self.revision}"
        except errors.LocalEntryNotFoundError as error:
            if Failure(error).status:  # The client words a refusal as if it were offline.
                raise
            problem = f"the Hub cannot be reached, and {path} is not in the cache"
        except errors.EntryNotFoundError:
            problem = f"it has no {path}, so `bapps publish` did not write it, or did not finish"
        raise BappsError(problem)


def fetch_manifest(address: str) -> Path:
    """Download what regenerates a published dataset: its manifest, with its weights beside it."""
    published = Published(address)
    for path in published.export.weights:
        published.download(path)
    return published.manifest


class HubExport(ParquetExport):
    """Reads the rows of a published dataset, and downloads each file when its turn comes."""

    def __init__(self, address: str, context: ImportContext) -> None:
        self._published = Published(address)
        super().__init__(self._published.manifest.parent, self._published.export, context)

    def stamp(self, subset: str) -> str:
        return self.export.subsets[subset].model_dump_json()

    @contextmanager
    def fetch(self, path: str) -> Iterator[Path]:
        file = self._published.download(path, self.context.scratch / "hub")
        yield file
        file.unlink()

    def name_of(self, path: str) -> str:
        return f"{path} of {self._published.address}"
