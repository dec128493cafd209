"""What a search of the user's paths finds."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ckptdoctor.libraries.common.caches import FILE, EntryKind


class Entry(NamedTuple):
    path: str
    relative: str  # its name, or its path under the folder that was named
    kind: EntryKind = FILE
    whole: str | None = None  # the path of the innermost entry that it is a part of


class PassedOver(NamedTuple):
    """A file or folder that may hold a model, and was not judged."""

    path: str
    reason: str


@dataclass
class Found:
    entries: list[Entry] = field(default_factory=list)  # each whole comes before its parts
    passed_over: list[PassedOver] = field(default_factory=list)

    @property
    def judged(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind.has_verdict]

    @property
    def not_judged(self) -> list[PassedOver]:
        """All that is passed over, with the entries that only `cache` has a use for."""
        passed_over = list(self.passed_over)
        for entry in self.entries:
            if entry.kind.why_not_read:
                passed_over.append(PassedOver(entry.path, entry.kind.why_not_read))
        return passed_over
