"""Opens a project for searching: its sandbox, its tests and what is canonical in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from isolation_suite.model.secrets import register_secret_sources
from isolation_suite.plugin.lookup import load_settings
from isolation_suite.project import git
from isolation_suite.project.canon import Canon
from isolation_suite.project.discovery import discover
from isolation_suite.project.faults import possible_faults
from isolation_suite.project.options import Options
from isolation_suite.project.secret_origins import find_secret_sources
from isolation_suite.runner.budget import Budget
from isolation_suite.runner.lab import SandboxLab
from isolation_suite.runner.runner import Runner
from isolation_suite.search.bench import Bench
from isolation_suite.search.knowledge import Knowledge
from isolation_suite.search.lab import Logbook, Runs
from isolation_suite.search.ledger import Ledger
from isolation_suite.search.news import Listed, Omitted, Section


@contextmanager
def open_runner(options: Options) -> Iterator[Runner]:
    """When the budget is spent, whatever uses the runner gets `Stopped`."""
    budget = Budget(options.budget)
    secret_sources = find_secret_sources(Path(options.project.folder))
    register_secret_sources(secret_sources)
    runner = Runner(
        options.project,
        jobs=options.jobs,
        timeout=options.first_timeout,
        hash_seed=options.hash_seed(),
        sandbox=options.sandbox,
        unconfined=options.unconfined,
        secret_sources=secret_sources,
    )
    runner.slots.budget = budget
    try:
        runner.set_up_servers()
        yield runner
    finally:
        runner.slots.stop("the search is over")
        runner.close()


def canon_of(runner: Runner) -> Canon:
    stores = (store for table in runner.tables for store in table.chroma.production)
    return Canon(runner.folder, runner.protect, stores)


@contextmanager
def open_bench(
    runner: Runner, options: Options, log: Callable[[str], None] | None = None
) -> Iterator[Bench]:
    settings = load_settings(runner.folder)
    changed_paths = git.list_changed_paths(runner.folder, options.since) if options.since else []
    found = discover(runner, options)
    suite, ledger = found.suite, Ledger()
    for name, reason in found.unchecked.items():
        ledger.take(Listed(Section.UNCHECKED, name, reason))
    for file, reason in found.skipped.items():
        ledger.take(Omitted(f"{file}, which skips itself ({reason})"))
    most_workers = settings.workers if options.most_workers is None else options.most_workers
    with closing(SandboxLab(runner, options.jobs, fixed_timeout=bool(options.timeout))) as lab:
        lab.start_seconds = found.seconds
        yield Bench(
            options,
            suite,
            Runs(lab, Logbook(log)),
            Knowledge(canon_of(runner), suite.items),
            ledger,
            pytest_options=runner.options,
            faults=possible_faults(runner.folder, runner.tables, suite),
            may_inject=runner.sandbox.confines and not options.project.is_open,
            has_setup=any(each.setup for table in runner.tables for each in table.services),
            most_workers=most_workers if suite.setup.has_xdist else 0,
            changed_paths=tuple(changed_paths),
            uncollected=frozenset(found.unchecked),
        )
