"""`index.json`: what a dataset holds. It is written last, so a dataset with one is whole."""

import hashlib
import json
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, computed_field, field_serializer, field_validator

from bapps._support.documents import read_json, stored_as
from bapps._support.errors import BappsError
from bapps._support.files import write_text
from bapps.store.record import Record
from bapps.store.subsets import check_name

FORMAT_VERSION = 3
WEIGHTS_FOLDER = "weights"
GENERATED = "generated"
DIGEST_MODULUS = 2**128


class Shape(NamedTuple):
    """The height and width of a patch, in pixels."""

    height: int
    width: int

    @classmethod
    def of(cls, size: int | tuple[int, int]) -> "Shape":
        return cls(size, size) if isinstance(size, int) else cls(*size)

    @property
    def area(self) -> int:
        return self.height * self.width

    def __str__(self) -> str:
        return f"{self.width} px" if self.height == self.width else f"{self.width}×{self.height} px"


class Shard(BaseModel):
    path: str
    rows: int
    bytes: int
    xxh128: str
    digest: str
    """The sum of the rows' hashes, which no order or grouping of rows can change."""
    code: str | None = None
    """A hash of the user's code that last made or checked its rows: see `building.plugins`."""
    pooled: bool = False
    """Whether it holds each image once: see `bapps.store.shards`."""

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str) -> str:
        parts = PurePosixPath(path).parts
        if parts[:1] != ("shards",) or ".." in parts or "\\" in path:
            raise ValueError(f"{path!r} is not under shards/")
        return path


class Subset(BaseModel):
    size: int | tuple[int, int]
    """The side of a square patch, or else a patch's height and width."""
    view: str
    """How the pixels were resampled on their way in: see `bapps.store.views`."""
    source: str
    """`GENERATED`, or where the rows were imported from, in words and without a path."""
    shards: list[Shard] = []

    @field_validator("size")
    @classmethod
    def _one_number_for_squares(cls, size: int | tuple[int, int]) -> int | tuple[int, int]:
        height, width = Shape.of(size)
        return height if height == width else (height, width)

    @property
    def shape(self) -> Shape:
        return Shape.of(self.size)

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def digest(self) -> int:
        return sum(int(shard.digest, 16) for shard in self.shards) % DIGEST_MODULUS


class Skipped(BaseModel, frozen=True):
    path: str
    reason: str


class Index(BaseModel):
    format: Literal["bapps"] = "bapps"
    format_version: int = FORMAT_VERSION
    subsets: dict[str, Subset] = {}
    skipped: list[Skipped] = []
    record: Record | None = None
    """What regenerates the generated subsets."""
    libraries: dict[str, str] = {}

    @field_validator("subsets")
    @classmethod
    def _well_named(cls, subsets: dict[str, Subset]) -> dict[str, Subset]:
        return {check_name(name): subsets[name] for name in sorted(subsets)}

    @field_serializer("record")
    def _briefly(self, record: Record | None) -> dict[str, Any] | None:
        return record.model_dump(mode="json", exclude_defaults=True) if record else None

    def shard_paths(self) -> set[str]:
        return {shard.path for subset in self.subsets.values() for shard in subset.shards}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def fingerprint(self) -> str:
        """A hash of row ids and pixels alone."""
        contents = [(name, s.rows, s.digest) for name, s in sorted(self.subsets.items())]
        return hashlib.sha256(json.dumps(contents).encode()).hexdigest()


def read_index(path: Path) -> Index:
    fields = read_json(path)
    if fields.get("format") != "bapps":
        raise BappsError(f"{path} is not the index of a bapps dataset")
    return stored_as(Index, fields, path, FORMAT_VERSION)


def write_index(path: Path, index: Index) -> None:
    # An index claims no newer format than it needs, so that earlier releases open what they can.
    index.format_version = 3 if _needs_version_3(index) else 2
    write_text(path, index.model_dump_json(indent=1) + "\n")


def _needs_version_3(index: Index) -> bool:
    """Whether it has patches that are not square, a pooled shard, or a setting that is new in 3."""
    for subset in index.subsets.values():
        if isinstance(subset.size, tuple) or any(shard.pooled for shard in subset.shards):
            return True
    if (record := index.record) is None:
        return False
    has_new_design = any(design.scales or design.grey for design in record.designs.values())
    return has_new_design or record.white is not None or not record.group_scenes
