"""`--verify`: the one place where a file is run, because the user asked for it."""

import json
import os
import subprocess

from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.environments import installed
from ckptdoctor.model.call import JIT_LOAD, NUMPY_LOAD, TORCH_LOAD, LoadCall, loaders
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import DamageKind, Facts, Format
from ckptdoctor.model.library_records import LibraryRecord, TrialLoad
from ckptdoctor.rules.checks.trust import dangerous_names

SECONDS = 3600
LONGEST_ERROR = 400


def _refuse_danger(facts: Facts) -> None:
    for each in facts.with_parts():
        if dangerous_names(each):
            raise Refusal("--verify would run a file that imports something dangerous")
        is_opaque = any(
            damage.harm in (DamageKind.OPAQUE, DamageKind.LIMIT) for damage in each.damage
        )
        if is_opaque or (each.record and each.record.is_partly_unread()):
            raise Refusal("--verify would run a file whose imports could not all be seen")
    if facts.format in (Format.NONE, Format.OTHER) and not isinstance(facts.record, LibraryRecord):
        raise Refusal("--verify would run a file whose format is not read here")


def _trial_of(facts: Facts, call: LoadCall) -> TrialLoad:
    loader, record = loaders().get(call.loader), facts.record
    if isinstance(record, LibraryRecord) and record.trial is not None:
        if call.loader == record.loader or loader is None or loader.takes_a_path:
            return record.trial
    if loader is None or not loader.takes_a_path:
        raise Refusal(f"--verify can't call {call.loader}, which needs more than a path")
    options: dict[str, object] = {}
    if call.map_location and (call.loader in (TORCH_LOAD, JIT_LOAD) or loader.trial_script):
        options["map_location"] = call.map_location
    if call.weights_only is not None and (call.loader == TORCH_LOAD or loader.trial_script):
        options["weights_only"] = call.weights_only
    if call.loader == NUMPY_LOAD and call.reads_plain_pickles:
        options["allow_pickle"] = True
    return TrialLoad((call.loader,), tuple(options.items()), script=loader.trial_script)


def _really_load(interpreter: str, path: str, trial: TrialLoad, judge: Judge) -> None:
    script, folders = judge.options.script, judge.options.code_paths or (os.curdir,)
    if script:
        folders = (os.path.dirname(script), *folders)
    request = {
        "path": os.path.realpath(path) if os.path.isdir(path) else os.path.join(os.getcwd(), path),
        "loaders": trial.loaders,
        "trial_script": trial.script,
        "options": dict(trial.options),
        "safe_globals": sorted((judge.fixed_call or judge.options).safe_globals),
        "code_paths": [os.path.realpath(folder) for folder in folders],
        "script": script and os.path.realpath(script),
    }
    program = os.path.join(os.path.dirname(__file__), "trial_load.py")
    try:
        run = installed.run_script(interpreter, program, [json.dumps(request)], timeout=SECONDS)
    except subprocess.TimeoutExpired:
        raise Refusal(f"a real load in {interpreter} took more than {SECONDS} seconds") from None
    if run.returncode:
        said = installed.last_line(run.stderr)[:LONGEST_ERROR]
        raise Refusal(f"a real load in {interpreter} failed: {said or f'exit {run.returncode}'}")


def verify(judge: Judge, facts: Facts, path: str) -> None:
    """Refuses a file or folder that doesn't really load in every interpreter of the judge."""
    _refuse_danger(facts)
    trial = _trial_of(facts, judge.call_for(facts, path))
    for environment in (target.environment for target in judge.targets):
        has_library = trial.needs is None or trial.needs in environment.libraries()
        if environment.installation and trial.loaders and has_library:
            _really_load(environment.installation.interpreter, path, trial, judge)
    for part in facts.parts:  # a model's tokenizer is loaded by a call of the same name
        own, inner = facts.record, part.facts.record
        if part.member == "" and own and inner and own.native_loader() == inner.native_loader():
            verify(judge, part.facts, path)
