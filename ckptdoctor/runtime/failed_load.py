"""Keeps what is needed to examine a failed load later, when its error is read.

By then the file may be changed, gone or closed, and the program may be in another folder.
"""

import io
import traceback
from typing import Any, Dict, Optional

from ckptdoctor.runtime.late_text import annotate_later
from ckptdoctor.runtime.load_source import LoadSource
from ckptdoctor.runtime.messages import annotate
from ckptdoctor.runtime.program_state import ProgramState, working_folder
from ckptdoctor.runtime.seen_file import SeenFile
from ckptdoctor.runtime.wording import printable

# A file is read again by its name, so only this much is kept, which is the whole of a small one.
MOST_KEPT_OF_FILE = 1 << 17
# Nothing else can be read again. What is longer than this is examined at once.
MOST_KEPT_OF_STREAM = 1 << 24
_CHANGED = "the file has been changed or removed since the load began"


class FailedLoad:
    """It refers neither to the error nor to the open file."""

    def __init__(
        self,
        loader: str,
        origin: LoadSource,
        arguments: Dict[str, Any],
        error: Exception,
        not_fixed: str,
    ) -> None:
        self.loader, self.arguments, self.not_fixed = loader, arguments, not_fixed
        self.name, self.file = origin.name, origin.file()
        self.program = ProgramState()
        self.message = str(error)
        self.free_memory: Optional[int] = None
        self.is_out_of_memory = isinstance(error, MemoryError)
        if self.is_out_of_memory:
            from ckptdoctor.runtime.system_memory import free_memory

            traceback.clear_frames(error.__traceback__)  # they hold what was loaded so far
            self.free_memory = free_memory()
        self.start: Optional[bytes]  # of what was loaded
        if isinstance(origin.f, io.BytesIO) and origin.start == 0:
            self.start, self.is_whole = origin.f.getvalue(), True  # which copies nothing
        else:
            most = MOST_KEPT_OF_FILE if self.file else MOST_KEPT_OF_STREAM
            self.start = (self.file or origin).first_bytes(most + 1)
            self.is_whole = self.start is not None and len(self.start) <= most

    def examine(self, origin: LoadSource) -> str:
        from ckptdoctor.runtime.examining import Examination

        examination = Examination(self.loader, origin, self.arguments, self.program)
        examination.not_fixed = self.not_fixed
        return examination.diagnosis(self.message, self.is_out_of_memory, self.free_memory)

    def _is_unchanged(self, file: SeenFile) -> bool:
        """The first bytes count too, because a clock's ticks can be coarse."""
        return self.start is not None and file.first_bytes(MOST_KEPT_OF_FILE + 1) == self.start

    def _diagnosis(self) -> str:
        if self.file is not None and self._is_unchanged(self.file):
            text = self.examine(LoadSource(self.file.path))
            if self._is_unchanged(self.file):
                return text
        if self.start is None or not self.is_whole:
            return f", which was not examined: {_CHANGED}"
        text = self.examine(LoadSource(io.BytesIO(self.start)))
        return text + (f"\n  note: this is what was loaded; {_CHANGED}" if self.file else "")

    def explain(self) -> str:
        name = self.name
        if self.file is not None and working_folder() != self.program.folder:
            name = printable(self.file.path)
        return f"{self.loader} failed on {name}{self._diagnosis()}"


def explain_when_read(
    loader: str, origin: LoadSource, arguments: Dict[str, Any], error: Exception, not_fixed: str
) -> None:
    failed = FailedLoad(loader, origin, arguments, error, not_fixed)
    if failed.file is not None or failed.is_whole:
        annotate_later(error, failed.explain)
    else:
        annotate(error, f"{loader} failed on {origin.name}{failed.examine(origin)}")
