"""Errors that look like a damaged file or cache, and are not. `explain` and `env` name them."""

from ckptdoctor.model.findings import Verdict
from ckptdoctor.rules.rule import unrelated_error

DLPACK_ABORT = unrelated_error(
    "dlpack-abort",
    Verdict.UNUSABLE,
    (
        "this torch and numpy abort when they share an array through DLPack",
        "torch 1.13 frees such a tensor without holding the GIL, which numpy 1.22 and 1.23 need. "
        "spaCy's thinc hands arrays over in that way. Saving and loading still work.",
        "Use numpy 1.24 or newer, or another torch.",
    ),
    r"PyEval_SaveThread: the function must be called with the GIL held",
)
SENTENCEPIECE_CRASH = unrelated_error(
    "sentencepiece-crash",
    Verdict.FAILS,
    (
        "this sentencepiece crashes a torch that was imported before it",
        "With torch before 1.5, some of its Linux wheels end the process in a segmentation fault. "
        "transformers 2 and 3 import it.",
        "Use sentencepiece 0.1.91, 0.1.95 to 0.1.97 or 0.2, or a newer torch.",
    ),
    r"(?s)Segmentation fault.*sentencepiece",
)
NUMPY_ABI = unrelated_error(
    "numpy-abi",
    Verdict.UNUSABLE,
    (
        "a library that was built for numpy 1 lies beside numpy 2",
        "torch before 2.3 can't use numpy 2: it warns as it is imported, and `.numpy()` and "
        "`from_numpy` raise. On Windows that goes up to 2.4.0. Other compiled libraries of that "
        "time fail to import.",
        'Run `pip install "numpy<2"`, or use a newer torch.',
    ),
    r"compiled using NumPy 1\.x cannot be run in|_ARRAY_API not found|Numpy is not available",
    r"numpy\.dtype size changed|numpy\.core\.multiarray failed to import",
)
TORCHVISION_MISMATCH = unrelated_error(
    "torchvision-mismatch",
    Verdict.UNUSABLE,
    (
        "torchvision was built for another torch",
        "Each torchvision works with one torch. With another its operators don't load, so it "
        "fails to import, and so does a checkpoint that names it.",
        "Install the two together, from the same index.",
    ),
    r"operator torchvision::nms does not exist|Couldn't load custom C\+\+ ops",
    r"partially initialized module 'torchvision'.* has no attribute 'extension'",
)
REQUIREMENT_UNMET = unrelated_error(
    "requirement-unmet",
    Verdict.LOADS,
    (
        "an installed library asks for another version of a second one",
        "An install that ignored dependencies, or a later one, left the two at odds. That may "
        "work, and may show as an error that seems to come from a file.",
        "Install versions that fit. `pip check` lists such conflicts among all packages.",
    ),
    r"requires [\w.-]+.*, but you have [\w.-]+ \S+ which is incompatible",
)
REPLICA_PARAMETERS = unrelated_error(
    "replica-parameters",
    Verdict.FAILS,
    (
        "a replica of a model has no parameters to iterate over",
        "From torch 1.5 on, the copies that `DataParallel` makes for several GPUs have none, so "
        "`next(self.parameters())` raises in code that was written for 1.4. It typically shows "
        "right after torch was upgraded to read a newer file.",
        "Use one GPU, use `DistributedDataParallel`, or go back to the old torch and `convert` "
        "the file for it.",
    ),
    r"Caught StopIteration in replica \d+|^StopIteration\b",
)
UNPICKLABLE = unrelated_error(
    "unpicklable",
    Verdict.FAILS,
    (
        "a live object holds something that can't be pickled",
        "Workers that are started by `spawn` get the dataset as a pickle, and `torch.save` makes "
        "one too. Locks, open files, generators and local functions have no such form. On Python "
        "3.6 a logger with a handler holds a lock.",
        "`ckptdoctor run` names the attribute. Leave it out in `__getstate__`, or start workers "
        "by `fork`. From Python 3.7 on a logger is pickled by its name, but a handler still fails.",
    ),
    r"(can't|cannot) pickle '?[\w.]+'? objects?|Can't (pickle|get) local object|Can't pickle <",
)
PARENT_DIED = unrelated_error(
    "parent-died",
    Verdict.FAILS,
    (
        "a worker's parent ended while it was sending the worker its data",
        "A process that `spawn` starts reads a pickle from a pipe. When one rank fails, the "
        "others are terminated, and their workers find that pickle cut short. The traceback then "
        "runs through `multiprocessing/spawn.py`, and through no load of yours.",
        "Look for the first error, in another rank; often it is an object that can't be pickled.",
    ),
    r"pickle\.load\(from_parent\)\s+[\^~\s]*\S*(UnpicklingError|EOFError).*",
    r"pickle data was trunc|Ran out of input",
)
SAVE_MEMORY = unrelated_error(
    "save-memory",
    Verdict.FAILS,
    (
        "the memory ran out in a save",
        "Pickling many small objects takes about as much memory again as the objects, and ten "
        "times the file's size in all. The failed save leaves a stub in place of the old file.",
        "Save in shards, from a generator, with `ckptdoctor.save_shards`. `ckptdoctor.save` keeps "
        "the old file when a save fails.",
    ),
    r"pickler\.dump\(obj\)\s+[\^~\s]*MemoryError|\bMemoryError\b",
)
