"""The deployment snapshot."""

import json
from pathlib import Path

from service.config import settings
from service.storage import for_writing


def read() -> dict:
    return json.loads(settings.bridge.snapshot_path.read_text("utf-8"))


def write(path: Path, state: dict) -> None:
    """Readers see the old snapshot or the new one, never half of one."""
    draft = for_writing(path).with_suffix(".draft")
    draft.write_text(json.dumps(state), "utf-8")
    draft.replace(path)
