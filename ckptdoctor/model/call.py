"""The call that will load the file."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckptdoctor.model import plugins
from ckptdoctor.model.facts import Facts

TORCH_LOAD = "torch.load"
TORCH_HUB = "torch.hub"
JIT_LOAD = "torch.jit.load"
EXPORT_LOAD = "torch.export.load"
DISTRIBUTED_LOAD = "torch.distributed.checkpoint.load"
RANK_LOAD = "torch.load on each rank"
PICKLE_LOAD = "pickle.load"
NUMPY_LOAD = "numpy.load"
SAFETENSORS_LOAD = "safetensors.torch.load_file"
SAFETENSORS_NUMPY_LOAD = "safetensors.numpy.load_file"
# Where neither the user, nor the file's name, nor its content says which loader is meant.
OWN_LOADER = "the library that wrote it"
SAFETENSORS_LOADERS = (SAFETENSORS_LOAD, SAFETENSORS_NUMPY_LOAD)
TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin")


@dataclass(frozen=True)
class Loader:
    """A function that `--loader` can name. The format or library that it belongs to declares it."""

    name: str
    reads_pickles: bool = False
    suffix: str | None = None  # a plain pickle of this suffix is meant for it
    # Whether it takes off a kind of compression by itself, from a file of some suffix.
    unpacks: Callable[[str, str], bool] = lambda wrapper, suffix: False
    is_meant_by: Callable[[Facts], bool] = lambda facts: False  # a plain pickle's content
    takes_a_path: bool = True  # and needs nothing else
    flags_without_it: tuple[str, ...] = ()  # of `convert`, for a reader that lacks its library
    aliases: tuple[str, ...] = ()  # other names for it, such as its library's
    reads_folders: bool = False  # and no file; the library chooses the calls for the files in it
    # `--loader` may name one of this package's classes instead, as in `transformers.AutoModel`.
    classes_in: str | None = None
    # For a library's function that ends in `torch.load`: from a `Case`, the call that it makes
    # there. A file is judged and converted by that call.
    inner_call: Callable[[Any], "LoadCall"] | None = None
    trial_script: str | None = None  # its `load(path, loader, **options)` serves `--verify`
    distributions: tuple[str, ...] = ()  # any of which provides it, if its name doesn't say so
    also_needs: tuple[str, ...] = ()  # distributions that its library doesn't require
    renamed_in: int = 0  # the first of these took the place of the last in this major release


class MeantFor(NamedTuple):
    """A trait of a torch file: it is laid out for a library's loader."""

    loader: str


def library_loader(facts: Facts) -> Loader | None:
    """The loader of the library whose checkpoint this is."""
    marks = facts.pickle.shapes_of(MeantFor) if facts.pickle else []
    return loaders()[marks[0][0].loader] if marks else None


@functools.cache
def loaders() -> dict[str, Loader]:
    return {loader.name: loader for loader in plugins.declared(Loader)}


def loader_named(name: str) -> tuple[Loader, str | None] | None:
    """What `--loader NAME` means: a loader, and the class that it is called on."""
    for loader in loaders().values():
        if name == loader.name or name in loader.aliases:
            return loader, None
    package, _, cls = name.removesuffix(".from_pretrained").partition(".")
    for loader in loaders().values():
        if package == loader.classes_in and cls.isidentifier() and cls[0].isupper():
            return loader, cls
    return None


@dataclass(frozen=True)
class LoadCall:
    loader: str
    suffix: str = ""  # of the file's name, which some loaders look at
    map_location: str | None = None
    weights_only: bool | None = None  # None: left out. To numpy.load, False is allow_pickle=True.
    safe_globals: frozenset[str] = frozenset()
    memory: int | None = None  # bytes that the loading machine has, if it is not this one
    # TORCH_HUB or a library's loader, which makes this call for the user. It passes
    # `weights_only` only to a torch that has the argument.
    made_by: str | None = None
    cls: str | None = None  # the library's class whose method the loader is; None: the usual one
    # The file's numpy values go to `numpy.random.set_state`, which takes a list for an array.
    sets_random_state: bool = False

    def unpacks(self, wrapper: str) -> bool:
        """Whether the loader takes off a kind of compression by itself."""
        loader = loaders().get(self.loader)
        return loader is not None and loader.unpacks(wrapper, self.suffix)

    @property
    def reads_plain_pickles(self) -> bool:
        if self.loader == NUMPY_LOAD:
            return self.weights_only is False
        return self.loader in loaders() and loaders()[self.loader].reads_pickles
