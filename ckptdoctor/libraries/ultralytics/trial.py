"""For `--verify`: `YOLO(path)`, kept from installing a package that the file names."""

from __future__ import annotations

import os
from typing import Any


def load(path: str, **options: Any) -> None:
    os.environ.update(YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true")
    import ultralytics
    from ultralytics.nn import tasks

    tasks.check_requirements = lambda *_, **__: False  # early releases don't read the variable
    ultralytics.YOLO(path)
