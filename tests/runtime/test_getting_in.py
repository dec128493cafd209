import ast
import inspect
import pickle
import sys
from pathlib import Path

import pytest
import torch

import ckptdoctor
from ckptdoctor.runtime import messages

PACKAGE = Path(ckptdoctor.__file__).parent


def hooked():
    return [
        torch.load,
        torch.save,
        torch.jit.load,
        torch.nn.Module.load_state_dict,
        torch.utils.data.DataLoader.__iter__,
    ]


def test_wrappers_keep_signatures_and_are_undone():
    originals = hooked()
    with ckptdoctor.guard():
        with ckptdoctor.guard(fix=True):
            pass
        for wrapper, original in zip(hooked(), originals, strict=True):
            assert wrapper is not original
            assert inspect.signature(wrapper) == inspect.signature(original)
            assert pickle.loads(pickle.dumps(wrapper)) is wrapper
    assert hooked() == originals


def test_arguments_work_by_name_and_wrong_ones_get_torchs_error(guarded):
    torch.save(obj=[1], f="a.pt")
    assert torch.load(f="a.pt", map_location="cpu") == [1]
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'f'"):
        torch.save([1])


def test_undo_leaves_another_librarys_wrapper_in_place(monkeypatch):
    monkeypatch.setattr(torch, "load", torch.load)
    guard = ckptdoctor.guard()
    ours = torch.load
    torch.load = theirs = lambda f: ours(f)
    guard.undo()
    torch.save(7, "a.pt")
    assert torch.load is theirs
    assert torch.load("a.pt") == 7


def test_auto_imports_next_to_nothing_and_hooks_torch_when_it_arrives(program):
    done = program("""
        import sys
        before = set(sys.modules)
        import ckptdoctor.auto
        print(sorted(set(sys.modules) - before))
        import importlib.util
        assert importlib.util.find_spec("torch").loader.get_filename("torch")
        import torch
        print(hasattr(torch.load, "__wrapped__"), type(torch.__spec__.loader).__name__)
        def scripted(x: torch.Tensor):
            torch.save(x, "x.pt")
        torch.jit.script(scripted)
        ckptdoctor.auto.undo()
        print(hasattr(torch.load, "__wrapped__"))
    """)
    assert done.stdout.splitlines() == [
        "['ckptdoctor', 'ckptdoctor.auto', 'ckptdoctor.runtime', 'ckptdoctor.runtime.guarding']",
        "True SourceFileLoader",
        "False",
    ], done.stderr


def test_a_torch_that_cant_be_hooked_is_still_imported(program):
    Path("torch.py").write_text("answer = 42")
    done = program("import ckptdoctor.auto, torch; print(torch.answer)")
    assert done.stdout == "42\n"
    assert "could not attach the guard" in done.stderr


def test_the_runtime_is_python_3_6_and_imports_only_the_standard_library():
    for path in [*PACKAGE.glob("runtime/**/*.py"), PACKAGE / "auto.py"]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"), feature_version=(3, 6))):
            names = [a.name for a in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                own = name == "ckptdoctor" or name.startswith("ckptdoctor.runtime")
                assert own or name.partition(".")[0] in {"torch", *sys.stdlib_module_names}, path


def test_type_checkers_see_the_names_that_are_exported():
    tree = ast.parse((PACKAGE / "__init__.py").read_text("utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    seen = {a.asname: n.module.removeprefix("ckptdoctor.") for n in imports for a in n.names}
    assert seen == ckptdoctor._HOMES
    assert set(ckptdoctor.__all__) == set(seen) <= set(dir(ckptdoctor))


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("own words"),
        EOFError(),
        MemoryError(),
        KeyError("own words"),
        ModuleNotFoundError("own words", name="feats"),
        OSError(22, "own words"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "own words"),
    ],
    ids=repr,
)
def test_an_addition_follows_the_errors_own_text_and_survives_pickling(error):
    before = str(error)
    messages.annotate(error, "the cause\n  help: the cure")
    assert str(error) == before + "\n\nckptdoctor: the cause\n  help: the cure"
    assert type(pickle.loads(pickle.dumps(error))) is type(error)
