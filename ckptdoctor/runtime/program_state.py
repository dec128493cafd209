"""What a diagnosis needs to know of the running program, as it is at one moment."""

import os
import sys
from typing import Any, Callable, List, Optional


def working_folder() -> str:
    """It is empty if the folder has been removed, as absolute paths still work then."""
    try:
        return os.getcwd()
    except OSError:
        return ""


class ProgramState:
    """Quick to take, since every failed load does."""

    def __init__(self) -> None:
        self.folder = working_folder()
        self.import_path = list(sys.path)
        self.script: Optional[str] = getattr(sys.modules.get("__main__"), "__file__", None)
        get_safe_globals: Callable[[], List[Any]] = getattr(
            sys.modules.get("torch.serialization"), "get_safe_globals", list
        )
        self.safe_globals = get_safe_globals()

    def absolute(self, path: str) -> str:
        return os.path.abspath(os.path.join(self.folder, path))
