"""Opening the best sandbox that proves itself on this system."""

from __future__ import annotations

import sys

from isolation_suite.errors import UsageError
from isolation_suite.sandbox.interface import Sandbox, Site, Unavailable

_KINDS = ("overlay", "copy")


def open_sandbox(site: Site, wanted: str | None, unconfined: bool = False) -> Sandbox:
    """Open the wanted kind, or else the first that works. `unconfined` is the last resort."""
    refuse_windows()
    if wanted not in (None, *_KINDS):
        raise UsageError(f"there is no sandbox named {wanted!r}. Choose overlay or copy.")
    reasons = []
    for kind in _KINDS if wanted is None else (wanted,):
        try:
            return _open(site, kind)
        except Unavailable as error:
            reasons.append(f"  {kind}: {error}\n")
    if unconfined:
        return _open(site, "unconfined")
    remedy = "Leave out --sandbox to try the other kind, or pass" if wanted else "Pass"
    raise UsageError(
        f"no sandbox can confine the tests on this system:\n{''.join(reasons)}"
        f"{remedy} --unconfined to run on a copy where a write by absolute path reaches your files."
    )


def refuse_windows() -> None:
    if sys.platform == "win32":
        raise UsageError("Windows has no sandbox that we can use. Run this command in WSL.")


def _open(site: Site, kind: str) -> Sandbox:
    # Imported late: none of this loads on Windows, and a search needs only one kind.
    if kind == "overlay":
        if sys.platform != "linux":
            raise Unavailable("it needs Linux")
        from isolation_suite.sandbox.overlay.driver import OverlaySandbox

        return OverlaySandbox(site).open()
    from isolation_suite.sandbox.copy.driver import CopySandbox, UnconfinedSandbox

    return (CopySandbox if kind == "copy" else UnconfinedSandbox)(site).open()
