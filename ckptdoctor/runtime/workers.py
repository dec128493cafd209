"""Explains DataLoader workers that can't start, and warns of those that one day won't."""

import multiprocessing
import pickle
import sys
import traceback
import weakref
from typing import Any, Callable, List

from ckptdoctor.runtime.messages import annotate, harmless, warn
from ckptdoctor.runtime.picklability import Problem, check_picklable, glance, sent_by

MOST_SHOWN = 20
_ECHOES = '"pickle data was truncated" or "Ran out of input"'

_glanced: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _lines(problems: List[Problem]) -> str:
    shown = problems[:MOST_SHOWN]
    lines = [f"{problem.path}: {problem.what}" for problem in shown]
    if len(problems) > MOST_SHOWN:
        lines.append(f"and {len(problems) - MOST_SHOWN:,} more: see ckptdoctor.check_picklable")
    lines += [f"help: {fix}" for fix in dict.fromkeys(problem.fix for problem in shown)]
    return "".join(f"\n  {line}" for line in lines)


def _start_method(loader: Any) -> str:
    """Only for a loader that has tried to start its workers: asking fixes the default."""
    context = getattr(loader, "multiprocessing_context", None) or multiprocessing
    return str(context.get_start_method())


def _explain(loader: Any, error: Exception) -> None:
    frames = traceback.walk_tb(error.__traceback__)
    if not any(f.f_globals.get("__name__") == "multiprocessing.reduction" for f, _ in frames):
        return
    problems = check_picklable(loader)
    if problems:
        annotate(
            error,
            f"a DataLoader pickles what it sends to workers that start by {_start_method(loader)}, "
            f"and this can't be pickled:{_lines(problems)}\n"
            f"  note: no file is damaged. Where workers of other ranks report {_ECHOES}, "
            "that is only an echo: their parents were stopped because of this error",
        )


def _warn_ahead(loader: Any) -> None:
    # From 3.14 on, and wherever the loader names a method, fork is the program's own choice.
    chosen = getattr(loader, "multiprocessing_context", None) or sys.hexversion >= 0x030E0000
    if chosen or loader in _glanced or _start_method(loader) != "fork":
        return
    _glanced.add(loader)
    problems = [problem for name, part in sent_by(loader) for problem in glance(part, name)]
    if problems:
        warn(
            "this DataLoader works only while its workers start by fork. They don't on macOS, on "
            "Windows, under torch.multiprocessing.spawn, or by default from Python 3.14 on, "
            f"where this must be pickled and can't be:{_lines(problems)}\n"
            '  help: or settle on fork, with multiprocessing_context="fork"'
        )


def guarded(original: Callable[..., Any], loader: Any) -> Any:
    if not getattr(loader, "num_workers", 0):
        return original(loader)
    try:
        iterator = original(loader)
    except Exception as error:
        with harmless("explain a DataLoader's failure"):
            _explain(loader, error)
        raise
    with harmless("check a DataLoader"):
        _warn_ahead(loader)
    return iterator


def explain_echo(original: Callable[..., Any], kind: Any, error: Any, trace: Any) -> Any:
    """An `excepthook` for a child whose parent died while it sent the child its work."""
    with harmless("explain a worker's failure"):
        frames = [frame for frame, _ in traceback.walk_tb(trace)]
        in_spawn = frames and frames[-1].f_globals.get("__name__") == "multiprocessing.spawn"
        is_cut = kind is pickle.UnpicklingError and "truncated" in str(error)
        if in_spawn and (kind is EOFError or is_cut):
            annotate(
                error,
                "this is only an echo, and no file is damaged: the parent was stopped while it "
                "sent this worker its data. The cause is another rank's error, or a kill",
            )
    return original(kind, error, trace)
