"""Seeds and steps for changed bytes, shared by the quick tests and by `tools/fuzz.py`."""

import functools
import gzip
import io
import pickle
import warnings

import numpy
import own_code
import safetensors.torch
import specimens
import torch
from kit import INSIDE, OLD, SAMPLES

from ckptdoctor.conversion.changes import Requests
from ckptdoctor.conversion.planning import Plan
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Options
from ckptdoctor.environments.collector import handmade
from ckptdoctor.formats import detect
from ckptdoctor.formats.zip_archive import BadZip
from ckptdoctor.model.errors import CkptDoctorError
from ckptdoctor.model.source import Memory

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


def seeds():
    """The sample files, and a small one of each format that they lack."""
    found = {f"{p.parent.name}-{p.name}": p.read_bytes() for p in sorted(SAMPLES.glob("torch*/*"))}
    mixed = ("sparse", "quantized", "negated", "subclass", "numpy", "generator", "builtins", "loop")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(own_code.Scaled(), torch.ones(1, 4))
        found["script.pt"] = saved(traced, torch.jit.save)
        found["mixed.pt"] = saved([specimens.VALUES[name]() for name in mixed], pickle_protocol=5)
        found["gru.pt"] = saved(specimens.VALUES["gru"](), _use_new_zipfile_serialization=False)
    found["flat.safetensors"] = safetensors.torch.save({"a": torch.ones(2), "b": torch.ones(1, 3)})
    found["early-tar.pth"] = handmade.early_tar([1.0, 2.0])
    found["text.pkl"] = pickle.dumps({"a": [1.5, numpy.ones(2), own_code.Config(b=None)]}, 0)
    found["wrapped.pt"] = gzip.compress(saved(torch.ones(2)), mtime=0)
    found["array.npy"] = saved(numpy.ones(3), lambda value, stream: numpy.save(stream, value))
    found["arrays.npz"] = saved(numpy.ones(3), lambda value, stream: numpy.savez(stream, value))
    return found


def mutated(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 5])):
        at = generator.randrange(min(len(data), generator.choice([600, len(data)])))
        other = generator.choice([generator.randrange(256), data[at] ^ 1, generator.choice(data)])
        data[at : at + generator.choice([1, 1, 1, 1, 0, 2])] = [other]
    return bytes(data)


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
        if plan.source.size < 1 << 24:
            assert len(plan.source.read()) == plan.source.size
    except (CkptDoctorError, BadZip):
        return "refused"
    return "converted" if plan.is_changed else "copied"
