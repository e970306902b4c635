"""Draws the time to find the known tests, beside the baseline's."""

from __future__ import annotations

import math
from html import escape

from benchmarks.results import Results, Row, amount, result

# An image cannot ask for the page's theme, so each colour reads on both white and near-black.
_INK, _OURS, _THEIRS = "#767c85", "#2f81f7", "#c26a1b"
_WIDTH, _LEFT, _RIGHT, _TOP, _STEP = 800, 230, 680, 64, 26


def draw(results: Results) -> str:
    rows = [row for name in ("corpus", "planted") for row in results.get(name, ())]
    pairs = [(row, row.baseline) for row in rows if row.baseline and row.sandbox == "overlay"]
    if not pairs:
        raise SystemExit("nothing to draw: measure corpus or planted with the overlay sandbox")
    times = [seconds for row, baseline in pairs for seconds in (row.ours, baseline)]
    low, high = math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 1
    bottom = _TOP + _STEP * len(pairs)

    def x(seconds: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (math.log10(seconds) - low) / (high - low), 1)

    title = "Time until every known test has a culprit"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 30}" role="img" '
        f'font-family="system-ui, sans-serif" font-size="13" fill="{_INK}">',
        f"<title>{title}</title>",
        f'<text x="{_LEFT}" y="18" font-size="15" font-weight="600">{title} (log scale)</text>',
        _ours(_LEFT + 5, 40) + _text(_LEFT + 16, 40, "isolation-suite"),
        _theirs(_LEFT + 145, 40) + _text(_LEFT + 156, 40, "shuffle and bisect"),
    ]
    for tick in (10.0**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{x(tick)} {_TOP - 6}V{bottom}" stroke="{_INK}" opacity=".3"/>')
        parts.append(_text(x(tick), bottom + 14, f"{tick:,g} s", "middle"))
    for index, (row, baseline) in enumerate(pairs):
        parts.append(_pair(row, baseline, x(row.ours), x(baseline), _TOP + _STEP * index + 10))
    return "\n".join([*parts, "</svg>\n"])


def _pair(row: Row, baseline: float, ours: float, theirs: float, y: int) -> str:
    return (
        f"<g><title>{amount(row.ours, 's')} against {amount(baseline, 's')}</title>"
        f'<path d="M{ours} {y}H{theirs}" stroke="{_INK}"/>{_ours(ours, y)}{_theirs(theirs, y)}'
        f"{_text(_LEFT - 14, y, row.case, 'end')}{_text(_WIDTH - 8, y, result(row), 'end')}</g>"
    )


def _ours(x: float, y: int) -> str:
    return f'<circle cx="{x}" cy="{y}" r="5.5" fill="{_OURS}"/>'


def _theirs(x: float, y: int) -> str:
    return f'<rect x="{x - 5:g}" y="{y - 5}" width="10" height="10" fill="{_THEIRS}"/>'


def _text(x: float, y: int, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}">{escape(text)}</text>'
