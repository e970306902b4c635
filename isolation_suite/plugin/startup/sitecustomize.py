"""Gives a test's Python children the guards, then runs the `sitecustomize` that this one hides.

`isolation_suite.pth` does the same where the package is installed. This serves other interpreters,
which may be of any version, so it imports next to nothing.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "isolation_suite"


class _Lender:
    """Lends our package, and nothing beside it, to an interpreter that lacks it."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if name != _PACKAGE:
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, [os.path.normpath(os.path.join(_HERE, "..", "..", ".."))])


def _guard() -> None:
    sys.meta_path.append(_Lender())
    from isolation_suite.plugin.arming import arm_child

    arm_child()


def _chain() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


try:
    if sys.version_info >= (3, 11) and os.environ.get("ISOLATION_SUITE_RUN"):
        _guard()
finally:
    _chain()
