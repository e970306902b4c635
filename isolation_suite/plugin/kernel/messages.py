"""How any process of a run talks to the keeper: by writing to a descriptor that cannot exist.

The filter pauses that write, so this needs no variable and no socket, and is over when it returns.
"""

from __future__ import annotations

import marshal
import sys

from isolation_suite.plugin.disk import system

DESCRIPTOR = 0x7FFF_F15A
KEEP, RELEASE, OWNER = "keep", "release", "owner"
_MARSHAL_VERSION = 4


def tell(verb: str, subject: str | int, content: str | int | tuple[str, ...] | None) -> bool:
    """False if this process has no keeper, or one that cannot hear it."""
    if sys.platform != "linux":
        return False
    try:
        system.write(DESCRIPTOR, marshal.dumps((verb, subject, content), _MARSHAL_VERSION))
    except OSError:
        return False
    return True
