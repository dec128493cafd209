"""A program with many habits, which prints as JSON what came of each and the files it left.

`test_same_with_and_without.py` runs it with and without the guard. It is valid on Python 3.6.
"""

import collections
import contextlib
import ctypes
import hashlib
import json
import logging
import os
import pathlib
import shutil
import stat
import struct
import subprocess
import sys
import tempfile
import threading
import warnings

import torch
import torch.utils.data

NOBODY = 65534
IS_WINE = os.name == "nt" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
SYSTEMS = {
    "any": True,
    "posix": os.name == "posix",
    "linux": sys.platform == "linux",
    "native": not IS_WINE,  # torch's C++ code raises
}
HABITS = {}


def habit(system="any"):
    def register(function):
        HABITS[function.__name__] = (system, function)
        return function

    return register


def save(f, value="new"):
    torch.save(value, f, _use_new_zipfile_serialization=True)


def previous(path="a.pt"):
    with open(path, "wb") as stream:
        stream.write(b"previous")


def digest(data):
    return [len(data), hashlib.sha256(data).hexdigest()]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return "raised " + type(error).__name__


@contextlib.contextmanager
def without_privileges():
    """No mode stops root, so root acts as another user."""
    is_root = os.geteuid() == 0
    if is_root:
        os.seteuid(NOBODY)
    try:
        yield
    finally:
        if is_root:
            os.seteuid(0)


@habit()
def plain_names():
    for name in ("a.pt", "a", "a.b.c", "a.", "..a", ".a.pt", "with space.pt", "-a.pt"):
        save(name)
        save(name, "newer")
    torch.save("new", "legacy.pt", _use_new_zipfile_serialization=False)


@habit("native")
def names_that_torch_refuses():
    previous()
    os.mkdir("folder")
    names = ("", "folder", "folder/", "a.pt/", "b.pt/", "absent/a.pt", "absent/../c.pt", "n" * 300)
    return [outcome(save, name) for name in names]


@habit("posix")
def long_names():
    for name in ("n" * 255, "m" * 252 + ".pt", "k" * 251, "j" * 253 + ".p"):
        save(name)


@habit("linux")
def a_path_near_the_longest():
    folder = os.path.join(*["d" * 200] * 20)
    os.makedirs(folder)
    save(os.path.join(folder, "a" * 60))


@habit()
def names_that_are_not_ascii():
    os.mkdir("é")
    for name in ("é.pt", "a.é", "é/a.pt", "n" * 60 + "é.pt"):
        save(name)
    os.chdir("é")
    save("b.pt")
    save("../c.pt")


@habit("posix")
def links_between_ascii_and_other_names():
    os.mkdir("é")
    for link, target in (("a.pt", "é/ü.pt"), ("ö.pt", "b.pt"), ("folder", "é")):
        os.symlink(target, link)
    for name in ("a.pt", "ö.pt", "folder/c.pt"):
        save(name)


@habit()
def kinds_of_path():
    class Named:
        def __fspath__(self):
            return "by_fspath.pt"

        def __str__(self):
            return "by_str.pt"

    class Text(str):
        pass

    paths = (pathlib.Path("path.pt"), pathlib.PurePath("pure.pt"), Text("text.pt"), Named())
    return [outcome(torch.save, "new", path) for path in (*paths, b"bytes.pt", 7, None)]


@habit()
def a_change_of_folder_during_the_save():
    class Moving:
        def __reduce__(self):
            os.chdir("other")
            return str, ("new",)

    os.mkdir("other")
    save("a.pt", Moving())
    save("a.pt")


@habit("posix")
def symbolic_links():
    os.makedirs("far/deep")
    previous("far/real.pt")
    links = {
        "link.pt": "far/real.pt",
        "chain.pt": "link.pt",
        "dangling.pt": "far/absent.pt",
        "nowhere.pt": "absent/a.pt",
        "loop.pt": "loop.pt",
        "near": "far/deep",
    }
    for link, target in links.items():
        os.symlink(target, link)
    return [outcome(save, name) for name in (*links, "near/../up.pt")]


@habit()
def hard_links():
    previous()
    os.link("a.pt", "b.pt")
    save("a.pt")


@habit("posix")
def a_fifo():
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pathlib.Path("pipe").read_bytes()))
    reader.start()
    torch.save("new", "pipe", _use_new_zipfile_serialization=False)
    reader.join()
    return digest(received[0])


@habit()
def the_null_device():
    torch.save("new", os.devnull, _use_new_zipfile_serialization=False)


@habit("linux")
def descriptors():
    results = []
    for pattern in ("/proc/self/fd/%d", "/dev/fd/%d", "/proc/thread-self/fd/%d"):
        for make in (tempfile.TemporaryFile, tempfile.NamedTemporaryFile):
            with make(dir=".") as file:
                save(pattern % file.fileno(), [1])
                results += [len(file.read()), torch.load(pattern % file.fileno())]
    return results


@habit("linux")
def standard_output():
    kept = os.dup(1)
    with open("out.pt", "w+b") as file:
        os.dup2(file.fileno(), 1)
        try:
            save("/dev/stdout")
        finally:
            os.dup2(kept, 1)
            os.close(kept)
        return digest(file.read())


@habit()
def a_file_that_is_held_open():
    results = []
    for mode in ("rb", "r+b"):
        previous()
        with open("a.pt", mode) as held:
            save("a.pt")
            results.append(digest(held.read()))
    return results


@habit("linux")
def a_file_that_the_parent_holds_open():
    with open("a.pt", "w+b") as held:
        child = os.fork()
        if child == 0:
            try:
                held.close()
                save("a.pt")
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        return digest(held.read())


