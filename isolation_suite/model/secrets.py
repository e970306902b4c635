"""Masks what looks like a secret, by its origin, form or name, before it reaches any output."""

from __future__ import annotations

import os
import re
from _blake2 import blake2s
from collections.abc import Iterable
from functools import cache, lru_cache

from isolation_suite.model.secret_matcher import SHORTEST_VALUE, SecretMatcher
from isolation_suite.model.secret_sources import SecretSources

SALT_VARIABLE = "ISOLATION_SUITE_SALT"
"""Processes that are given one random value here give one secret the same mask."""

_SALT = os.fsencode(os.environ.get(SALT_VARIABLE, "")) or os.urandom(16)
_ENVIRON = os.environ
_origin_secrets: frozenset[str] = frozenset()
_literals: frozenset[str] = frozenset()

# Every pattern starts at a boundary and never backtracks far, which keeps masking linear.
_FORMS = r"""
    -----BEGIN[ A-Z0-9]{0,40}PRIVATE\ KEY[ A-Z]{0,10}-----
        (?s:.*?)(?:-----END[ A-Z0-9]{1,60}-----|\Z)
  | (?<![\w-])(?:
        eyJ[\w-]{8,}+\.[\w-]{4,}+\.[\w-]*+
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b
      | (?:gh[pousr]|github_pat|hf|npm|whsec|gsk|dop_v1|shpat)_(?=\w{0,99}[A-Z0-9])\w{20,}+
      | [sr]k_(?:live|test)_\w{10,}+
      | (?:sk|ck|glpat|pypi|xox[a-z]|xapp)-(?=[\w-]{0,99}[A-Z0-9])[\w-]{16,}+
      | AIza[\w-]{30,}+
      | ya29\.[\w-]{20,}+
      | SG\.[\w-]{16,}+\.[\w-]{16,}+
    )
  | (?<=[Bb]earer\ )(?=[\w.~+/-]{0,99}[0-9])[\w.~+/-]{8,}+=*
  | (?<=\b(?i:basic)\ )(?=[A-Za-z0-9+/]{1,99}?[A-Z0-9=])[A-Za-z0-9+/]{7,}+=*+(?![\w-])
  | (?<=hooks\.slack\.com/services/)[\w/]++
"""
_URL_PASSWORD = r"""(://[^\s/:@'"]{0,256}+:)(?!\d{1,5}[/?#]|//)([^\s'"]{1,256})(?=@)"""
"""A password may contain a slash. Digits that end at one are a port."""
_RANDOM_WORD = r"(?<![A-Za-z0-9+])[A-Za-z0-9+]{32,}+={0,2}"
_LABEL = r"""(?<![\w-])([\w-]++)(?:\\?['"])?\]?[ \t]{0,8}(?:={1,2}|:(?!:)|(?<=['"]),)[ \t]{0,8}"""
_VALUE = r"""
    [bru]?'(?P<single>(?:[^'\\\n]|\\.)*+)
  | [bru]?"(?P<double>(?:[^"\\\n]|\\.)*+)
  | \\"(?P<escaped>[^"\\\n]*+)
  | (?P<bare>(?:(?:Bearer|Basic|Token)\ )?[^\s'",;&(){}\[\]<>][^\s'",;&(){}\[\]]*+)(?![(\[])
"""
_OPTION = r"""(?<![\w-])--?([a-zA-Z][\w-]*+)(?:\\?['"],)?[ \t\n]{1,64}+(?!['"]?-)"""
_WORDS = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_SECRET_WORD = r"""
    (?:^|_)(?:pass|pwd|pw|auth|authorization|cookies?|dsn|salt|jwt|pin|creds)$
  | (?:db|pg|sql|root|admin|user|smtp|mail|ftp|redis|key|store)(?:pass|pwd|pw)$
  | (?:password|passwd|passphrase|secret|token|credential|apikey)s?(?:_|$)
  | (?:api|access|private|signing|encryption|license|master|session|account|app|auth|client|ssh)
    _?keys?(?:_|$)
"""
_ABOUT_A_SECRET = r"_(?:file|path|dir|url|name|type|count|length|limit|ttl|expiry|enabled)$"
_MASKED = r"<masked [0-9a-f]{4}(?:[0-9a-f]{12})?>"
_NO_SECRET = frozenset({"", "None", "True", "False", "null", "true", "false", "(absent)"})


@cache
def _pattern(source: str) -> re.Pattern[str]:
    verbose = re.VERBOSE if source.startswith("\n") else re.NOFLAG
    return re.compile(source, verbose)


def mask(text: str) -> str:
    """`text` with each secret replaced by a mask. Call it before truncating."""
    return _mask_unlisted(mask_variables(text))


def register_secret_sources(sources: SecretSources) -> None:
    """From now on, mask the values that these variables and files hold at this moment."""
    global _origin_secrets, _literals
    _origin_secrets, _literals = frozenset(sources.read_values()), sources.literals
    _build_matcher.cache_clear()


