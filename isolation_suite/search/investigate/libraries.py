"""What libraries call the state that they keep in private places, and how they reset it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from isolation_suite.model.finding import State
from isolation_suite.model.state import ABSENT


@dataclass(frozen=True)
class Public:
    watched: str
    """A pattern for the start of the name under which it is watched."""
    name: str = ""
    """What takes the place of that start. It and `reset` may use the pattern's groups."""
    reset: str = ""
    """The code of a teardown. Each `{module:name}` is imported."""
    value: str = ""
    """A pattern for the readable part of a value. If it finds none, the value is just "set"."""


_CLEAR_CACHES = (  # Clearing any other backend could empty a real server.
    "for backend in {django.core.cache:caches}.all(initialized_only=True):\n"
    "    if isinstance(backend, {django.core.cache.backends.locmem:LocMemCache}):\n"
    "        backend.clear()"
)
_PUBLIC = (
    Public(r"django\.conf\.settings\._wrapped(?=\.[A-Z])", "django.conf.settings"),
    Public(
        r"django\.core\.cache\.backends\.locmem\._(?:caches|expire_info)\[[^]]*\]\[':\d+:(.*)'\]$",
        r"django.core.cache.cache.get('\1')",
        _CLEAR_CACHES,
        "(?!)",
    ),
    Public(
        r"django\.core\.cache\.backends\.locmem\._(?:caches|expire_info)\[[^]]*\]",
        "django.core.cache.cache",
        _CLEAR_CACHES,
    ),
    Public(
        r"django\.utils\.translation\.trans_real\._active\b.*",
        "django.utils.translation.get_language()",
        "{django.utils:translation}.deactivate()",
        r"(?<=<translation )'[^']*'",
    ),
    Public(
        r"django\.utils\.timezone\._active\b.*",
        "django.utils.timezone.get_current_timezone()",
        "{django.utils:timezone}.deactivate()",
        r"(?<=key=)'[^']*'",
    ),
    Public(
        r".*\bContentType\..*\._cache\b",
        "the cache of ContentType.objects",
        "{django.contrib.contenttypes.models:ContentType}.objects.clear_cache()",
    ),
    Public(
        r"flask\.globals\._cv_app\.get\(\)\.g\.(\w+)",
        r"flask.g.\1",
        r"{flask:g}.pop('\1', None)",
    ),
    Public(
        r"pandas\._config\.config\._global_config\['(\w+)'\]\['(\w+)'\]$",
        r"pandas.get_option('\1.\2')",
        r"{pandas}.reset_option('\1.\2')",
    ),
    Public(
        r"([\w.]+)\.(\w+)\._meta\._counter\b.*",
        r"the sequence of \1.\2",
        r"{\1:\2}.reset_sequence()",
        r"\d+",
    ),
    Public(
        r"([\w.]+?)\.(\w+)((?:\.metadata)?)\.tables\[('[\w.]+')\]$",
        reset=r"if \4 in {\1:\2}\3.tables:\n    {\1:\2}\3.remove({\1:\2}\3.tables[\4])",
    ),
)


def _lookup(name: str) -> tuple[Public, re.Match[str]] | None:
    matches = ((each, re.match(each.watched, name)) for each in _PUBLIC)
    return next(((each, match) for each, match in matches if match), None)


def has_public_name(name: str) -> bool:
    return _lookup(name) is not None


def in_public_words(state: State) -> State:
    found = _lookup(state.name)
    if not (found and found[0].name):
        return state
    public, match = found
    name = match.expand(public.name) + state.name[match.end() :]
    state = replace(state, name=name, address=state.watched)
    if not public.value:
        return state
    before, after = (_readable(public.value, text) for text in (state.before, state.after))
    return replace(state, before=before, after="(changed)" if before == after else after)


def _readable(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[0] if found else "(not set)" if text in (ABSENT, "None", "{}") else "(set)"


def reset_of(name: str) -> str:
    """Empty if the library has no reset of its own for this state."""
    found = _lookup(name)
    return found[1].expand(found[0].reset) if found else ""
