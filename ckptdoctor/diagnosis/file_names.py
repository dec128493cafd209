"""What a file's name says, before the file is opened."""

import os
import re

from ckptdoctor.formats import registry
from ckptdoctor.libraries.common import caches
from ckptdoctor.runtime import atomic

# In a folder, a file with one of these suffixes is judged whatever it holds.
SUFFIXES = (
    ".pt",
    ".pth",
    ".ckpt",
    ".pkl",
    ".pickle",
    ".joblib",
    ".safetensors",
    ".jit",
    ".pth.tar",
)
WRAPPER_SUFFIXES = (".gz", ".zip", ".bz2", ".xz")
SUFFIXES_WHEN_WRAPPED = tuple(inner + outer for inner in SUFFIXES for outer in WRAPPER_SUFFIXES)
# `.bin` serves many other formats, so the name must also speak of a model.
MODEL_WORDS = ("model", "weights", "checkpoint", "optimizer", "scheduler", "training_args")
TORCH_WORDS = ("pytorch", "adapter_model", "optimizer", "scheduler", "training_args")
OTHER_FORMATS = {
    ".h5": "HDF5", ".hdf5": "HDF5", ".keras": "Keras", ".ort": "ONNX Runtime",
    ".ggml": "GGML", ".msgpack": "Flax", ".pb": "TensorFlow",
    ".tflite": "TensorFlow Lite", ".data-00000-of-00001": "TensorFlow", ".nemo": "NeMo",
    ".mlmodel": "Core ML", ".engine": "TensorRT", ".plan": "TensorRT", ".pte": "ExecuTorch",
    ".ot": "libtorch", ".t7": "Lua Torch", ".mar": "TorchServe", ".caffemodel": "Caffe",
    ".params": "MXNet", ".pdparams": "Paddle", ".pdiparams": "Paddle", ".ubj": "XGBoost",
    ".cbm": "CatBoost", ".skops": "skops", ".weights": "Darknet",
}  # fmt: skip
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")
MAYBE_MODEL_SUFFIXES = (".bin", ".model", ".npy", ".npz", ".pt2", ".ptl", ".distcp")
PACKAGE_FOLDERS = ("__pycache__", "node_modules", "site-packages")
_BACKUP = re.compile(r"(\.\d+)?\.bak$", re.IGNORECASE)


def is_checkpoint(name: str) -> bool:
    name = name.lower()
    if name.endswith(".bin"):
        return any(word in name for word in MODEL_WORDS)
    if name.endswith(SUFFIXES) or name.endswith(SUFFIXES_WHEN_WRAPPED):
        return True
    return registry.format_named_by(name) is not None


def implies_loader(name: str) -> bool:
    """Whether a file of this name is surely meant for one of the loaders that are judged."""
    name = name.lower()
    if name.endswith(".bin"):
        return any(word in name for word in TORCH_WORDS)
    if name.endswith(".ckpt"):  # TensorFlow, MindSpore and Draw Things use it too
        return False
    return is_checkpoint(name) or name.endswith((".npy", ".npz", ".pt2"))


def is_unfinished(name: str) -> bool:
    patterns = (cache.unfinished for cache in caches.all_caches() if cache.unfinished)
    return atomic.is_temporary(name) or any(pattern.fullmatch(name) for pattern in patterns)


def why_hidden(name: str) -> str | None:
    """Why a walk leaves out a file or folder of this name, whatever it holds."""
    if name.startswith("."):
        return "it is hidden"
    return "it is a backup" if _BACKUP.search(name) else None


def why_not_read(name: str) -> str | None:
    """For a file that is no checkpoint by its first bytes; None if it is no model file either."""
    suffix = os.path.splitext(name)[1].lower()
    if suffix in OTHER_FORMATS:
        return f"its format is not read: {OTHER_FORMATS[suffix]}"
    if suffix in ARCHIVE_SUFFIXES:
        return "an archive is looked into only when it is named"
    return "its format is not recognised" if suffix in MAYBE_MODEL_SUFFIXES else None


def may_be_model(name: str) -> bool:
    """By the name alone, also of a backup."""
    name = _BACKUP.sub("", name)
    return is_checkpoint(name) or why_not_read(name) is not None