def mask_variables(text: str) -> str:
    """Mask only known values: the registered ones, and those of secret-named variables."""
    # Decoding the whole environment costs more than masking a short text does.
    matcher = _build_matcher(*vars(_ENVIRON)["_data"].copy().items())
    pieces, done = [], 0
    for start, end in matcher.find_spans(text):
        pieces += [text[done:start], _mask_of(text[start:end])]
        done = end
    return "".join([*pieces, text[done:]])


def shown_failure(failure: str, leaked: Iterable[str]) -> str:
    """A failure that a leaked secret causes is likely to print it, with no name to know it by."""
    return "(withheld, as it may show the leaked secret)" if any_masked(leaked) else mask(failure)


def any_masked(texts: Iterable[str]) -> bool:
    return any(map(_pattern(_MASKED).search, texts))


def strip_mask_digests(text: str) -> str:
    """Make masked text comparable with that of another search, which has another salt."""
    return _pattern(_MASKED).sub("<masked>", text)


def compute_long_mask(secret: str) -> str:
    """Return a mask that is for comparing, not for reading: no two secrets share one by chance."""
    return _mask_of(secret, byte_count=8)


def mask_value(name: str, text: str) -> str:
    """`text`, the value of the expression or variable `name`, whole or in part masked."""
    if text in _NO_SECRET or text in ("''", "b''", "[]", "{}", "()"):
        return text
    return _hide(text) if is_secret_name(name) else mask(text)


@lru_cache(maxsize=8192)
def is_secret_name(name: str) -> bool:
    """Whether an expression, such as `config.PASSWORDS['db']`, leads through a secret's name."""
    parts = _pattern(r"[\w-]+").findall(name)
    return any(map(_is_secret_word, parts[-2:] if name.endswith("]") else parts[-1:]))


def is_secret_option(word: object) -> bool:
    """Whether the next word of a command line is a secret."""
    return type(word) is str and word[:1] == "-" and _is_secret_word(word.lstrip("-"))


@lru_cache(maxsize=4096)
def _is_secret_word(word: str) -> bool:
    if word in ("PWD", "OLDPWD", "PASS"):
        return False
    if word.endswith("_KEY"):
        return True
    words = "_".join(_pattern(_WORDS).findall(word[-80:])).lower()
    return bool(_pattern(_SECRET_WORD).search(words)) and not _pattern(_ABOUT_A_SECRET).search(
        words
    )


def _mask_unlisted(text: str) -> str:
    text = _pattern(_FORMS).sub(lambda found: _mask_of(found[0]), text)
    text = _pattern(_URL_PASSWORD).sub(lambda found: found[1] + _hide(found[2]), text)
    text = _pattern(_RANDOM_WORD).sub(_mask_if_random, text)
    return _mask_labelled(_mask_labelled(text, _LABEL), _OPTION)


def _mask_labelled(text: str, labels: str) -> str:
    pieces, done = [], 0
    for label in _pattern(labels).finditer(text):
        if label.start() < done or not _is_secret_word(label[1]):
            continue
        value = _pattern(_VALUE).match(text, label.end(), label.end() + 8192)
        if not value or not value.lastgroup:
            continue
        start, end = value.span(value.lastgroup)
        # A comma labels a value only in a call such as `setenv("TOKEN", "x")`.
        called = text.endswith(("('", '("'), 0, label.start())
        listed = labels is _LABEL and "," in label[0] and (value.lastgroup == "bare" or not called)
        if not listed and text[start:end] not in _NO_SECRET:
            pieces += [text[done:start], _hide(text[start:end])]
            done = end
    return "".join([*pieces, text[done:]])


def _mask_if_random(found: re.Match[str]) -> str:
    """Keys switch between digits, capitals and small letters far more often than names do."""
    word = found[0]
    digits, capitals, small = (_pattern(p).findall(word) for p in ("[0-9]+", "[A-Z]+", "[a-z]+"))
    switches = len(digits) + len(capitals) + len(small)
    mixed = len(digits) > 1 and capitals and small and switches > len(word) * 0.45
    return _mask_of(word) if mixed else word


@lru_cache(maxsize=1)
def _build_matcher(*variables: tuple[bytes, bytes]) -> SecretMatcher:
    named = (os.fsdecode(value) for name, value in variables if _is_secret_variable(name))
    values = frozenset(v for v in named if len(v) >= SHORTEST_VALUE and v not in _literals)
    return _index_secrets(values | _origin_secrets)


@lru_cache(maxsize=4)
def _index_secrets(secrets: frozenset[str]) -> SecretMatcher:
    """Most changes to the environment, such as pytest's before each test, change no secret."""
    return SecretMatcher(secrets)


@cache
def _is_secret_variable(name: bytes) -> bool:
    return _is_secret_word(os.fsdecode(name))


def _hide(text: str) -> str:
    bare = text.strip("'\"")
    return text if _pattern(_MASKED).fullmatch(bare) else _mask_of(bare)


def _mask_of(secret: str, byte_count: int = 2) -> str:
    digest = blake2s(_SALT + secret.encode(errors="backslashreplace"), digest_size=byte_count)
    return f"<masked {digest.hexdigest()}>"
