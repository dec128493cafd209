"""Importing this module guards torch for the rest of the process; `undo()` ends that.

`CKPTDOCTOR_FIX=1` and `CKPTDOCTOR_TARGET=SPEC` stand for the arguments of `ckptdoctor.guard`.
"""

import os

from ckptdoctor.runtime.guarding import FIX_VARIABLE, TARGET_VARIABLE, guard

undo = guard(
    fix=os.environ.get(FIX_VARIABLE, "").lower() in ("1", "true", "yes") or None,
    target=os.environ.get(TARGET_VARIABLE) or None,
).undo
