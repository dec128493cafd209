"""Seeds and steps for changed bytes, shared by the quick tests and by `tools/fuzz.py`."""

import argparse
import base64
import functools
import gzip
import io
import json
import pickle
import warnings
import zipfile

import exports
import numpy
import own_code
import safetensors.torch
import specimens
import torch
from kit import INSIDE, OLD, SAMPLES

from ckptdoctor.conversion.changes import Requests
from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.conversion.planning import Plan
from ckptdoctor.conversion.storing import Pass, store
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Options
from ckptdoctor.formats import detect
from ckptdoctor.formats.zip_archive import BadZip
from ckptdoctor.knowledge.collector import handmade
from ckptdoctor.model.errors import CkptDoctorError
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.source import Memory
from ckptdoctor.pickles.nodes import Dict, List
from ckptdoctor.pickles.walk import walk

PARTS = ("arguments", "state", "identity")
REQUESTS = [
    Requests(),
    Requests(plain=True),
    Requests(state_dict=True, salvage=True),
    Requests(format="safetensors"),
    Requests(drop=("*a",), strip_prefixes=("fc.",)),
    Requests(casts=(("float32", "float64"),)),
]


def saved(value, save=torch.save, **options):
    stream = io.BytesIO()
    save(value, stream, **options)
    return stream.getvalue()


def agent():
    """A zip of Stable-Baselines3."""
    space = {":serialized:": base64.b64encode(pickle.dumps(numpy.ones(2), 5)).decode()}
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("data"), json.dumps({"observation_space": space}))
        archive.writestr(zipfile.ZipInfo("policy.pth"), saved({"weight": torch.ones(2)}))
    return stream.getvalue()


def seeds():
    """The sample files, and small ones of more formats. docs/accuracy.md lists what is left out."""
    found = {f"{p.parent.name}-{p.name}": p.read_bytes() for p in sorted(SAMPLES.glob("torch*/*"))}
    mixed = (
        "sparse",
        "quantized",
        "negated",
        "numpy",
        "generator",
        "random_state",
        "builtins",
        "loop",
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(own_code.Scaled(), torch.ones(1, 4))
        found["script.pt"] = saved(traced, torch.jit.save)
        found["mixed.pt"] = saved([specimens.VALUES[name]() for name in mixed], pickle_protocol=5)
        others = (
            "subclass",
            "labelled",
            "uint16",
            "csr",
            "version",
            "namespace",
            "library",
            "own",
            "spectral",
            "functions",
        )
        found["others.pt"] = saved([specimens.VALUES[name]() for name in others])
        found["gru.pt"] = saved(specimens.VALUES["gru"](), _use_new_zipfile_serialization=False)
    found["flat.safetensors"] = safetensors.torch.save({"a": torch.ones(2), "b": torch.ones(1, 3)})
    found["early-tar.pth"] = handmade.early_tar([1.0, 2.0])
    found["text.pkl"] = pickle.dumps({"a": [1.5, numpy.ones(2), own_code.Config(b=None)]}, 0)
    found["wrapped.pt"] = gzip.compress(saved(torch.ones(2)), mtime=0)
    found["array.npy"] = saved(numpy.ones(3), lambda value, stream: numpy.save(stream, value))
    found["arrays.npz"] = saved(numpy.ones(3), lambda value, stream: numpy.savez(stream, value))
    found["graph.onnx"] = exports.onnx_of_every_part()
    found["model.gguf"] = exports.gguf()
    found["agent.zip"] = agent()
    settings = {"settings": argparse.Namespace(rate=numpy.float32(1))}
    top = {"pytorch-lightning_version": "1.5.0", "state_dict": {}, "hyper_parameters": settings}
    found["lightning.ckpt"] = saved(top)
    return found


def mutated(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 5])):
        at = generator.randrange(min(len(data), generator.choice([600, len(data)])))
        other = generator.choice([generator.randrange(256), data[at] ^ 1, generator.choice(data)])
        data[at : at + generator.choice([1, 1, 1, 1, 0, 2])] = [other]
    return bytes(data)


def has_a_graph(data):
    facts = detect.read(Memory(data)).facts
    return facts.pickle is not None and facts.format != "torchscript"


def grafted(data, generator):
    """A whole file, in whose pickle one or two values stand where others should."""
    graph = detect.read(Memory(data)).graph
    nodes = [node for _, node in walk(graph.pickle.root)]
    tuples = [part for node in nodes for part in (getattr(node, name, node) for name in PARTS)]
    odd = [None, -1, 2**70, 1.5, "", "x", b"x", (), List([]), Dict([]), Dict(["_modules", 1])]
    swaps = {}
    for old in generator.choices(
        [*nodes, *(t for t in tuples if type(t) is tuple and t)], k=generator.choice([1, 2])
    ):
        new = generator.choice(generator.choice([odd, odd, nodes]))
        if type(old) is tuple and old and generator.random() < 0.8:
            at = generator.randrange(len(old))
            new = (*old[:at], *[new] * generator.choice([0, 1, 1, 2]), *old[at + 1 :])
        elif type(old) is Dict and old.items and generator.random() < 0.8:
            at = generator.randrange(len(old.items))
            new = Dict([*old.items[:at], new, *old.items[at + 1 :]])
        swaps[id(old)] = new
    container = generator.choice([Container.ZIP, Container.LEGACY, Container.PICKLE])
    work = Pass(container, edits=[lambda node: swaps.pop(id(node), node)])
    try:
        return store(GraphEditor(graph), work, None).read()
    except CkptDoctorError:
        return data


@functools.cache
def _judge():
    return Judge(Options(targets=(OLD,), code_paths=(str(INSIDE), str(SAMPLES))))


def convert_bytes(data, name, generator=None):
    """Plans a conversion for torch 1.4, and reads its output to the end."""
    judge, source = _judge(), Memory(data)
    reading = detect.read(source)

    def findings(facts):
        return judge.findings(facts, judge.call_for(facts, name))

    try:
        plan = Plan(reading, source)
        plan.request(
            generator.choice(REQUESTS) if generator else Requests(), findings(reading.facts)
        )
        plan.cure(findings, lambda finding: True)
        plan.account(drops_extras=True, drops_metadata=True)
        if plan.source.size < 1 << 24:
            assert len(plan.source.read()) == plan.source.size
    except (CkptDoctorError, BadZip):
        return "refused"
    return "converted" if plan.is_changed else "copied"
