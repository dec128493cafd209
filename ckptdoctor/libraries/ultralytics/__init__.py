"""ultralytics' checkpoints, as `YOLO(path)` reads them."""

import os

from ckptdoctor.model.call import Loader
from ckptdoctor.model.plugins import Library

LIBRARY = Library("ultralytics", __name__, imports=("ultralytics",))
LOAD = Loader(
    "ultralytics",
    aliases=("ultralytics.YOLO",),
    inner_call=LIBRARY.lazy("rules.inner_call"),
    trial_script=os.path.join(LIBRARY.folder, "trial.py"),
    distributions=(LIBRARY.name,),
)
