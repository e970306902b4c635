import re
from pathlib import Path
from textwrap import dedent

import pytest

from isolation_suite.cli.main import main

PROJECT = {
    "pyproject.toml": """
        [tool.isolation]
        protect = ["var"]
        configs = ["app.config:settings", "app.config:TABLE", "app.config:get_options"]

        [tool.isolation.paths.APP_SNAPSHOT]
        under = "snapshot.json"
        resolved = "app.config:settings.bridge.snapshot_path"
    """,
    "app/__init__.py": "from .config import settings as shared",
    "app/config.py": """
        import os
        from dataclasses import dataclass, field
        from pathlib import Path

        raise SystemExit("the lint must not import this")

        DATA = Path(__file__).parents[1] / "var"

        class Bridge:
            def __init__(self):
                self.retries = 3
                self.tags = []

            @property
            def snapshot_path(self):
                return self._path or os.environ.get("APP_SNAPSHOT", "var/snapshot.json")

            @snapshot_path.setter
            def snapshot_path(self, value):
                self._path = value

            @property
            def state_path(self):
                return os.environ.get("APP_STATE", DATA / "state.json")

        @dataclass(frozen=True)
        class Limits:
            size: int = 1

        @dataclass
        class Settings:
            bridge: Bridge = field(default_factory=Bridge)
            limits: Limits = Limits()
            debug: bool = False
            plugin: object = load_plugin()

        settings = Settings()
        TABLE = {"db": {"host": "live"}, "level": 1}

        def get_options():
            return Settings()
    """,
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(files):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(dedent(source), encoding="utf-8")

    monkeypatch.chdir(tmp_path)
    write(PROJECT)
    return write


@pytest.fixture
def expect(write, capsys):
    """Lint the files. Exactly the lines that end in `#! RULE` must be reported."""

    def expect(files):
        write(files)
        wanted = [
            (name, str(number), line.partition("#! ")[2])
            for name in sorted(files)
            for number, line in enumerate(Path(name).read_text("utf-8").split("\n"), 1)
            if "#! " in line
        ]
        status = main(["lint"])
        assert re.findall(r"^(.+?):(\d+):\d+: ([\w-]+):", capsys.readouterr().out, re.M) == wanted
        assert status == bool(wanted)

    return expect