@habit()
def open_files():
    with open("a.pt", "wb") as stream:
        for value in (1, 2):
            torch.save(value, stream, _use_new_zipfile_serialization=False)
    with open("a.pt", "rb") as stream:
        return [[outcome(torch.load, stream), stream.tell()] for _ in range(3)]


@habit("posix")
def umasks_and_modes():
    os.chmod(".", 0o777)
    with without_privileges():
        for mask in (0, 0o027, 0o077, 0o177, 0o222):
            before = os.umask(mask)
            try:
                save(f"new-{mask:o}.pt")
            finally:
                os.umask(before)
        for mode in (0o600, 0o664, 0o755, 0o444):
            previous(f"old-{mode:o}.pt")
            os.chmod(f"old-{mode:o}.pt", mode)
        return [outcome(save, name) for name in sorted(os.listdir()) if name.startswith("old")]


@habit("posix")
def a_writable_file_in_a_read_only_folder():
    previous()
    os.chmod("a.pt", 0o666)
    os.chmod(".", 0o555)
    try:
        with without_privileges():
            return [outcome(save, "a.pt"), outcome(save, "b.pt")]
    finally:
        os.chmod(".", 0o755)


@habit("posix")
def a_file_of_another_user():
    for folder, mode in (("shared", 0o777), ("sticky", 0o1777)):
        os.mkdir(folder)
        os.chmod(folder, mode)
        previous(folder + "/a.pt")
        os.chmod(folder + "/a.pt", 0o666)
        with without_privileges():
            save(folder + "/a.pt")


@habit("linux")
def extended_attributes_and_acls():
    previous()
    previous("bare.pt")
    entries = [(1, 7, -1), (2, 6, NOBODY), (4, 5, -1), (16, 7, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    with contextlib.suppress(OSError):  # not every file system has them
        os.setxattr("a.pt", "user.origin", b"run 7")
        os.setxattr("a.pt", "system.posix_acl_access", acl)
        os.setxattr(".", "system.posix_acl_default", acl)
    for name in ("a.pt", "bare.pt", "new.pt"):
        save(name)


def load_nothing():
    """The guard warns of this, and torch doesn't."""
    return torch.nn.Linear(1, 1).load_state_dict({"other": torch.ones(1)}, strict=False)[1]


@habit()
def warnings_as_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return load_nothing()


@habit()
def recorded_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        load_nothing()
    return len(caught)


@habit()
def logged_warnings():
    handler = logging.FileHandler("warnings.log")
    logging.getLogger("py.warnings").addHandler(handler)
    with warnings.catch_warnings(), contextlib.closing(handler):
        warnings.simplefilter("always")
        logging.captureWarnings(True)
        load_nothing()
        logging.captureWarnings(False)


@habit()
def a_filter_for_the_calling_module():
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), "script.pt")
    options = {"weights_only": False} if hasattr(torch, "compile") else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "'torch.load' received", module="__main__")
        result = outcome(lambda: bool(torch.load("script.pt", **options)))
    os.unlink("script.pt")
    return [result]


@habit("linux")
def workers_that_need_fork():
    loader = torch.utils.data.DataLoader([1], num_workers=1, collate_fn=lambda rows: rows)
    return list(loader)


@habit("linux")
def a_save_inside_a_compiled_function():
    def step(x):
        torch.save(x * 2, "a.pt")
        return torch.load("a.pt") + 1

    if not hasattr(torch, "compile"):
        return None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = torch.compile(step, backend="eager")(torch.ones(1))
    return [result.item(), len(caught)]


class Counting(collections.OrderedDict):
    looks = 0

    def items(self):
        Counting.looks += 1
        return super().items()

    def values(self):
        Counting.looks += 1
        return super().values()


@habit()
def a_value_that_notices_looks():
    torch.save(Counting(a=1), "a.pt")
    torch.load("a.pt", **({"weights_only": False} if hasattr(torch, "compile") else {}))
    return Counting.looks


@habit()
def no_standard_error():
    with contextlib.redirect_stderr(None):
        return load_nothing()


@habit()
def a_child_process():
    source = "import sys; print(sys.argv, repr(sys.path[0])); sys.exit(3)"
    done = subprocess.run([sys.executable, "-c", source, "*"], stdout=subprocess.PIPE)
    return [done.returncode, done.stdout.decode()]


def describe(path):
    status = os.lstat(path)
    facts = [stat.filemode(status.st_mode), status.st_uid, status.st_gid]
    if stat.S_ISLNK(status.st_mode):
        facts.append(os.readlink(path))
    elif stat.S_ISREG(status.st_mode):
        facts += [status.st_nlink, digest(pathlib.Path(path).read_bytes())]
        for name in sorted(os.listxattr(path)) if hasattr(os, "listxattr") else ():
            facts.append([name, os.getxattr(path, name).hex()])
    return facts


def files():
    found = {}
    for folder, folders, names in os.walk("."):
        for name in folders + names:
            found[os.path.join(folder, name)] = describe(os.path.join(folder, name))
    return found


def main():
    start, root, report = os.getcwd(), tempfile.mkdtemp(), {}
    os.chmod(root, 0o755)
    for name, (system, function) in HABITS.items():
        if SYSTEMS[system]:
            folder = os.path.join(root, name)
            os.mkdir(folder)
            os.chdir(folder)
            result = outcome(function)
            os.chdir(folder)
            report[name] = {"result": result, "files": files()}
    os.chdir(start)
    shutil.rmtree(root)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
