"""What the guard does about a load that has failed, or may: it asks, explains and converts."""

import os
import subprocess
import sys
from typing import Any, Callable, Dict, List, Optional, Tuple

from ckptdoctor.runtime import doctor, fixing, tool_flags
from ckptdoctor.runtime.errors import CheckpointError
from ckptdoctor.runtime.load_source import LoadSource
from ckptdoctor.runtime.messages import harmless, warn
from ckptdoctor.runtime.program_state import ProgramState
from ckptdoctor.runtime.wording import printable

# Any other argument goes to the unpickler, and changes what the file's bytes mean.
_UNDERSTOOD = {
    "map_location", "pickle_module", "weights_only", "mmap", "_extra_files", "_restore_shapes",
}  # fmt: skip
_MOST_ANSWERS = 256
_AS_ZIP = ("--format", "zip")
_TRIAL = """\
import sys, torch
torch.jit.load(sys.argv[1], map_location="cpu")
"""

_answers: Dict[Tuple[str, ...], doctor.ToolReport] = {}


def _is_about_mmap(message: str) -> bool:
    return message.startswith("mmap can only be used with files saved with")


class Examination:
    """Examines one call, given its loader's name, what it reads and its other arguments."""

    def __init__(
        self,
        loader: str,
        origin: LoadSource,
        arguments: Dict[str, Any],
        program: Optional[ProgramState] = None,
    ) -> None:
        self.loader, self.origin, self.arguments = loader, origin, arguments
        self.program = program  # by default, as it is now
        self.not_fixed = ""

    def flags(self) -> List[str]:
        return tool_flags.for_call(self.loader, self.arguments, self.program or ProgramState())

    def ask(self, *flags: str) -> doctor.ToolReport:
        with self.origin.on_disk() as path:
            return tool_flags.inspect([*self.flags(), *flags], path)

    def suspicion(self) -> Optional[doctor.ToolReport]:
        """The answer, if it is bad, on a file that hasn't failed. A file is asked about once."""
        if not self.origin.can_be_examined():
            return None
        path = self.origin.path
        key = (fixing.state_of(path), path, *self.flags()) if path else ()
        answer = _answers.get(key) or self.ask()
        if key and len(_answers) < _MOST_ANSWERS:
            _answers[key] = answer
        return answer if answer.is_bad else None

    def findings(self, answer: doctor.ToolReport) -> str:
        if self.origin.lasting_path() is not None:
            return answer.describe() + self.not_fixed
        advice = "\n  help: write these bytes to a file, and `ckptdoctor inspect` gives the command"
        return answer.describe(commands=False) + advice + self.not_fixed

    def mmap_advice(self, answer: doctor.ToolReport) -> str:
        lines = ["mmap=True needs a zip archive, and this file is in torch's legacy format"]
        path = self.origin.lasting_path()
        if path is not None and all(finding.get("fixable") for finding in answer.errors):
            flags = tool_flags.shortest(self.flags(), path, answer)[0]
            stem, suffix = os.path.splitext(path)
            output = ["-o", f"{stem}.converted{suffix}"]
            lines.append(f"help: {doctor.spell(['convert', path, *flags, *_AS_ZIP, *output])}")
        else:
            lines.append("help: `ckptdoctor convert` with `--format zip` writes one")
        lines.append("help: or leave out mmap=True")
        others = answer.describe(commands=False) if answer.is_bad else ""
        return "".join(f"\n  {line}" for line in lines) + others + self.not_fixed

    def diagnosis(self, message: str, is_out_of_memory: bool, free_memory: Optional[int]) -> str:
        """What follows "torch.load failed on NAME", for an error with this message."""
        try:
            answer = self.ask(*(["--memory", str(free_memory)] if free_memory else []))
        except doctor.NoAnswer as reason:
            return f", which was not examined: {reason}"
        if _is_about_mmap(message) and answer.format == "legacy":
            return self.mmap_advice(answer)
        if answer.verdict == "loads" and not is_out_of_memory:
            text = "No fault shows in the file, so look at the call and the code that it runs."
            return f". {text}{answer.describe()}"
        return self.findings(answer)

    def crashes(self) -> bool:
        """Tries the load in a process of its own, so that no misjudged file is ever refused."""
        with harmless(f"try {self.origin.name}"), self.origin.on_disk() as path:
            code = subprocess.call(
                [sys.executable, "-c", _TRIAL, path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=doctor.environment(doctor.own_pythonpath()),
                timeout=doctor.INSPECT_SECONDS,
            )
            return code not in (0, 1, -9)  # 1 is an exception; SIGKILL comes from outside
        return False

    def from_copy(self, load: Callable[[str], Any], error: Optional[Exception] = None) -> List[Any]:
        """Loads a converted copy, and returns `[value]`; or `[]`, and `not_fixed` says why."""
        origin = self.origin
        try:
            unknown = sorted(set(self.arguments) - _UNDERSTOOD)
            if unknown:
                raise CheckpointError(f"a conversion can't take `{unknown[0]}` into account")
            with origin.on_disk() as path:
                if origin.is_stream and (origin.start or self.ask().has_more):
                    raise CheckpointError("the open file holds more than this one value")
                is_temporary = origin.lasting_path() is None
                changes = _AS_ZIP if _is_about_mmap(str(error)) else ()
                copy = fixing.converted_copy(path, self.flags(), is_temporary, changes)
            if copy is None:
                return []
            value = load(copy)
        except Exception as reason:
            lines = map(printable, str(reason).splitlines())
            self.not_fixed = "\n  note: fix=True did not help: " + "\n  ".join(lines)
            return []
        if origin.is_stream:
            origin.f.seek(0, os.SEEK_END)
        warn(f"loaded {origin.name} from a converted copy, {printable(copy)}")
        return [value]
