"""Edits to generated suites, and the checksums that their files would have."""

import copy
import random

from search.fake_lab import ROOT, Case
from search.generated_suites import Writer

from isolation_suite.model.shape import file_of
from isolation_suite.project.prints import Print, Prints


def edited(project, seed):
    draw, project = random.Random(f"edit {seed}"), copy.deepcopy(project)
    vars(project).pop("suite", None)
    for edit in draw.choices([_plot, _plot, _mend, _retarget, _add, _delete], k=draw.randint(1, 2)):
        edit(project, draw)
    return project


def prints(project):
    app, files = {}, {}
    for test, case in project.tests.items():
        body, check = case.source()
        in_file = files.setdefault(file_of(test), {})
        in_file[case.function] = "" if case.in_app else body
        app[f"do_{case.function}"] = body * case.in_app
        app[f"check_{case.function}"] = check
    app |= {name: repr(fixture) for name, fixture in project.fixtures.items()}
    frames = {f: repr([*own, project.imports.get(f)]) for f, own in files.items()}
    every = {
        f"{ROOT}/{f}": Print(repr([frames[f], own]), frames[f], own) for f, own in files.items()
    }
    return Prints(every | {f"{ROOT}/app.py": Print(repr(app), "frame", app)}, {})


def _plot(project, draw):
    writer = Writer(draw, project)
    draw.choice([*writer.harmful(), *writer.harmless()])()


def _mend(project, draw):
    case = draw.choice(list(project.tests.values()))
    setattr(case, *draw.choice([("sets", {}), ("fails_if", [])]))


def _retarget(project, draw):
    """Changes only code that a test runs when some leak is in place."""
    for case in project.tests.values():
        if case.checks_only_leaks:
            case.fails_if = [
                [(p, draw.choice((1, 1, 2)), way) for p, _, way in c] for c in case.fails_if
            ]


def _add(project, draw):
    like = draw.choice(list(project.tests.values()))
    file = draw.choice([file_of(like.name), "tests/db/test_new.py"])
    case = draw.choice([copy.deepcopy(like), Case("")])
    case.name = f"{file}::test_{draw.randint(100, 999)}"
    project.tests = dict(
        sorted([*project.tests.items(), (case.name, case)], key=lambda p: file_of(p[0]))
    )


def _delete(project, draw):
    if len(project.tests) > 5:
        del project.tests[draw.choice(list(project.tests))]
