"""Lightning's checkpoints, as `load_from_checkpoint` of either of its packages reads them."""

import os

from ckptdoctor.model.call import Loader
from ckptdoctor.model.plugins import Library

VERSION_KEY = "pytorch-lightning_version"
UNIFIED, STANDALONE = "lightning", "pytorch-lightning"

LIBRARY = Library(UNIFIED, __name__, imports=("lightning",), top_key=VERSION_KEY)
_TRIAL = os.path.join(LIBRARY.folder, "trial.py")
LOAD = Loader(
    "lightning",
    inner_call=LIBRARY.lazy("releases.inner_call"),
    trial_script=_TRIAL,
    distributions=(UNIFIED, STANDALONE),
    renamed_in=2,
)
STANDALONE_LOAD = Loader(
    "pytorch_lightning",
    aliases=(STANDALONE,),
    inner_call=LIBRARY.lazy("releases.inner_call"),
    trial_script=_TRIAL,
    distributions=(STANDALONE,),
)
