"""Finds known secret values in a text, whole or in fragments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from isolation_suite.model.secret_sources import is_url

Span = tuple[int, int]

SHORTEST_VALUE = 6
"""A shorter value, such as `test`, is too common a word to be matched unless it is quoted."""
_SHORTEST_FRAGMENT = 12
_BLOCK_LENGTH, _BLOCK_STRIDE = 7, 6
"""Every fragment contains a block of this length that starts at a multiple of the stride."""
_ELLIPSIS = "..."
_SHORTEST_TRUNCATED_END = 4


class SecretMatcher:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._values: set[str] = set()
        self._quoted_values: set[str] = set()
        self._fragments: set[str] = set()
        self._blocks: set[str] = set()
        for secret in secrets:
            for spelling in {secret, repr(secret)[1:-1]}:
                if len(spelling) < SHORTEST_VALUE:
                    self._quoted_values |= {f"'{spelling}'", f'"{spelling}"'}
                else:
                    self._values.add(spelling)
                # The host of a URL and the words of a sentence are ordinary text.
                if not is_url(secret) and len(secret.split()) == 1:
                    self._fragments.update(_list_substrings(spelling, _SHORTEST_FRAGMENT))
                    self._blocks.update(_list_substrings(spelling, _BLOCK_LENGTH))

    def find_spans(self, text: str) -> list[Span]:
        """Return the sorted, disjoint spans of `text` that come from a secret."""
        spans = list(self._find_fragments(text))
        for value in self._values:
            spans += ((start, start + len(value)) for start in _find_all(text, value))
        for quoted in self._quoted_values:
            spans += ((start + 1, start + len(quoted) - 1) for start in _find_all(text, quoted))
        for value in self._values if _ELLIPSIS in text else ():
            spans += _find_truncated_ends(text, value)
        merged: list[Span] = []
        for start, end in sorted(spans):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        return merged

    def _find_fragments(self, text: str) -> Iterator[Span]:
        for block_start in range(0, len(text), _BLOCK_STRIDE) if self._blocks else ():
            if text[block_start : block_start + _BLOCK_LENGTH] in self._blocks:
                for start in range(max(0, block_start - _BLOCK_STRIDE + 1), block_start + 1):
                    if text[start : start + _SHORTEST_FRAGMENT] in self._fragments:
                        yield start, start + _SHORTEST_FRAGMENT


def _find_truncated_ends(text: str, value: str) -> Iterator[Span]:
    """pytest shortens a long repr to its head, an ellipsis and its tail."""
    for start in _find_all(text, value[:_SHORTEST_TRUNCATED_END]):
        end = text.find(_ELLIPSIS, start, start + len(value) + len(_ELLIPSIS))
        if end > start and value.startswith(text[start:end]):
            yield start, end
    for tail_start in _find_all(text, value[-_SHORTEST_TRUNCATED_END:]):
        end = tail_start + _SHORTEST_TRUNCATED_END
        ellipsis = text.rfind(_ELLIPSIS, max(0, end - len(value) - len(_ELLIPSIS)), tail_start)
        if ellipsis >= 0 and value.endswith(text[ellipsis + len(_ELLIPSIS) : end]):
            yield ellipsis + len(_ELLIPSIS), end


def _find_all(text: str, substring: str) -> Iterator[int]:
    start = text.find(substring)
    while start >= 0:
        yield start
        start = text.find(substring, start + 1)


def _list_substrings(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(len(text) - length + 1)]
