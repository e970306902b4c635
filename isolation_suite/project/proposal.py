"""Proposes a `[tool.isolation]` table from what one run of the suite touched."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import Fault, RunShape
from isolation_suite.plugin import locations
from isolation_suite.plugin.chroma.stores import Address
from isolation_suite.plugin.settings import Service, StoragePath
from isolation_suite.project.canon import Canon, is_cache
from isolation_suite.project.schemas import lacks_schema, likely_setup
from isolation_suite.runner.services.programs import KINDS

WATCHING_VARIABLES = RunShape(
    fault=Fault("watching variables", args=("-p", "isolation_suite.probe.variables"))
)
_NAMES_A_PATH = re.compile(r"(^|_)(DIR|DIRECTORY|PATH|FILE|FOLDER|ROOT|HOME|DB)$")
_NOT_THE_PROJECTS = re.compile(r"(HOME|PATH|TMPDIR|PWD|VIRTUAL_ENV|(PYTHON|PYTEST_|LD_).*)")


@dataclass(frozen=True)
class Proposal:
    protect: tuple[str, ...]
    production: tuple[str, ...]
    paths: tuple[StoragePath, ...]
    """Variables that point at what the tests wrote."""
    unwritten: tuple[StoragePath, ...]
    """Variables that hold other paths, perhaps inputs, which binding would hide from the tests."""
    server: tuple[tuple[str, str], ...]
    """Variables that point at a Chroma server that the tests wrote to, with their templates."""
    services: tuple[Service, ...]
    """The private servers that the tests used."""
    lacks_schema: bool
    complete: bool


def propose(runs: Sequence[Observation], project: Path, canon: Canon) -> Proposal:
    stores = {c.target for run in runs for c in run.caught if c.kind == Kind.CHROMA_WRITE}
    written = {Path(canon.data_of(path)) for run in runs for path in _written(run)}
    written = {path for path in written if not is_cache(Path(canon.shown(str(path))))}
    real = {p for p in written if p.is_file() or (canon(str(p)) and not p.is_dir())}
    touched = written | {Path(store) for store in stores if "://" not in store}
    defaults: dict[str, str] = {}
    for read in (read for run in runs for read in run.variables):
        defaults[read.name] = defaults.get(read.name) or read.default
    values = {
        name: os.environ.get(name) or default
        for name, default in sorted(defaults.items())
        if not _NOT_THE_PROJECTS.fullmatch(name)
    }
    bound: list[StoragePath] = []
    unwritten: list[StoragePath] = []
    for name, value in values.items():
        file = None if locations.is_server(value) else locations.file_of(value)
        place = (project / os.path.expanduser(file)).resolve() if file else None
        hit = (
            place is not None and place != project and any(p.is_relative_to(place) for p in touched)
        )
        if hit or _NAMES_A_PATH.search(name):
            template = value.replace(file, "{path}", 1) if file and file in value else "{path}"
            path = StoragePath(name, _under(name, place, project), template=template)
            (bound if hit else unwritten).append(path)
    servers = [Address.parse(store) for store in sorted(stores) if "://" in store]
    failures = (result.failure for run in runs for result in run.results.values())
    no_schema = any(map(lacks_schema, failures))
    setup = likely_setup(project) * no_schema
    kinds = sorted({kind for run in runs for kind in run.servers} & KINDS.keys())
    return Proposal(
        _shown(canon, map(str, real)),
        _shown(canon, stores),
        tuple(bound),
        tuple(unwritten),
        tuple(_server_variables(values, servers[0]).items()) if len(servers) == 1 else (),
        tuple(Service(kind, kind, setup=setup * (kind != "redis")) for kind in kinds),
        lacks_schema=no_schema and not setup,
        complete=runs[-1].finished and not runs[-1].broken,
    )


def _written(run: Observation) -> Iterator[str]:
    yield from (change.path for change in run.changes if not change.temporary)
    # A test that only reads a real database today is one edit away from writing it.
    yield from (w.path for w in run.writes if w.certain or w.action == "sqlite3.connect")


def _server_variables(values: Mapping[str, str], server: Address) -> dict[str, str]:
    """A host counts only beside its port, since other services are on `localhost` too."""

    def leads_there(url: str) -> bool:
        try:
            address = Address.parse(url)
        except UsageError:
            return False
        return (address.host, address.port) == (server.host, server.port)

    found = {}
    for name, value in values.items():
        if locations.is_server(value) and leads_there(value):
            found[name] = "{url}"
        elif ":" in value and leads_there(f"http://{value}"):
            found[name] = "{host}:{port}"
        elif not value and (part := re.fullmatch(r".*chroma.*(url|host|port)", name.lower())):
            found[name] = f"{{{part[1]}}}"
        elif name.upper().endswith("HOST") and leads_there(f"http://{value}:{server.port}"):
            ports = (name[:-4] + end for end in ("PORT", "port", "HTTP_PORT"))
            if port := next((p for p in ports if values.get(p) == str(server.port)), None):
                found |= {name: "{host}", port: "{port}"}
    named = {name: template for name, template in found.items() if "CHROMA" in name.upper()}
    return named or found


def _under(variable: str, place: Path | None, project: Path) -> str:
    if place is None or place == project or not place.name:
        return variable.lower().replace("_", "-")
    return str(place.relative_to(project)) if place.is_relative_to(project) else place.name


def _shown(canon: Canon, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(map(canon.shown, names)))
