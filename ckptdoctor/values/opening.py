"""Opens the stored bytes of an array, in the one form that the rest reads."""

from collections.abc import Sequence

from ckptdoctor.formats import elements
from ckptdoctor.formats.graph import Storage, Tensor
from ckptdoctor.formats.zip_archive import BadZip
from ckptdoctor.model import dtypes
from ckptdoctor.model.errors import LimitExceeded, Refusal
from ckptdoctor.model.source import Source
from ckptdoctor.values.arrays import Array

# Each of these says why the values of one tensor can't be had.
READ_ERRORS = (Refusal, BadZip, LimitExceeded)


class Opener:
    """Opens the storages of one file. It keeps the last, which may have had to be unpacked."""

    def __init__(self) -> None:
        self.last: tuple[Storage, Source] | None = None

    def open(self, tensor: Tensor) -> Tensor:
        """The same view of bytes that are little-endian and need no sign changed."""
        storage, dtype = tensor.storage, dtypes.named(tensor.dtype)
        if storage is None or len(tensor.shape) != len(tensor.strides):
            raise Refusal(
                f"a {tensor.layout} tensor on {tensor.device} has no plain array of values"
            )
        if storage.content is None:
            raise Refusal("the bytes of a tensor are lost; --salvage keeps the whole ones")
        if self.last is None or self.last[0] is not storage:
            self.last = None  # frees the one before first
            self.last = storage, storage.content()
        content = self.last[1]
        is_inside = min((tensor.start, *tensor.strides, *tensor.shape)) >= 0
        if not is_inside or tensor.extent * dtype.size > content.size:
            raise Refusal("a tensor reaches beyond its stored bytes")
        if storage.big_endian and dtype.size > 1:
            content = elements.swapped(content, dtype)
        if tensor.bits:
            if (signs := elements.sign_bytes(tensor)) is None:
                raise Refusal("its stored numbers are not its values")
            content = elements.with_signs_flipped(content, dtype.size, sorted(signs))
        opened = Storage("", dtype, "cpu", content.size // dtype.size, content=lambda: content)
        return tensor._replace(storage=opened, bits=())

    def views(self, array: Array) -> Sequence[Tensor]:
        return [self.open(array.numbers), *map(Opener().open, array.scaling)]
