"""The temp folders, which both the driver and the probe must know."""

import os
from pathlib import Path


def temp_folders() -> list[Path]:
    """The real places where programs keep temporary files, the user's choice first."""
    named = [os.environ.get(name, "") for name in ("TMPDIR", "TEMP", "TMP")]
    folders = [path for path in [*named, "/tmp", "/var/tmp", "/dev/shm"] if os.path.isdir(path)]
    return list(dict.fromkeys(Path(folder).resolve() for folder in folders))
