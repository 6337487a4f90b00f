"""What a researcher can choose about a study. The defaults are the paper's protocols."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field, field_validator

from bapps._support.documents import read_toml, validated
from bapps.store.subsets import kind_of, split_of

MIN_PASS = 0.8
_FEWEST_SENTINELS = 5
_CONSENT = """\
You will compare small pictures, to help research on how people see differences between images.

We record your answers, how long each took, your screen's pixel density, and any participant id \
in the link that brought you here. Answers may be published, without that id.

Taking part is voluntary. You may stop at any time by closing this page."""

_Trials = Annotated[int, Field(ge=1, le=5000)]
_Practice = Annotated[int, Field(ge=0, le=50)]
_Milliseconds = Annotated[int, Field(ge=10, le=60_000)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Protocol(_Table):
    """One kind of study."""

    sentinels_per_row: ClassVar[float]
    instructions: str
    trials: _Trials
    """Dataset rows in a session."""
    practice: _Practice
    sentinels: Annotated[int, Field(ge=0, le=1000)] | None = None

    def sentinels_among(self, rows: int) -> int:
        if self.sentinels is not None:
            return self.sentinels
        return max(_FEWEST_SENTINELS, round(rows * self.sentinels_per_row))


class TwoAfc(Protocol):
    sentinels_per_row = 15 / 100
    instructions: str = (
        "You will see three pictures in a row. Choose the one, left or right, that looks more "
        "like the picture in the middle.\n\n"
        "Click or tap it, or press the ← or → key. If you are unsure, go with your first "
        "impression."
    )
    trials: _Trials = 100
    practice: _Practice = 4


class Jnd(Protocol):
    sentinels_per_row = 40 / 160
    instructions: str = (
        "You will see two pictures, briefly, one after the other. Say whether they were exactly "
        "the same, or different in any way.\n\n"
        "Use the buttons, or press S for same and D for different. If you are unsure, go with "
        "your first impression."
    )
    trials: _Trials = 160
    practice: _Practice = 10
    exposure_ms: _Milliseconds = 1000
    gap_ms: _Milliseconds = 250


class Settings(_Table):
    title: str = "Compare pictures"
    consent: str = _CONSENT
    votes: Annotated[int, Field(ge=1, le=10_000)] | None = None
    min_pass: Annotated[float, Field(ge=0, le=1)] = MIN_PASS
    abandon_minutes: Annotated[float, Field(gt=0)] = 10
    display_size: Annotated[int, Field(ge=16, le=4096)] = 256
    completion_code: str | None = None
    completion_url: str | None = None
    mturk_origins: tuple[str, ...] = ("https://www.mturk.com", "https://workersandbox.mturk.com")
    joins_per_minute: Annotated[int, Field(ge=1)] = 300
    requests_per_minute: Annotated[int, Field(ge=1)] = 3000
    two_afc: TwoAfc = Field(TwoAfc(), alias="2afc")
    jnd: Jnd = Jnd()

    @field_validator("completion_url")
    @classmethod
    def _on_the_web(cls, url: str | None) -> str | None:
        if url is not None and not url.lower().startswith(("https://", "http://")):
            raise ValueError("it must start with https:// or http://")
        return url

    def protocol(self, kind: str) -> Protocol:
        return self.jnd if kind == "jnd" else self.two_afc


def target_of(subset: str, votes: int | None) -> int:
    """How many people should judge each row: the researcher's number, or else the paper's."""
    return votes or (3 if kind_of(subset) == "jnd" else 2 if split_of(subset) == "train" else 5)


def read_settings(
    path: Path | None, *, votes: int | None = None, trials: int | None = None
) -> Settings:
    """Read a TOML file. `votes` and `trials` take the place of its values."""
    fields = read_toml(path) if path else {}
    if votes is not None:
        fields["votes"] = votes
    for kind in ("2afc", "jnd"):
        if trials is not None and isinstance(fields.setdefault(kind, {}), dict):
            fields[kind]["trials"] = trials
    return validated(Settings, fields, path or "settings")
