"""Files and folders as libraries save them, each read by that library's own call.

Importing a module adds its cases. A stack has only some of the libraries, so a case imports them
when it runs. A case whose name starts with `fault_` has a fault planted after the save.
"""

from cases import diffusion, models, onnx_graphs, pickled, text, training  # noqa: F401
from cases.kit import CASES as CASES
