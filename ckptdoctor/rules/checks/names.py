"""Whether the names that a pickle imports exist, and take the arguments that it gives them."""

from collections.abc import Iterable, Iterator

from ckptdoctor.environments.resolver import in_profile
from ckptdoctor.environments.symbols import Status, Symbol
from ckptdoctor.knowledge import profile
from ckptdoctor.model.facts import CallShape, Global, PickleFacts, Use
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import Fix, Form, Rewrite
from ckptdoctor.rules import moved_names
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage, check_pickle
from ckptdoctor.runtime import wording

NAME_MISSING = Rule(
    "name-missing",
    Stage.NAMES,
    Verdict.FAILS,
    "the file imports a name that the environment lacks",
    "A pickle stores classes and functions by module and name. The name may have moved between "
    "releases, belong to a library that is not installed, or lie in code that is not on the "
    "path. A dtype that this torch lacks shows in the same way.",
    "`convert` follows known moves, those within an installed library, and your own with "
    "`--rename OLD=NEW`, which the help spells out where one class fits. `--path` and `--script` "
    "say where your code is. `pin` finds the releases that have a name. `--state-dict` gets a "
    "model's weights without its class.",
    (r"No module named", r"Can't get attribute", r"module '[\w.]+' has no attribute"),
)
NAME_UNKNOWN = Rule(
    "name-unknown",
    Stage.NAMES,
    Verdict.UNKNOWN,
    "a name could not be looked up",
    "The target doesn't declare its library, the package index could not be read, it lies in the "
    "loading script, or its module is compiled or makes names as it runs.",
    "Declare the library in `--target`, or pass `--python`, `--path` or `--script`.",
)
SIGNATURE_CHANGED = Rule(
    "signature-changed",
    Stage.NAMES,
    Verdict.FAILS,
    "a name exists, but takes other arguments",
    "The pickle calls a function or class as the release that wrote it defined it.",
    "Run `convert`, which knows the earlier forms in torch and numpy, or use the writer's release.",
    (r"takes .*positional arguments? but \d+ (were|was) given", r"missing \d+ required positional"),
)
FOREIGN_PATH = Rule(
    "foreign-path",
    Stage.NAMES,
    Verdict.FAILS,
    "the file holds a path of another operating system",
    "A `WindowsPath` can be made only on Windows, and a `PosixPath` only elsewhere.",
    "Run `convert`, which stores a `Path` with the same parts.",
    (r"cannot instantiate '(Windows|Posix)Path'",),
)
OUTSIDE_CODE = Rule(
    "outside-code",
    Stage.USE,
    Verdict.LOADS,
    "the load runs code that was not measured",
    "Classes of other libraries and of your own are taken to work once their names resolve.",
    "`convert --verify` loads a file for real.",
    is_note=True,
)

# By callable and the number of arguments in the file: the form to rewrite.
_RESHAPED = {
    ("_rebuild_tensor_v2", 7): Form.TENSOR_WITH_NEGATIVE_BIT,
    ("_rebuild_qtensor", 7): Form.QUANTIZED_PER_TENSOR,
    ("_rebuild_qtensor", 8): Form.QUANTIZED_FLAT,
    ("__generator_ctor", 2): Form.NUMPY_GENERATOR,
    ("__randomstate_ctor", 2): Form.NUMPY_GENERATOR,
}
Found = list[tuple[Global, Use]]


def _releases_with(name: Global) -> str | None:
    package = name.package if name.package in ("torch", "numpy") else "python"
    found = profile.spans(package, lambda r: in_profile(r, name).status is Status.FOUND)
    return f"use {'Python' if package == 'python' else package} {found}" if found else None


def _advice(case: Case, symbol: Symbol, name: Global) -> tuple[str, ...]:
    if symbol.is_measured:
        return tuple(filter(None, [_releases_with(name)]))
    if name.module == "__main__":
        return ("define or import it in the script, or move it: convert --rename __main__=MODULE",)
    if symbol.missing_module == name.package:
        return (f"install what provides {name.package}, or name its folder with --path",)
    return ("use the version of that code which saved the file, or convert --rename OLD=NEW",)


def _spelled(renames: Iterable[tuple[Global, Global]]) -> tuple[str, ...]:
    """A nested class moves with its outermost one."""
    pairs = []
    for old, new in renames:
        outermost = old.name.partition(".")[0]
        pairs.append(f"{old.module}.{outermost}={new.module}.{outermost}")
    return tuple(word for pair in dict.fromkeys(pairs) for word in ("--rename", pair))


def _proposed(case: Case, pickle: PickleFacts, symbol: Symbol) -> dict[Global, Global]:
    if symbol.is_measured:
        return {}
    from ckptdoctor.rules import class_search

    return class_search.renames(case, pickle)


