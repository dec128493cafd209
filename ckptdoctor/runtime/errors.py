"""The error and the warning that the runtime raises in the user's program."""


class CheckpointError(RuntimeError):
    """A checkpoint that can't be loaded or written as asked. The message names cause and cure."""


class CheckpointWarning(UserWarning):
    """Something that works now, and may not be what the program needs."""
