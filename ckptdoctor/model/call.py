"""The call that will load the file."""

from dataclasses import dataclass

TORCH_LOAD = "torch.load"
JIT_LOAD = "torch.jit.load"
PICKLE_LOAD = "pickle.load"
SAFETENSORS_LOAD = "safetensors.torch.load_file"
LOADERS = (TORCH_LOAD, JIT_LOAD, PICKLE_LOAD, SAFETENSORS_LOAD)
TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin")
UNPACKED_BY: dict[str, tuple[str, ...]] = {}


@dataclass(frozen=True)
class Call:
    loader: str
    suffix: str = ""  # of the file's name, which some loaders look at
    map_location: str | None = None
    weights_only: bool | None = None  # None: the argument is left out
    safe_globals: frozenset[str] = frozenset()
    memory: int | None = None  # bytes that the loading machine has, if it is not this one

    def unpacks(self, wrapper: str) -> bool:
        """Whether the loader takes off a kind of compression by itself."""
        return wrapper in UNPACKED_BY.get(self.loader, ())
