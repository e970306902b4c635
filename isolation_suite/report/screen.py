"""Colour and a progress bar, for a terminal that has them. Piped output never loads rich."""

from __future__ import annotations

from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.style import Style
from rich.table import Table
from rich.text import Text

_BAR_WIDTH = 20


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, force_terminal=True, color_system="standard")
        self._progress = 0, 0, ""
        self._live = Live(
            get_renderable=self._bar,
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def paint(self, text: str, style: str) -> str:
        return Style.parse(style).render(text)

    def progress(self, done: int, planned: int, doing: str) -> None:
        """Only noted here: rich draws it a few times a second."""
        self._progress = done, planned, doing
        self._live.start(refresh=True)

    def _bar(self) -> Table:
        done, planned, doing = self._progress
        counts = f"{done:,} of {planned:,} test executions, " if planned else ""
        text = Text.assemble(counts, (doing, "dim"))
        text.truncate(max(self._console.width - _BAR_WIDTH - 2, 1), overflow="crop")
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(planned or None, done, _BAR_WIDTH), text)
        return row

    def write(self, painted: str) -> None:
        """Above the bar, and never wrapped, so that commands can be copied whole."""
        for line in painted.splitlines():
            self._console.print(Text.from_ansi(line), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()
