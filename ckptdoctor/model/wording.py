"""Numbers and lists as they read in a message. The guard uses the same functions."""

from ckptdoctor.runtime.wording import count, size, some

__all__ = ["count", "size", "some"]
