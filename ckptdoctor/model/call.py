"""The call that will load the file."""

from dataclasses import dataclass

TORCH_LOAD = "torch.load"
JIT_LOAD = "torch.jit.load"
EXPORT_LOAD = "torch.export.load"
DISTRIBUTED_LOAD = "torch.distributed.checkpoint.load"
PICKLE_LOAD = "pickle.load"
JOBLIB_LOAD = "joblib.load"
PANDAS_LOAD = "pandas.read_pickle"
DILL_LOAD = "dill.load"
NUMPY_LOAD = "numpy.load"
SAFETENSORS_LOAD = "safetensors.torch.load_file"
SAFETENSORS_NUMPY_LOAD = "safetensors.numpy.load_file"
# Where neither the user, nor the file's name, nor its content says which loader is meant.
OWN_LOADER = "the library that wrote it"
PICKLE_LOADERS = (PICKLE_LOAD, JOBLIB_LOAD, PANDAS_LOAD, DILL_LOAD, "cloudpickle.load")
SAFETENSORS_LOADERS = (SAFETENSORS_LOAD, SAFETENSORS_NUMPY_LOAD)
LOADERS = (
    TORCH_LOAD,
    JIT_LOAD,
    EXPORT_LOAD,
    DISTRIBUTED_LOAD,
    *PICKLE_LOADERS,
    NUMPY_LOAD,
    *SAFETENSORS_LOADERS,
)
TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin")
# joblib goes by the content, and pandas by the suffix.
JOBLIB_COMPRESSIONS = ("zlib", "gzip", "bzip2", "xz", "lzma")
PANDAS_COMPRESSIONS = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zip": "zip"}


@dataclass(frozen=True)
class Call:
    loader: str
    suffix: str = ""  # of the file's name, which some loaders look at
    map_location: str | None = None
    weights_only: bool | None = None  # None: left out. To numpy.load, False is allow_pickle=True.
    safe_globals: frozenset[str] = frozenset()
    memory: int | None = None  # bytes that the loading machine has, if it is not this one
    # torch.hub makes the call: with weights_only=False where it can, and on a zip's only member.
    is_by_torch_hub: bool = False

    def unpacks(self, wrapper: str) -> bool:
        """Whether the loader takes off a kind of compression by itself."""
        if self.loader == PANDAS_LOAD:
            return PANDAS_COMPRESSIONS.get(self.suffix) == wrapper
        return self.loader == JOBLIB_LOAD and wrapper in JOBLIB_COMPRESSIONS

    @property
    def reads_plain_pickles(self) -> bool:
        is_trusting = self.loader == NUMPY_LOAD and self.weights_only is False
        return is_trusting or self.loader in PICKLE_LOADERS
