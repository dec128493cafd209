"""The values that each release saves, and how a loaded one is used. Valid from Python 3.6 on."""

import datetime
import importlib
import json
import os
import pickle
import signal
import struct
import warnings

ESTIMATORS = {
    "cluster.KMeans": {"n_clusters": 2, "n_init": 1},
    "decomposition.PCA": {"n_components": 2},
    "decomposition.TruncatedSVD": {},
    "ensemble.ExtraTreesClassifier": {"n_estimators": 2, "max_depth": 2},
    "ensemble.GradientBoostingClassifier": {"n_estimators": 1, "max_depth": 1},
    "ensemble.IsolationForest": {"n_estimators": 2},
    "ensemble.RandomForestClassifier": {"n_estimators": 2, "max_depth": 2},
    "ensemble.RandomForestRegressor": {"n_estimators": 2, "max_depth": 2},
    "feature_extraction.text.CountVectorizer": {},
    "feature_extraction.text.TfidfVectorizer": {},
    "impute.SimpleImputer": {},
    "linear_model.Lasso": {"alpha": 0.01},
    "linear_model.LinearRegression": {},
    "linear_model.LogisticRegression": {},
    "linear_model.Ridge": {},
    "naive_bayes.GaussianNB": {},
    "naive_bayes.MultinomialNB": {},
    "neighbors.KNeighborsClassifier": {},
    "preprocessing.LabelEncoder": {},
    "preprocessing.MinMaxScaler": {},
    "preprocessing.OneHotEncoder": {},
    "preprocessing.StandardScaler": {},
    "svm.LinearSVC": {},
    "svm.SVC": {},
    "tree.DecisionTreeClassifier": {"max_depth": 2},
    "tree.DecisionTreeRegressor": {"max_depth": 2},
}
FUNCTIONS = """
import math
def identity(x):
    return x
def arithmetic(x):
    return 2 * x + 1
def loop(x):
    total = 0
    for step in range(x):
        if step in (1, 2):
            total += math.floor(step * 1.5)
    return total
"""
# By safetensors dtype: the bytes of eight elements.
SAFETENSORS = {
    "F32": 32, "U16": 16, "BF16": 16, "F8_E4M3": 8, "F8_E5M2": 8, "F8_E8M0": 8, "F4": 4,
    "F6_E2M3": 6, "C64": 64, "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8, "F7": 7,
}  # fmt: skip


def dump(value, name, module=pickle):
    with open(name, "wb") as stream:
        module.dump(value, stream, protocol=4)


