"""What the commands that run a suite share: their options, and how they stop and report."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from isolation_suite.errors import Stopped, UsageError
from isolation_suite.model.finding import Project
from isolation_suite.plugin.settings import host_and_port
from isolation_suite.project.arguments import expanded
from isolation_suite.project.options import (
    DEFAULT_BUDGET,
    DEFAULT_BUDGET_PLAIN_RUNS,
    Options,
    cores,
)
from isolation_suite.report.store import (
    DEFAULT_FOLDER,
)
from isolation_suite.runner.runner import Runner
from isolation_suite.sandbox.choose import refuse_windows
from isolation_suite.search.session import open_runner


def add_project_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "project", nargs="?", default=".", help="where you run pytest (default: here)"
    )


def add_sandbox_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--python", metavar="EXE", help="the interpreter that runs the project's tests")
    add("--sandbox", choices=["overlay", "copy"], help="default: the first that proves itself")
    add("--unconfined", action="store_true", help="go on where no sandbox can confine the tests")
    add(
        "--allow",
        action="append",
        default=[],
        type=_address,
        metavar="HOST:PORT",
        help="let tests change this real service; repeatable",
    )
    add(
        "--network",
        action="store_true",
        help="let tests change any real service, your databases too",
    )
    add("--timeout", type=positive(float), metavar="SECONDS", help="for one test or import")


def add_search_options(parser: argparse.ArgumentParser) -> None:
    add_sandbox_options(parser)
    add = parser.add_argument
    add("--protect", action="append", default=[], metavar="PATH", help="also canonical; repeatable")
    add("--jobs", type=positive(int), default=cores(), metavar="N", help="default: all cores")
    default = f"{DEFAULT_BUDGET:g}, or for fuzz {DEFAULT_BUDGET_PLAIN_RUNS} plain runs if longer"
    add_budget_option(parser, default)
    add("--verbose", action="store_true", help="log each run, and why it was made")
    parser.epilog = "Arguments after -- go to pytest."
    parser.set_defaults(pytest_args=())


def add_budget_option(parser: argparse.ArgumentParser, default_description: str) -> None:
    parser.add_argument(
        "--budget",
        type=positive(float),
        metavar="SECONDS",
        help=f"stop after this long (default: {default_description})",
    )


def add_report_option(parser: argparse.ArgumentParser, default: Path = DEFAULT_FOLDER) -> None:
    parser.add_argument(
        "--report-dir", type=Path, metavar="DIR", help=f"default: PROJECT/{default}"
    )


def positive(number: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < number(text) < 1e9:
            raise argparse.ArgumentTypeError(f"{text} is not a positive number below a billion")
        return number(text)

    return positive_number


def _address(text: str) -> str:
    try:
        host_and_port(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text} is not HOST:PORT, such as s3.local:9000"
        ) from None
    return text


def options_from(args: argparse.Namespace) -> Options:
    folder = Path(args.project).resolve()
    if not folder.is_dir():
        raise UsageError(
            f"{args.project} is no folder: give the folder that you run pytest in, "
            "and put pytest's own arguments after --"
        )
    python = interpreter(args.python)
    project = Project(
        str(folder),
        python,
        expanded(args.pytest_args, folder),
        tuple(args.protect),
        args.network,
        tuple(args.allow),
    )
    return replace(
        sandbox_options(args, project),
        jobs=args.jobs,
        budget=args.budget or DEFAULT_BUDGET,
        has_default_budget=args.budget is None,
        verbose=args.verbose,
    )


def sandbox_options(args: argparse.Namespace, project: Project) -> Options:
    return Options(project, timeout=args.timeout, sandbox=args.sandbox, unconfined=args.unconfined)


def interpreter(wanted: str | None) -> str:
    found = shutil.which(os.path.expanduser(wanted)) if wanted else sys.executable
    if not found:
        raise UsageError(
            f"{wanted} is no program: give --python the interpreter that runs the project's tests, "
            "such as .venv/bin/python"
        )
    return os.path.abspath(found)  # Following its symlink would leave the virtual environment.


class NeverStarted(Stopped):
    """The search was stopped while its sandbox was starting."""


@contextmanager
def interruptible_runner(options: Options) -> Iterator[Runner]:
    """Ctrl-C and SIGTERM stop the runs as the budget does.

    Raises `NeverStarted` if one of the three comes before the sandbox is up.
    """
    refuse_windows()
    runner, stopping = None, False

    def stop(number: int, _: object) -> None:
        nonlocal stopping
        reason = f"it was interrupted by {signal.Signals(number).name}"
        if number == signal.SIGALRM:
            reason = "the budget is spent"
        if runner:
            runner.slots.stop(reason)
        elif not stopping:  # A second signal must not cut the clean-up short.
            stopping = True
            raise NeverStarted(reason)

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
            stack.callback(signal.signal, number, signal.signal(number, stop))
        stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        signal.setitimer(signal.ITIMER_REAL, options.budget)
        runner = stack.enter_context(open_runner(options))
        signal.setitimer(signal.ITIMER_REAL, 0)  # The runner now keeps the deadline.
        yield runner
