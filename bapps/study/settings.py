"""What a researcher can choose about a study. The defaults are the paper's protocols."""

import math
import os
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import parse_qs, quote, urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from bapps._support.documents import read_toml, validated
from bapps._support.files import AnyPath, as_path
from bapps.store.subsets import Kind, kind_of, split_of

FEWEST_SENTINELS = 16
"""With these, a guesser passes 1.1% of the time, and a person with 5% slips fails 0.7%."""
_SECONDS_TO_READ, _SECONDS_TO_ANSWER = 60, 2.5
_CONSENT = """\
You will compare pictures, to help research on how people see differences between images.

We record your answers, how long each took, your screen's pixel density, and any participant id \
in the link that brought you here. Answers may be published, without that id.

Taking part is voluntary. You may stop at any time by closing this page."""

_Trials = Annotated[int, Field(ge=1, le=5000)]
_Practice = Annotated[int, Field(ge=0, le=50)]
_Milliseconds = Annotated[int, Field(ge=10, le=60_000)]


class _SettingsTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class TrialProtocol(_SettingsTable):
    """One kind of study."""

    sentinels_per_row: ClassVar[float]
    instructions: str
    trials: _Trials
    """Dataset rows in a session."""
    practice: _Practice
    sentinels: Annotated[int, Field(ge=0, le=1000)] | None = None

    def sentinels_among(self, rows: int) -> int:
        """An even number by default, so that each side can be the right one equally often."""
        if self.sentinels is not None:
            return self.sentinels
        return max(FEWEST_SENTINELS, 2 * round(rows * self.sentinels_per_row / 2))

    def minutes_for(self, trials: int) -> int:
        """A guess at the length of a session with this many trials, and the practice."""
        each = self.seconds_shown + _SECONDS_TO_ANSWER
        return math.ceil((_SECONDS_TO_READ + each * (self.practice + trials)) / 60)

    @property
    def seconds_shown(self) -> float:
        """How long a trial is on the screen before it can be answered."""
        return 0


class TwoAfc(TrialProtocol):
    sentinels_per_row = 15 / 100
    instructions: str = (
        "You will see three pictures in a row. Choose the one, left or right, that looks more "
        "like the picture in the middle.\n\n"
        "Click or tap it, or press the ← or → key. If you are unsure, go with your first "
        "impression."
    )
    trials: _Trials = 100
    practice: _Practice = 4


class Jnd(TrialProtocol):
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

    @property
    def seconds_shown(self) -> float:
        return (2 * self.exposure_ms + self.gap_ms) / 1000


class StudySettings(_SettingsTable):
    title: str = "Compare pictures"
    consent: str = _CONSENT
    votes: Annotated[int, Field(ge=1, le=10_000)] | None = None
    min_pass: Annotated[float, Field(ge=0, le=1)] = 0.8
    abandon_minutes: Annotated[float, Field(gt=0)] = 10
    display_size: Annotated[int, Field(ge=16, le=4096)] = 256
    completion_code: str | None = None
    completion_url: str | None = None
    public_url: str | None = None
    joins_per_minute: Annotated[int, Field(ge=1)] = 300
    requests_per_minute: Annotated[int, Field(ge=1)] = 3000
    two_afc: TwoAfc = Field(TwoAfc(), alias="2afc")
    jnd: Jnd = Jnd()

    @field_validator("completion_url", "public_url")
    @classmethod
    def _on_the_web(cls, url: str | None) -> str | None:
        if url is not None and not (
            urlsplit(url).scheme in ("https", "http") and urlsplit(url).hostname
        ):
            raise ValueError("it must start with https:// or http://, and name a host")
        return url

    @model_validator(mode="after")
    def _one_code(self) -> Self:
        """Prolific knows only the codes that were set for the study, never a random one."""
        in_url = self._code_in_url()
        if in_url and self.completion_code not in (None, in_url):
            raise ValueError(
                f"completion_code is {self.completion_code!r}, but completion_url holds {in_url!r}"
            )
        host = urlsplit(self.completion_url or "").hostname or ""
        if "prolific" in host.split(".") and not self.fixed_code:
            raise ValueError(
                "completion_url leads to Prolific without the study's code: "
                "paste the whole address that Prolific shows, with its ?cc=CODE"
            )
        return self

    @property
    def fixed_code(self) -> str | None:
        """The completion code that everyone gets, if there is one."""
        return self.completion_code or self._code_in_url()

    def return_address(self, code: str) -> str | None:
        return self.completion_url and self.completion_url.replace("{code}", quote(code, safe=""))

    def protocol(self, kind: str) -> TrialProtocol:
        return self.jnd if kind == Kind.JND else self.two_afc

    def _code_in_url(self) -> str | None:
        code, *_ = parse_qs(urlsplit(self.completion_url or "").query).get("cc", [""])
        return code if code and "{code}" not in code else None


def target_of(subset: str, votes: int | None) -> int:
    """How many people should judge each row: the researcher's number, or else the paper's."""
    return votes or (3 if kind_of(subset) is Kind.JND else 2 if split_of(subset) == "train" else 5)


def read_settings(
    given: AnyPath | Mapping[str, Any] | None,
    *,
    votes: int | None = None,
    trials: int | None = None,
) -> StudySettings:
    """Read a TOML file, or a dict like one. `votes` and `trials` take the place of its values."""
    if isinstance(given, str | os.PathLike):
        fields, where = read_toml(as_path(given)), str(given)
    else:
        fields, where = dict(given or {}), "settings"
    if votes is not None:
        fields["votes"] = votes
    for kind in map(str, Kind):
        if trials is not None and isinstance(table := fields.get(kind, {}), Mapping):
            fields[kind] = {**table, "trials": trials}
    return validated(StudySettings, fields, where)