def _missing(case: Case, pickle: PickleFacts, symbol: Symbol, found: Found) -> Finding:
    name, use = found[0]
    cures = [moved_names.cure_for_missing(case, each) for each, _ in found]
    dtype = moved_names.dtype_of(name)
    flags: tuple[str, ...] = ()
    if symbol.status is Status.NO_MODULE:
        message = f"there is no module {symbol.missing_module} in {symbol.where}"
        error = f"ModuleNotFoundError: No module named '{symbol.missing_module}'"
    else:
        message = f"{symbol.where} has no {f'dtype {dtype}' if dtype else name}"
        error = f"AttributeError: Can't get attribute '{name.name}' on <module '{name.module}'>"
    if dtype or name.name in ("_rebuild_tensor_v3", "UntypedStorage"):
        flags = moved_names.cast_flags(case)
    elif any(shape.cls in dict(found) for shape, _ in pickle.modules):
        flags = ("--state-dict",)
    elif name.name.endswith(("_with_state", "_from_type", "_from_type_v2")):
        flags = ("--plain",)
    details = [("file imports", wording.some(each for each, _ in found))]
    proposed = {} if all(cures) else _proposed(case, pickle, symbol)
    places = {name: moved_names.place_in_library(case, name)[0] for name, _ in found}
    moves = [(old, new) for old in places if (new := proposed.get(old) or places[old])]
    advice = _advice(case, symbol, name)
    if moves:
        details.append(("you have", wording.some(new for _, new in moves)))
    if proposed:
        flags = _spelled(moves)
    elif moves and all(cures):
        advice = (f"That includes {' '.join(_spelled(moves))}", *advice)
    return NAME_MISSING.finding(
        message,
        offset=use.offset,
        details=tuple(details),
        error_text=error,
        advice=advice,
        fixes=tuple(dict.fromkeys(fix for cure in cures for fix in cure)) if all(cures) else (),
        flags=() if all(cures) else flags,
        suggests_pin=not proposed and name.module != "__main__",
    )


def _how_to_settle(case: Case, name: Global) -> str:
    if name.module == "__main__":
        return "name that program with --script"
    if case.environment.installation:
        return f"try to import it in {case.environment.python}"
    if case.environment.declares(name.package):
        return "name an interpreter that has the library with --python"
    return NAME_UNKNOWN.cure


@check_pickle
def names(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    groups: dict[object, tuple[Symbol, Found]] = {}
    outside: dict[str, None] = {}
    for name, use in pickle.names:
        symbol = case.symbol(name)
        if symbol.status is not Status.FOUND:
            cause = symbol.missing_module or (name if symbol.status is Status.NO_NAME else symbol)
            groups.setdefault(cause, (symbol, []))[1].append((name, use))
        elif not symbol.is_measured:
            outside[name.package] = None
    for symbol, found in groups.values():
        name, use = found[0]
        if symbol.status is not Status.UNKNOWN:
            yield _missing(case, pickle, symbol, found)
            continue
        proposed = _proposed(case, pickle, symbol)
        moves = [(each, proposed[each]) for each, _ in found if each in proposed]
        yield NAME_UNKNOWN.finding(
            f"can't tell whether {wording.some(n for n, _ in found)} exists: {symbol.where}",
            offset=use.offset,
            details=(("you have", wording.some(new for _, new in moves)),) if moves else (),
            advice=(_how_to_settle(case, name),),
            flags=_spelled(proposed.items()) if moves else (),
            suggests_pin=bool(symbol.missing_module),
        )
    if outside:
        yield OUTSIDE_CODE.finding(f"code from {wording.some(outside)} is taken to work")


def _reshaped(case: Case, callee: Global, count: int) -> tuple[Fix, ...]:
    form = _RESHAPED.get((callee.name, count))
    is_per_channel = any(each.startswith("quantized per channel") for each in case.forms)
    return (Rewrite(form),) if form and not (is_per_channel and "quantized" in form.value) else ()


def _miscalled(case: Case, shape: CallShape, use: Use) -> Finding | None:
    if shape.callee is None or shape.arguments is None:
        return None
    symbol = case.symbol(shape.callee)
    arity = symbol.new_arity if shape.new else symbol.call_arity
    if arity is None or arity.admits(shape.arguments):
        return None
    return SIGNATURE_CHANGED.finding(
        f"{shape.callee} takes {arity} arguments in {symbol.where}, "
        f"and the file gives it {shape.arguments}",
        offset=use.offset,
        fixes=_reshaped(case, shape.callee, shape.arguments),
    )


@check_pickle
def signatures(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    findings = (_miscalled(case, shape, use) for shape, use in pickle.calls)
    yield from {finding.message: finding for finding in findings if finding}.values()


@check_pickle
def paths(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    foreign = "PosixPath" if case.environment.os == "windows" else "WindowsPath"
    for shape, use in pickle.calls:
        if shape.callee and shape.callee.package == "pathlib" and shape.callee.name == foreign:
            yield FOREIGN_PATH.finding(
                f"a {foreign} can't be made on {case.environment.os}",
                offset=use.offset,
                error_text=f"cannot instantiate '{foreign}' on your system",
                fixes=(Rewrite(Form.FOREIGN_PATH),),
            )
            return
