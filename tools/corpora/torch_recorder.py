"""Has every environment save every case, and then load everybody's files."""

import json
import sys
import tarfile

from environments import last_line

from ckptdoctor.knowledge.versions import numbers
from corpora import torch_damage, torch_loads

# Their state_dicts are also damaged: the legacy format, and three generations of the zip.
DAMAGED_WRITERS = ("py36-torch1.4", "py38-torch1.8", "py311-torch2.1", "py313-torch2.14")
FIRST_WITH_WEIGHTS_ONLY = (1, 13)


def write(python, writer, corpus, pattern):
    """By path, what is known of each file."""
    (corpus / writer).mkdir(parents=True)
    script = torch_loads.INSIDE / "write.py"
    digests = json.loads(last_line(python, script, writer, pattern, cwd=corpus))
    files = {f"{writer}/{name}": {"digest": digest} for name, digest in digests.items()}
    if writer in DAMAGED_WRITERS and "state_dict.pt" in digests:
        whole = (corpus / writer / "state_dict.pt").read_bytes()
        for damage, data in torch_damage.versions_of(whole):
            path = f"{writer}/state_dict.{damage}.pt"
            (corpus / path).write_bytes(data)
            files[path] = {"digest": digests["state_dict.pt"], "damaged": True}
    return files


def read(python, versions, files, corpus):
    """By mode and path, the answer. Only `torch.load` has modes."""
    answers = {"default": torch_loads.load(python, "default", files, corpus)}
    paths = [path for path in files if path.endswith(".pt")]
    answers["trusted"] = torch_loads.load(python, "trusted", paths, corpus)
    if numbers(versions["torch"]) >= FIRST_WITH_WEIGHTS_ONLY:
        answers["safe"] = torch_loads.load(python, "safe", paths, corpus)
    return answers


def settle_values(files, loads):
    """Some releases drop things as they save, so a file holds what its writer reads back."""
    for path, file in files.items():
        own = loads[path.partition("/")[0]]
        answer = own["trusted"].get(path) or own["default"][path]
        if answer["outcome"] == "loads" and not file.get("damaged"):
            file["lossy"] = answer["digest"] != file["digest"]
            file["digest"], file["output"] = answer["digest"], answer.get("output")


def record(interpreters, scratch, arguments):
    corpus, names, versions, files, loads = scratch / "corpus", {}, {}, {}, {}
    for python in interpreters:
        found = torch_loads.versions_in(python)
        name = names[python] = torch_loads.name_of(found)
        if name in versions:
            sys.exit(f"{python} is a second {name}")
        versions[name] = found
        files |= write(python, name, corpus, arguments.files.pattern)
    files = dict(sorted(files.items()))
    for python in interpreters:
        if name := names.get(python):
            loads[name] = read(python, versions[name], files, corpus)
            print(f"{name}: {sum(map(len, loads[name].values())):,} loads", flush=True)
    if not files or loads.keys() != versions.keys():
        sys.exit("nothing is recorded: no file was saved, or a writer could not be built again")
    settle_values(files, loads)
    truth = scratch / "truth.json"
    truth.write_text(json.dumps({"envs": versions, "files": files, "loads": loads}))
    arguments.store.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(arguments.store, "w:xz") as archive:
        archive.add(corpus, corpus.name)
        archive.add(truth, truth.name)
    print(f"{arguments.store}: {len(files):,} files")
