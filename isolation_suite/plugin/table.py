"""Checks a `[tool.isolation]` table and turns it into settings."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NoReturn

from isolation_suite.errors import UsageError
from isolation_suite.plugin import disk
from isolation_suite.plugin.settings import (
    ChromaSettings,
    Service,
    Settings,
    StoragePath,
    host_and_port,
    suggestion,
)

if TYPE_CHECKING:
    from isolation_suite.model.shape import Fault

_SLIPS = (
    (
        r"\$[{(\w]|%\w+%|%\(\w+\)|\{[\w:]+\}",
        "does not expand variables: {}. Write it out. A path is relative to this file, or starts "
        "with ~.",
    ),
    (
        r"^\s|\s$|[,;]\s|^[\"']",
        "has stray spaces, quotes or commas: {}. Give each entry by itself.",
    ),
    (r"^\w[\w+.-]+://|^file:", "takes a path here, not the URL {}. Name the file or its folder."),
    (r"[*?]|\[.+\]|\{.*,.*\}", "takes no patterns: {}. Name the file or its folder."),
    (r"^~[^/]", "names an unknown user's home, or lacks a slash after ~: {}."),
    *[(r"\\|^[A-Za-z]:/", "has a Windows path: {}. Write it with / and without a drive.")]
    * (disk.SEP == "/"),
)
"""Unless something has that very name. The first two apply to URLs too."""


SERVICE_KINDS = {"postgresql": "postgresql", "postgres": "postgresql", "mysql": "mysql"}
SERVICE_KINDS |= {"mariadb": "mysql", "redis": "redis", "valkey": "redis"}


class _Table:
    def __init__(self, file: Path, name: str, values: dict[str, Any]) -> None:
        self.file, self.name, self.values = file, name, values

    def reject(self, key: str, problem: str) -> NoReturn:
        raise UsageError(f"{self.file}: {self.name}.{key} {problem}")

    def allow(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                hint = suggestion(key, list(keys)) or f"The keys here are {', '.join(keys)}."
                self.reject(key, f"is not a known key. {hint}")

    def table(self, key: str, example: str) -> _Table:
        value = self.values.get(key, {})
        if not isinstance(value, dict):
            self.reject(key, f"must be a table, such as {key} = {{ {example} }}, not {value!r}.")
        return _Table(self.file, f"{self.name}.{key}", value)

    def text(self, key: str, example: str, *, may_be_empty: bool = False) -> str:
        if key not in self.values:
            self.reject(key, f'is missing. Add a line such as {key} = "{example}".')
        value = self.values[key]
        if not (_is_text(value) or (may_be_empty and value == "")):
            self.reject(key, f'must be one line of text, such as "{example}", not {value!r}.')
        return str(value)

    def texts(self, key: str, example: str) -> tuple[str, ...]:
        value = self.values.get(key, [])
        if not isinstance(value, list) or not all(map(_is_text, value)):
            self.reject(key, f'must be a list of strings, such as ["{example}"], not {value!r}.')
        return tuple(value)

    def attribute(self, key: str, spec: str) -> str:
        module, _, attributes = spec.partition(":")
        if not all(name.isidentifier() for name in f"{module}.{attributes}".split(".")):
            self.reject(key, f'must look like "app.config:settings", not {spec!r}.')
        return spec

    def inside(self, key: str, path: str, where: str) -> str:
        if PurePath(path).anchor or ".." in PurePath(path).parts or path.startswith(("~", "$")):
            self.reject(key, f"must be a relative path inside {where}, not {path!r}.")
        return path

    def template(self, key: str, *fields: str) -> str:
        known = [f"{{{field}}}" for field in fields]
        text = self.text(key, known[-1])
        rest = re.sub("|".join(map(re.escape, known)), "", text)
        if rest == text or "{" in rest or "}" in rest:
            self.reject(key, f"must hold {' or '.join(known)} and no other braces, not {text!r}.")
        return text

    def variable(self, key: str) -> str:
        if not _is_text(key) or "=" in key:
            self.reject(key, "is not a possible name for an environment variable.")
        return key


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and not {"\0", "\n"} & set(value)


def read_table(file: Path, content: bytes, home: str | None) -> Settings | None:
    try:
        tools = tomllib.loads(content.decode("utf-8-sig")).get("tool", {})
    except ValueError as error:
        raise UsageError(f"{file} is not valid TOML in UTF-8: {error}.") from error
    if not isinstance(tools, dict):
        return None
    tool = _Table(file, "tool", tools)
    for name in tools:
        if name != "isolation" and re.fullmatch(r"(?i)isolation([-_ ]?suite)?", name):
            tool.reject(name, "is not read. Did you mean 'tool.isolation'?")
    if "isolation" not in tools:
        return None
    table = tool.table("isolation", 'protect = ["var"]')
    table.allow(
        "protect", "paths", "configs", "chroma", "faults", "services", "workers", "kernel_guard"
    )
    chroma = table.table("chroma", 'production = ["var/chroma"]')
    chroma.allow("production", "disposable", "test_words", "server")
    protect = _places(table, "protect", home)
    production, disposable = (_places(chroma, key, home) for key in ("production", "disposable"))
    paths = table.table("paths", 'APP_DATA = { under = "data" }')
    faults = table.table("faults", 'stale = { env = { APP_ENV = "production" } }')
    services = table.table("services", 'db = { kind = "postgresql" }')
    kernel_guard = table.values.get("kernel_guard", True)
    if not isinstance(kernel_guard, bool):
        table.reject("kernel_guard", f"must be true or false, not {kernel_guard!r}.")
    names = (disk.unfollowed(p) for p in protect + production if "://" not in p)
    return Settings(
        root=file.parent,
        protect=_real(protect),
        paths=tuple(_storage_path(paths, variable) for variable in paths.values),
        configs=tuple(
            table.attribute("configs", spec)
            for spec in table.texts("configs", "app.config:settings")
        ),
        chroma=ChromaSettings(
            _real(production), _real(disposable), _test_words(chroma), _server(chroma, paths)
        ),
        faults=tuple(_fault(faults, name) for name in faults.values),
        services=tuple(_service(services, name) for name in services.values),
        workers=_workers(table),
        links=tuple(filter(disk.is_link, names)),
        kernel_guard=kernel_guard,
        declared=True,
    )


def _places(table: _Table, key: str, home: str | None) -> list[str]:
    """Absolute paths, and for Chroma URLs too. What could only be a slip is rejected."""
    places = []
    for entry in table.texts(key, "var" if key == "protect" else "var/chroma"):
        is_url = key != "protect" and re.match(r"https?://", entry, re.IGNORECASE)
        path = home + entry[1:] if home and PurePath(entry).parts[:1] == ("~",) else entry
        path = disk.paths.join(table.file.parent, disk.paths.expanduser(path))
        if key != "protect" and re.fullmatch(r"[\w.-]+:\d+/?", entry):
            table.reject(key, f"needs a whole URL. Did you mean 'http://{entry}'?")
        for pattern, problem in _SLIPS[: 2 if is_url else None] if not disk.mode_of(path) else ():
            if re.search(pattern, disk.paths.expanduser(entry) if entry[1:2] != "/" else entry):
                table.reject(key, problem.format(repr(entry)))
        places.append(entry if is_url else path)
    return places


def _real(places: list[str]) -> tuple[str, ...]:
    return tuple(place if "://" in place else disk.real(place) for place in places)


def _server(chroma: _Table, paths: _Table) -> tuple[tuple[str, str], ...]:
    server = chroma.table("server", 'CHROMA_URL = "{url}"')
    for name in server.values:
        if server.variable(name) in paths.values:
            server.reject(name, "is in tool.isolation.paths too. Keep one of the two.")
    return tuple((name, server.template(name, "host", "port", "url")) for name in server.values)


def _test_words(chroma: _Table) -> tuple[str, ...]:
    if "test_words" not in chroma.values:
        return ChromaSettings().test_words
    words = chroma.texts("test_words", "test")
    if not words or not all(word.isalnum() for word in words):
        chroma.reject("test_words", 'must list words of letters and digits, such as ["test"].')
    return words


def _workers(table: _Table) -> int:
    workers = table.values.get("workers", Settings(table.file).workers)
    if type(workers) is not int or workers < 0:
        table.reject("workers", f"must be a whole number, 0 or more, not {workers!r}.")
    return workers


def _storage_path(paths: _Table, variable: str) -> StoragePath:
    entry = paths.table(paths.variable(variable), 'under = "data"')
    entry.allow("under", "resolved", "template")
    under = entry.inside("under", entry.text("under", "data/app.db"), "the worker's folder")
    path = StoragePath(variable, under)
    if "template" in entry.values:
        path = path._replace(template=entry.template("template", "path"))
    if "resolved" in entry.values:
        resolved = entry.text("resolved", "app.config:settings.path")
        path = path._replace(resolved=entry.attribute("resolved", resolved))
    return path


def _service(services: _Table, name: str) -> Service:
    entry = services.table(name, 'kind = "postgresql"')
    entry.allow("kind", "address", "setup", "command")
    examples = {"address": "db:5433", "setup": "alembic upgrade head"}
    service = Service(
        name, **{k: entry.text(k, v) for k, v in examples.items() if k in entry.values}
    )
    if service.address[:1] not in ("", "/"):
        try:
            host_and_port(service.address)
        except ValueError:
            entry.reject(
                "address", 'must be HOST:PORT, such as "db:5433", or the path of a socket.'
            )
    if "command" not in entry.values:
        kind = (
            entry.text("kind", "postgresql")
            if name not in SERVICE_KINDS or "kind" in entry.values
            else name
        )
        if kind.lower() not in SERVICE_KINDS:
            hint = (
                suggestion(kind, list(SERVICE_KINDS))
                or "For another server, give a command instead."
            )
            entry.reject("kind", f"must be postgresql, mysql or redis, not {kind!r}. {hint}")
        return service._replace(kind=SERVICE_KINDS[kind.lower()])
    example = "mongod --dbpath {data} --port {port}"
    command = entry.text("command", example)
    if "kind" in entry.values or name in SERVICE_KINDS:
        entry.reject(
            "command", "is for other servers. Leave it out, or give no kind and another name."
        )
    if "{port}" not in command:
        entry.reject("command", f'must hold {{port}}, as runs go side by side: "{example}".')
    entry.text("address", "localhost:27017")
    return service._replace(command=command)


def _fault(faults: _Table, name: str) -> Fault:
    from isolation_suite.model.shape import Fault

    entry = faults.table(name, 'env = { APP_ENV = "production" }')
    entry.allow("env", "files")
    env = entry.table("env", 'APP_ENV = "production"')
    files = entry.table("files", '"local.toml" = "tests/stale.toml"')
    if not env.values and not files.values:
        faults.reject(name, "changes nothing. Give it env or files.")
    for target, source in files.values.items():
        if isinstance(source, dict):
            files.reject(target, 'has a dot in its name, so quote it: "local.toml" = "stale.toml".')
    return Fault(
        name,
        env=tuple((env.variable(key), env.text(key, "1", may_be_empty=True)) for key in env.values),
        files=tuple(
            (
                files.inside(target, target, "the project"),
                files.inside(target, files.text(target, "tests/stale.toml"), "the project"),
            )
            for target in files.values
        ),
    )
