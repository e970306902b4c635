"""What must hold after every run.

Each module here that has an `INVARIANT` holds its check, its wording and its investigator. The
search, the state machine, `replay` and the reports take it up from there.
"""

from importlib import import_module
from pkgutil import iter_modules

from isolation_suite.model.wording import Wording
from isolation_suite.search.cases import Invariant

_MODULES = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
INVARIANTS: list[Invariant] = [m.INVARIANT for m in _MODULES if hasattr(m, "INVARIANT")]
WORDING: dict[str, Wording] = {k: v for each in INVARIANTS for k, v in each.wording.items()}
