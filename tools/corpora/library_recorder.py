"""Has every stack of libraries save every case, and then load and use everybody's."""

import json
import sys
import tarfile

from corpora.library_loads import outcome_of, run_cases, stack_name

ERROR_LENGTH = 300


def write(python, writer, folder, pattern):
    """By path, what is known of each case that the stack can save and read back."""
    (folder / writer).mkdir()
    files = {}
    for path, answer in run_cases(python, folder, "save", writer, pattern).items():
        if "error" in answer:
            print(f"can't save {path}: {answer['error'][:110]}", file=sys.stderr)
        else:
            files[path] = answer["result"]
    return files


def read(python, files, folder):
    """By path, the outcome of each case whose libraries the stack has."""
    loads = {}
    for path, answer in run_cases(python, folder, "use", *files).items():
        error = answer.get("error", "").replace(str(folder), "")[:ERROR_LENGTH]
        loads[path] = {"outcome": outcome_of(answer, files[path]["expected"]), "error": error}
    return loads


def record(interpreters, scratch, arguments):
    names, files, loads = {}, {}, {}
    for python in interpreters:
        name = stack_name(python)
        if name in names.values():
            sys.exit(f"{python} is a second {name}")
        names[python] = name
        files |= write(python, name, scratch, arguments.files.pattern)
    for python in interpreters:
        if name := names.get(python):
            loads[name] = read(python, files, scratch)
            print(f"{name}: {len(loads[name]):,} loads", flush=True)
    if not files or len(loads) != len(names):
        sys.exit("nothing is recorded: no file was saved, or a writer could not be built again")
    (scratch / "truth.json").write_text(json.dumps({"files": files, "loads": loads}))
    arguments.store.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(arguments.store, "w:xz") as archive:
        for path in ("truth.json", *files):
            archive.add(scratch / path, path)
    print(f"{arguments.store}: {len(files):,} files and folders")
