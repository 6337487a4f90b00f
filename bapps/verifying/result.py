"""What `bapps.verify` returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field

_MOST_SHOWN = 30


@dataclass(repr=False)
class Verification:
    """The outcome of `bapps.verify`. It is true if there are no faults.

    Attributes:
        rows: How many rows were checked.
        fingerprint: The dataset's hash of row ids and pixels.
        faults: Everything that is wrong, in words.
        sound: The claims that were tested, and hold.
        warnings: What may be intended, but weakens the dataset.
        unchecked: What could not be tested, and why.
    """

    rows: int
    fingerprint: str
    faults: list[str] = field(default_factory=list)
    sound: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return not self.faults

    def __repr__(self) -> str:
        faults = self.faults[:_MOST_SHOWN]
        if len(self.faults) > _MOST_SHOWN:
            faults.append(f"and {len(self.faults) - _MOST_SHOWN:,} more")
        parts = {
            "FAULT": faults,
            "sound": self.sound,
            "warning": self.warnings,
            "not checked": self.unchecked,
        }
        lines = [f"{label}: {line}" for label, part in parts.items() for line in part]
        return "\n".join([f"{self.rows:,} rows, fingerprint {self.fingerprint}", *lines])

    def add(self, claim: str, faults: Iterable[str]) -> None:
        """Enter a test's faults; or, if it found none, what it has shown."""
        if found := list(faults):
            self.faults += found
        else:
            self.sound.append(claim)
