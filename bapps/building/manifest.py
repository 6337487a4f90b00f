"""Manifests: the TOML files that say what to build."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from bapps._support.documents import read_toml, validated
from bapps._support.errors import BappsError, unknown
from bapps.store.record import PatchChoice
from bapps.store.subsets import check_name, split_of

MOST_ROWS = 10**10

Size = Annotated[int, Field(ge=8, le=4096)]
Share = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class SubsetTable(_Table):
    rows: int = Field(gt=0, le=MOST_ROWS)
    size: Size | None = None
    patches: PatchChoice | None = None
    distortion: Any = None
    margin: int = Field(80, ge=0, le=512)
    interpolation: list[str] | None = Field(None, min_length=2)
    videos: str | None = None
    truth: str | None = None
    outputs: Any = None

    @field_validator("outputs")
    @classmethod
    def _folders(cls, outputs: Any) -> Any:
        return _check_folders(outputs, "method")

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if [self.distortion, self.interpolation, self.outputs].count(None) != 2:
            raise ValueError("needs exactly one of the keys distortion, interpolation and outputs")
        if (self.truth is None) != (self.outputs is None):
            raise ValueError("the keys truth and outputs go together")
        if self.videos is not None and self.interpolation is None:
            raise ValueError("the key videos goes with interpolation")
        return self


class Manifest(_Table):
    seed: int = 0
    size: Size = 64
    patches: PatchChoice | None = None
    photos: Any = None
    max_side: int | None = Field(None, ge=8, lt=2**63)
    plugins: list[str] = []
    splits: dict[str, Share] = {}
    subsets: dict[str, SubsetTable] = Field(min_length=1)

    @field_validator("photos")
    @classmethod
    def _folders(cls, photos: Any) -> Any:
        return _check_folders(photos, "split")

    @model_validator(mode="after")
    def _splits_cover_subsets(self) -> Self:
        splits = {name: split_of(check_name(name)) for name in self.subsets}
        named = sorted({splits[n] for n, t in self.subsets.items() if t.distortion is not None})
        # The paper took 5,000 photos for training and 1,000 for validation.
        self.splits = self.splits or {
            split: 5 if split == "train" else 1 for split in named or ["val"]
        }
        for name, table in self.subsets.items():
            if table.distortion is not None and split_of(name) not in self.splits:
                raise ValueError(
                    f'subsets."{name}": {unknown("split", split_of(name), self.splits)}'
                )
        return self


def _check_folders(folders: Any, key: str) -> Any:
    values = folders.values() if isinstance(folders, dict) else [folders]
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f"must be a folder, or a table with a folder for each {key}")
    return folders


def shipped_manifests() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel has them inside the package; a checkout, beside it.
    folder = (
        package / "manifests" if (package / "manifests").is_dir() else package.parent / "manifests"
    )
    return {path.stem: path for path in folder.glob("*.toml")}


def find_manifest(name: str | Path) -> Path:
    """A path, or the name of a shipped manifest."""
    path, shipped = Path(name).expanduser(), shipped_manifests()
    if path.is_file():
        return path
    if str(name) in shipped:
        return shipped[str(name)]
    if path.is_dir():
        return path
    if path.suffix or len(path.parts) > 1:
        raise BappsError(f"there is no manifest {name}")
    raise BappsError(unknown("manifest", str(name), shipped))


def read_manifest(path: Path) -> Manifest:
    return validated(Manifest, read_toml(path), path)
