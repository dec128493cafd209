"""What a search of the user's paths finds."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class Kind(Enum):
    HUB = "hub repository"
    DOWNLOAD = "download"  # one file that torch.hub fetched
    BUILT = "datasets cache"
    RESULTS = "joblib results"
    SAVED = "saved dataset"
    FOLDER = "folder"
    FILE = "file"
    LEFTOVER = "leftover"
    UNCHECKED = "not checked"
    INTERRUPTED = "interrupted change"


NOT_READ = {
    Kind.LEFTOVER: "it is a write or download that has not ended",
    Kind.UNCHECKED: "it holds raw downloads or code, and is searched only when it is named",
}


class Entry(NamedTuple):
    path: str
    relative: str  # its name, or its path under the folder that was named
    kind: Kind = Kind.FILE
    whole: str | None = None  # the path of the innermost entry that it is a part of

    @property
    def has_verdict(self) -> bool:
        """A folder of joblib's results has none, though the files in it do."""
        return self.kind not in NOT_READ and self.kind is not Kind.RESULTS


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
        return [entry for entry in self.entries if entry.has_verdict]

    @property
    def not_judged(self) -> list[PassedOver]:
        """All that is passed over, with the entries that only `cache` has a use for."""
        entries = (entry for entry in self.entries if entry.kind in NOT_READ)
        return [*self.passed_over, *(PassedOver(e.path, NOT_READ[e.kind]) for e in entries)]