def inputs_of(estimator):
    import numpy

    rows = numpy.array([[n % 5, n * 7 % 3, n // 6] for n in range(24)], dtype=float)
    labels = numpy.array([n * n % 7 % 3 for n in range(24)])
    kind = type(estimator).__name__
    if kind.endswith("Vectorizer"):
        return (["red fish", "blue fish fish", "old boat"],)
    return (labels,) if kind == "LabelEncoder" else (rows, labels)


def estimators():
    from sklearn import linear_model, pipeline, preprocessing

    made = [
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression())
    ]
    for path, settings in ESTIMATORS.items():
        module, _, name = path.rpartition(".")
        made.append(getattr(importlib.import_module("sklearn." + module), name)(**settings))
        if "random_state" in made[-1].get_params():
            made[-1].set_params(random_state=0)
    return {type(each).__name__: each.fit(*inputs_of(each)) for each in made}


def save_sklearn():
    import joblib

    for name, estimator in estimators().items():
        dump(estimator, f"sklearn-{name}.pkl")
        yield f"sklearn-{name}.pkl", estimator
        if name in ("RandomForestClassifier", "Pipeline"):
            joblib.dump(estimator, f"sklearn-{name}.joblib", compress=3)
            yield f"sklearn-{name}.joblib", estimator


def save_pandas():
    import pandas

    days = pandas.date_range("2021-03-04", periods=3)
    columns = {
        "numbers": [1.5, 2.5, None],
        "text": ["a", "b", "c"],
        "category": pandas.Categorical([3, 4, 3]),
        "nullable": pandas.array([1, None, 3], dtype="Int64"),
        "boolean": pandas.array([True, None, False], dtype="boolean"),
        "sparse": pandas.arrays.SparseArray([0, 0, 4]),
        "time": days,
        "zone": days.tz_localize("UTC"),
        "duration": days - days[0],
    }
    made = {name: pandas.DataFrame({0: column}) for name, column in columns.items()}
    made["labels"] = pandas.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    made["series"] = pandas.Series([1, 2, 3])
    made["integer-index"] = pandas.Series([1, 2, 3], index=[7, 9, 20])
    made["time-index"] = pandas.Series([1, 2, 3], index=days)
    made["multi-index"] = pandas.Series([1, 2], pandas.MultiIndex.from_tuples([(1, 2), (1, 5)]))
    made["period"] = pandas.Series([1, 2, 3], index=days.to_period("D"))
    made["interval"] = pandas.Series(pandas.cut([1, 5, 9], [0, 4, 10]))
    made["string"] = pandas.Series(["a", None], dtype="string")
    made["timestamp"] = pandas.Timestamp("2021-03-04 05:06:07")
    made["zoned-timestamp"] = made["timestamp"].tz_localize(datetime.timezone.utc)
    made["timedelta"] = pandas.Timedelta("3 days")
    for name, value in made.items():
        dump(value, f"pandas-{name}.pkl")
        yield f"pandas-{name}.pkl", value
    made["numbers"].to_pickle("pandas-packed.pkl.gz")
    yield "pandas-packed.pkl.gz", made["numbers"]


def arrays():
    import numpy

    return {
        "plain": numpy.arange(6, dtype="f4").reshape(2, 3),
        "fortran": numpy.asfortranarray(numpy.arange(6).reshape(2, 3)),
        "big-endian": numpy.arange(3, dtype=">i4"),
        "text": numpy.array(["ab", "cde"]),
        "records": numpy.array([(1, 2.5)], dtype=[("a", "u1"), ("b", "f8")]),
        "dates": numpy.array(["2021-03-04"], dtype="M8[D]"),
        "empty": numpy.zeros((0, 2)),
        "single": numpy.array(46, dtype="u1"),
    }


def save_joblib():
    import joblib
    import numpy

    made = {
        "arrays": (arrays(), 0),
        "objects": ([numpy.array([{"a": 1}, None]), numpy.arange(3)], 0),
        "scalar": ([numpy.float32(2), numpy.arange(3)], 0),
        "matrix": (numpy.matrix([[1, 2], [3, 4]]), 0),
        "list": ([1, "two"], 3),
    }
    made.update({kind: (numpy.arange(4), (kind, 3)) for kind in ("gzip", "bz2", "xz", "lzma")})
    for name, (value, compress) in made.items():
        joblib.dump(value, f"joblib-{name}.joblib", compress=compress)
        yield f"joblib-{name}.joblib", value


def save_numpy():
    import numpy

    made = {
        "records": arrays()["records"],
        "objects": numpy.array([{"a": 1}, None]),
        "utf8-fields": numpy.zeros(1, dtype=[("\u03b1", "u1")]),
        "long-header": numpy.zeros(1, dtype=[(f"field{n}", "u1") for n in range(600)]),
    }
    if int(numpy.__version__.split(".")[0]) > 1:
        made["many-axes"] = numpy.zeros((1,) * 33)
    for name, value in made.items():
        numpy.save(f"numpy-{name}.npy", value)
        yield f"numpy-{name}.npy", value
    numpy.savez_compressed("numpy-arrays.npz", **arrays())
    yield "numpy-arrays.npz", arrays()
    numpy.savez("numpy-objects.npz", a=made["objects"])
    yield "numpy-objects.npz", {"a": made["objects"]}


def save_functions(module):
    for name in ("identity", "arithmetic", "loop"):
        scope = {"__name__": "__main__"}
        exec(compile(FUNCTIONS, "functions.py", "exec"), scope)
        function = scope[name]
        for unused in {"identity", "arithmetic", "loop"} & set(scope):
            del scope[unused]
        with open(f"{module.__name__}-{name}.pkl", "wb") as stream:
            options = {"recurse": True} if module.__name__ == "dill" else {}
            module.dump(function, stream, protocol=4, **options)
        yield stream.name, function


def save_dill():
    import dill

    main = vars(importlib.import_module("__main__"))
    function = eval(compile("lambda x: x", "functions.py", "eval"), main)
    dump(function, "dill-main.pkl", dill)  # its globals are a reference that only dill resolves
    return [("dill-main.pkl", function), *save_functions(dill)]


def save_cloudpickle():
    return save_functions(importlib.import_module("cloudpickle"))


def save_safetensors():
    import numpy
    from safetensors.numpy import save_file

    value = {"weight": numpy.arange(4, dtype="f4")}
    save_file(value, "safetensors-plain.safetensors")
    yield "safetensors-plain.safetensors", value


def safetensors_of(dtype):
    """Eight zeros, in a dtype that numpy can't save."""
    entry = {"dtype": dtype, "shape": [8], "data_offsets": [0, SAFETENSORS[dtype]]}
    header = json.dumps({"t": entry}).encode().ljust(128)
    return struct.pack("<Q", len(header)) + header + bytes(SAFETENSORS[dtype])


def training_state():
    import torch

    weight = torch.arange(30.0).reshape(5, 6)
    model = {"rows": weight, "columns": weight + 1, "turned": (weight + 2).t()}
    model["half"] = torch.ones(3, dtype=torch.bfloat16)
    return {"model": model, "step": 7, "groups": [{"rate": 0.5, "moment": torch.tensor(2)}]}


def _save_as_rank(rank):
    signal.alarm(60)
    warnings.simplefilter("ignore")
    import torch.distributed as distributed
    from torch.distributed import checkpoint, tensor

    store = distributed.FileStore("store", 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    mesh, state = tensor.init_device_mesh("cpu", (2,)), training_state()
    for axis, key in enumerate(("rows", "columns")):
        state["model"][key] = tensor.distribute_tensor(
            state["model"][key], mesh, [tensor.Shard(axis)]
        )
    checkpoint.save(state, checkpoint_id="torch-distributed")
    distributed.barrier()
    os._exit(0)  # tearing the group down can hang


def save_torch():
    import torch

    if not hasattr(torch, "export"):
        return
    torch.multiprocessing.spawn(_save_as_rank, nprocs=2)
    if os.path.exists("store"):
        os.remove("store")
    yield "torch-distributed", training_state()
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
    program = torch.export.export(model, (torch.ones(1, 2),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds this machine's paths
    torch.export.save(program, "torch-program.pt2")
    yield "torch-program.pt2", program


def use(value):
    """Text that is the same in every release for equal values, and for equal behaviour."""
    kind, package = type(value).__name__, type(value).__module__.partition(".")[0]
    if package == "sklearn":
        methods = ("predict", "predict_proba", "decision_function", "transform")
        given = inputs_of(value)[0]
        results = [getattr(value, name)(given) for name in methods if hasattr(value, name)]
        dense = [result.toarray() if hasattr(result, "toarray") else result for result in results]
        return str([(result.astype(float).round(4) + 0).tolist() for result in dense])
    if kind == "DataFrame":
        return str([(str(label), use(column)) for label, column in value.copy().items()])
    if kind == "Series":
        return str([(str(key), str(item)) for key, item in value.iloc[::-1].copy().items()])
    if kind == "ExportedProgram":
        return use(value.module()(importlib.import_module("torch").ones(1, 2)))
    if kind == "Tensor":
        return str((value.dtype, value.detach().double().numpy().round(4).tolist()))
    if kind in ("ndarray", "matrix"):
        return str((kind, value.dtype.kind, value.shape, value.tolist()))
    if kind in ("dict", "NpzFile"):
        return str([(key, use(value[key])) for key in sorted(value)])
    if kind == "list":
        return str([use(item) for item in value])
    return str(value(4) if kind == "function" else value)
