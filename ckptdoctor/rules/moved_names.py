"""Other names and other forms for the same value. A row is used only where its target exists."""

from collections.abc import Iterator

from ckptdoctor.environments import import_names
from ckptdoctor.environments.symbols import Status
from ckptdoctor.model import dtypes
from ckptdoctor.model.facts import Global
from ckptdoctor.model.fixes import Fix, Form, Rename, Rewrite
from ckptdoctor.rules.case import Case

# Modules, with what lies under them, that are one under two names. Source: the deprecated one
# of each pair imports from the other in some release.
SAME_MODULES = (
    ("numpy._core", "numpy.core"),
    ("pathlib._local", "pathlib"),
    ("collections", "collections.abc"),
    ("torch._tensor", "torch.tensor"),
    ("torch.ao.quantization", "torch.quantization"),
    ("torch.ao.nn", "torch.nn"),
    ("torch.amp.grad_scaler", "torch.cuda.amp.grad_scaler"),
)
_LINEAR = Global("torch.nn.modules.linear", "Linear")
NEW_NAMES = {
    Global("torch._C._nn", "gelu"): Global("torch.nn.functional", "gelu"),
    Global("numpy", "bool"): Global("numpy", "bool_"),
    Global("numpy", "bool_"): Global("numpy", "bool"),
    # These subclasses add nothing; they only keep quantization away from a layer.
    Global("torch.nn.modules.linear", "_LinearWithBias"): _LINEAR,
    Global("torch.nn.modules.linear", "NonDynamicallyQuantizableLinear"): _LINEAR,
}
# By a missing callable: the form to rewrite, and a name that the rewritten form needs.
REWRITES = {
    "torch.torch_version.TorchVersion": (Form.TORCH_VERSION, None),
    "torch._tensor._rebuild_from_type_v2": (
        Form.SUBCLASS_ATTRIBUTES,
        "torch.tensor._rebuild_from_type",
    ),
    "torch._utils._rebuild_sparse_csr_tensor": (Form.SPARSE_CSR_FUNCTION, "torch.sparse_bsr"),
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": (Form.DEVICE_TENSOR_FROM_CPU, None),
    "torch._utils._rebuild_device_tensor_from_numpy": (Form.DEVICE_TENSOR_FROM_NUMPY, None),
    "torch.nn.modules.module._WrappedHook": (Form.WRAPPED_HOOK, None),
    "torch._utils._rebuild_xla_tensor": (Form.DEVICE_TENSOR_FROM_NUMPY, None),
    "numpy._core.numeric._frombuffer": (Form.NUMPY_BUFFER, None),
    "numpy.core.numeric._frombuffer": (Form.NUMPY_BUFFER, None),
    "numpy.random._pickle.__randomstate_ctor": (Form.NUMPY_GENERATOR, None),
}
# Names that only the newer forms of numpy's generators use, and that go with their rewriting.
_GENERATOR_PARTS = ("numpy.random._mt19937", "numpy.random.bit_generator")
# For a dtype that the reader lacks: a wider one that holds every value.
WIDER = {"bool": "uint8", "bfloat16": "float32", "uint16": "int32", "uint32": "int64"}


def other_names(name: Global) -> Iterator[Global]:
    if name in NEW_NAMES:
        yield NEW_NAMES[name]
    for pair in SAME_MODULES:
        for old, new in (pair, pair[::-1]):
            if name.module == old or name.module.startswith(old + "."):
                yield Global(new + name.module[len(old) :], name.name)


def cure_for_missing(case: Case, name: Global) -> tuple[Fix, ...]:
    def exists(other: Global) -> bool:
        return case.resolve(other).status is Status.FOUND

    if found := next(filter(exists, other_names(name)), None):
        return (Rename(name, found),)
    if name.module == "torch._C" and name.name.startswith("_VariableFunctions"):
        return (Rewrite(Form.TORCH_FUNCTION),)
    has_random_state = any(n.name == "__randomstate_ctor" for n, _ in _names(case))
    is_part = name.module.startswith(_GENERATOR_PARTS) or name.name == "__bit_generator_ctor"
    if is_part and has_random_state:
        return (Rewrite(Form.NUMPY_GENERATOR),)
    form, needed = REWRITES.get(str(name), (None, None))
    if form and (needed is None or exists(Global.parse(needed))):
        return (Rewrite(form),)
    new, is_curable = place_in_library(case, name)
    return (Rename(name, new),) if new and is_curable else ()


def place_in_library(case: Case, name: Global) -> tuple[Global | None, bool]:
    """Where its installed package has a missing name, and whether the saved objects fit there."""
    pickle = case.unpickled
    if not (pickle and pickle.objects and pickle.names_torch) or case.symbol(name).is_measured:
        return None, False
    from ckptdoctor.rules import object_fit

    fit = object_fit.examine(case, pickle)
    return fit.moves.get(name), fit.is_curable


def is_well_known(package: str) -> bool:
    return package in import_names.DISTRIBUTIONS


def _names(case: Case) -> tuple[tuple[Global, object], ...]:
    return case.unpickled.names if case.unpickled else ()


def dtype_of(name: Global) -> str | None:
    """The dtype that a name stands for, if it is a dtype or a typed storage."""
    if name.module == "torch" and name.name in dtypes.BY_STORAGE:
        return dtypes.BY_STORAGE[name.name].name
    return name.name if name.module == "torch" and name.name in dtypes.DTYPES else None


def cast_to_wider(dtype: str) -> tuple[str, ...]:
    """The `--cast` that keeps every value of a dtype, if there is one."""
    wider = "float32" if dtype.startswith("float8") else WIDER.get(dtype)
    return ("--cast", f"{dtype}={wider}") if wider else ()


def cast_flags(case: Case) -> tuple[str, ...]:
    """The `--cast` arguments that would remove the dtypes which this torch can't load."""
    flags: tuple[str, ...] = ()
    for name, _ in _names(case):
        dtype = dtype_of(name)
        is_new = dtype and not dtypes.named(dtype).storage
        if dtype and (is_new or case.symbol(name).status is not Status.FOUND):
            flags += cast_to_wider(dtype)
    return flags
