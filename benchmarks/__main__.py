"""Runs the chosen measures, stores their rows and prints them as Markdown."""

from __future__ import annotations

import argparse
import compileall
import os
import pkgutil
import shutil
import sys
import time
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path

from benchmarks import corpus, measures, plot, results
from benchmarks.bench import Bench
from benchmarks.harness import Unmeasured

HERE = Path(__file__).parent
MEASURES = {
    module.name: import_module(f"{measures.__name__}.{module.name}")
    for module in pkgutil.iter_modules(measures.__path__)
}
_VIEWS = {"table": "Prints the stored rows.", "plot": "Draws the stored rows."}


def main() -> int:
    args = _parse()
    bench = Bench(**{field.name: getattr(args, field.name) for field in fields(Bench)})
    for package in ("isolation_suite", "isolation_suite.strategies"):
        compileall.compile_dir(import_module(package).__path__[0], quiet=1)
    failed = False
    for name in args.names or MEASURES:
        if name == "plot":
            args.plot.write_text(plot.draw(results.read(args.results)), encoding="utf-8")
        elif name == "table":
            for stored, rows in results.read(args.results).items():
                print(results.heading(stored), *map(results.markdown, rows), sep="\n")
        else:
            failed |= not _measure(name, bench, args.results)
    return int(failed)


def _measure(name: str, bench: Bench, path: Path) -> bool:
    start = time.perf_counter()
    print(results.heading(name), flush=True)
    try:
        for row in MEASURES[name].measure(bench):
            row = replace(row, machine=results.machine())
            results.add(path, name, row)
            print(results.markdown(row), flush=True)
    except Unmeasured as error:
        print(f"{name} could not be measured: {error}", file=sys.stderr)
        return False
    print(f"\n({name} took {time.perf_counter() - start:.0f} s)", file=sys.stderr)
    return True


def _parse() -> argparse.Namespace:
    about = {name: str(module.__doc__).splitlines()[0] for name, module in MEASURES.items()}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="names:\n" + "\n".join(f"  {n:10}{text}" for n, text in (about | _VIEWS).items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "isolation-suite-benchmarks")
    tool = Path(sys.executable).with_name("isolation-suite")
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="default: every measure")
    add("--suites", type=lambda text: tuple(text.split(",")), default=(), metavar="A,B")
    add("--sandbox", choices=["overlay", "copy"], default="overlay")
    add("--seed", type=int, default=1)
    add("--searches", type=_positive, default=200, help="for flaky (default: %(default)s)")
    add("--tests", type=_positive, default=2000, help="in generated suites (default: %(default)s)")
    add("--import-seconds", type=float, default=3.0, help="of the planted suite (default: 3)")
    add("--seconds", type=float, default=300, help="of the long suite (default: %(default)s)")
    add("--repeats", type=_positive, default=5, help="of short timings (default: %(default)s)")
    add("--reuse-baselines", action="store_true", help="take slow baselines from an earlier run")
    add("--tool", type=_path, default=str(tool), help="default: this environment's")
    add("--cache", type=_path, default=str(cache), help="default: %(default)s")
    add("--ready", type=_path, help="holds the corpus as NAME/{src,venv} (default: CACHE/corpus)")
    add("--results", type=_path, default=HERE / "results.json")
    add("--plot", type=_path, default=HERE.parent / "docs/speed.svg")
    args = parser.parse_intermixed_args()
    args.ready = args.ready or args.cache / "corpus"
    for given, known in ((args.names, [*MEASURES, *_VIEWS]), (args.suites, list(corpus.SUITES))):
        if unknown := sorted(set(given) - set(known)):
            parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join(known)}")
    if missing := [str(p) for p in (args.tool, "unshare", "ip") if not shutil.which(p)]:
        parser.error(f"not found: {', '.join(missing)}. This needs Linux, util-linux and iproute2")
    if args.tests < 40:
        parser.error("--tests must be at least 40, to leave room for the planted causes")
    return args


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 up")
    return int(text)


def _path(text: str) -> Path:
    return Path(text).expanduser().absolute()


if __name__ == "__main__":
    sys.exit(main())
