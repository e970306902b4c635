"""Small edits to the leaking code itself, which a maintainer likes better than a new fixture."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from isolation_suite.fix.indentation import indent_code
from isolation_suite.fix.patch import Patch
from isolation_suite.fix.source import (
    Function,
    Source,
    Sources,
    Unpatchable,
    fixture_mark,
    names_in,
    parameters,
)
from isolation_suite.fix.undoing import fixture_of
from isolation_suite.model.state import ABSENT, Leak

_PATCHES = ("setattr", "delattr", "setitem", "delitem", "setenv", "delenv", "syspath_prepend")
_ENDS = {"start": "stop", "enable": "disable", "push": "pop", **dict.fromkeys(_PATCHES, "undo")}
_TEARDOWNS = ("tearDown", "asyncTearDown", "tearDownClass", "teardown_method", "teardown_class")


def ending(source: Source, around: list[ast.stmt]) -> Patch:
    """Adds the `stop` to a `start`, and the like."""
    patch, statement, function = Patch(), around[-1], _function(around)
    calls = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
    begin = next((f for f in calls if isinstance(f, ast.Attribute) and f.attr in _ENDS), None)
    if begin is None or not isinstance(statement, ast.Expr | ast.Assign):
        raise Unpatchable
    handle, end = source.text(begin.value), _ENDS[begin.attr]
    if isinstance(begin.value, ast.Call):
        if "patcher" in names_in([function], ast.expr_context):
            raise Unpatchable
        code = indent_code(
            patch.copy_code(source, begin.value, source), "", source.margin(statement)
        )
        patch.before(source, statement, f"patcher = {code}")
        patch.replace(source, begin.value, handle := "patcher")
    elif end == "undo":  # Where it is made, so that every user of it is mended.
        made = (n for n in ast.walk(around[0]) if isinstance(n, ast.Assign))
        statement = next((n for n in made if source.text(n.targets[0]) == handle), statement)
        function = _function(source.around(statement.lineno))
    if _is_of_unittest(around):
        register = "cls.addClassCleanup" if "cls" in parameters(function) else "self.addCleanup"
    else:
        register = "request.addfinalizer"
        patch.add_parameters(source, function, "request")
    patch.after(source, statement, f"{register}({handle}.{end})")
    return patch


def inherited_teardown(sources: Sources, test: str) -> Patch:
    """Calls the teardown that the test's class has overridden."""
    patch, source = Patch(), sources[test]
    for parent in source.definitions(test):
        for node in parent.body if isinstance(parent, ast.ClassDef) and parent.bases else ():
            if isinstance(node, Function) and node.name in _TEARDOWNS:
                waits = "await " * isinstance(node, ast.AsyncFunctionDef)
                call = f"{waits}super().{node.name}({', '.join(parameters(node)[1:])})"
                if f".{node.name}(" not in ast.unparse(node):
                    patch.after(source, node.body[-1], call)
    return patch


def monkeypatched(source: Source, around: list[ast.stmt], leak: Leak) -> Patch:
    """Makes the same change through `monkeypatch`."""
    patch, statement, function, text = Patch(), around[-1], _function(around), source.text
    if _is_of_unittest(around) or not (function.name.startswith("test") or fixture_mark(function)):
        raise Unpatchable

    def format_call(method: str, *arguments: ast.expr | str) -> str:
        texts = (a if isinstance(a, str) else patch.copy_argument(source, a) for a in arguments)
        return f"{method}({', '.join(texts)})"

    match statement:
        case ast.Assign(targets=[ast.Attribute(value=owner, attr=name)], value=value):
            if name.startswith("__") and not name.endswith("__"):  # A class would mangle it.
                raise Unpatchable
            options = ["raising=False"] if leak.before == ABSENT else []
            call = format_call(
                "setattr", owner, source.quote + name + source.quote, value, *options
            )
        case ast.Assign(targets=[ast.Subscript(value=owner, slice=key)], value=value):
            if _is_environ(source, owner):
                call = format_call("setenv", key, value)
            else:
                call = format_call("setitem", owner, key, value)
        case ast.Delete(targets=[ast.Subscript(value=owner, slice=key)]):
            if _is_environ(source, owner):
                call = format_call("delenv", key)
            else:
                call = format_call("delitem", owner, key)
        case ast.Expr(ast.Call(func=called, args=[directory], keywords=[])) if text(called) in (
            "os.chdir",
            "chdir",
        ):
            call = format_call("chdir", directory)
        case ast.Expr(ast.Call(func=called, args=[ast.Constant(value=0), directory])) if (
            text(called) == "sys.path.insert"
        ):
            call = format_call("syspath_prepend", directory)
        case _:
            raise Unpatchable
    patch.add_parameters(source, function, "monkeypatch")
    patch.replace(source, statement, f"monkeypatch.{call}")
    return patch


def in_own_folder(sources: Sources, tests: Sequence[str]) -> Patch:
    patch = Patch()
    for test in tests:
        source, function = sources[test], sources[test].function(test)
        patch.add_parameters(source, function, "tmp_path", "monkeypatch")
        patch.at_start(source, function, "monkeypatch.chdir(tmp_path)")
    return patch


def seeded(sources: Sources, tests: Sequence[str]) -> Patch:
    """Each test sets the seed that its file sets on import."""
    patch = Patch()
    for test in tests:
        source = sources[test]
        calls = (n for n in source.tree.body if isinstance(n, ast.Expr))
        if not (seeds := [call for call in calls if "seed(" in source.text(call)]):
            raise Unpatchable
        patch.at_start(source, source.function(test), patch.copy_code(source, seeds[-1], source))
    return patch


def narrowed(sources: Sources, test: str, leak: Leak) -> Patch:
    """Gives each test its own value of the wider fixture that holds the state, or its folder."""
    patch = Patch()
    for source, function, mark in _wider_fixtures(sources, test):
        texts = (node.value for node in ast.walk(function) if isinstance(node, ast.Constant))
        names_folder = leak.on_disk and leak.holder.rpartition("/")[2] in texts
        if function.name == fixture_of(leak) or names_folder:
            options = ", ".join(
                (f"{keyword.arg}=" if keyword.arg else "**")
                + patch.copy_argument(source, keyword.value)
                for keyword in mark.keywords
                if keyword.arg != "scope"
            )
            patch.replace(source, mark, source.text(mark.func) + f"({options})" * bool(options))
            break
    return patch


def is_plain_data(sources: Sources, test: str, leak: Leak) -> bool:
    """The fixture that holds it calls nothing, so making it anew costs nothing."""
    return any(
        function.name == fixture_of(leak)
        and not any(isinstance(n, ast.Call) for line in function.body for n in ast.walk(line))
        for _, function, _ in _wider_fixtures(sources, test)
    )


def _wider_fixtures(sources: Sources, test: str) -> Iterator[tuple[Source, Function, ast.Call]]:
    for source in sources.visible_from(test):
        for node in ast.walk(source.tree):
            mark = fixture_mark(node) if isinstance(node, Function) else None
            if isinstance(mark, ast.Call) and any(k.arg == "scope" for k in mark.keywords):
                assert isinstance(node, Function)
                yield source, node, mark


def _is_environ(source: Source, node: ast.expr) -> bool:
    """Return whether `node` is `os.environ`, and not a mapping such as `request.environ`."""
    first, dot, rest = ast.unparse(node).partition(".")
    return source.imported.get(first, first) + dot + rest == "os.environ"


def _function(around: list[ast.stmt]) -> Function:
    if function := next((node for node in around if isinstance(node, Function)), None):
        return function
    raise Unpatchable


def _is_of_unittest(around: list[ast.stmt]) -> bool:
    """A guess, which verifying the patch puts to the test."""
    classes = [node for node in around if isinstance(node, ast.ClassDef)]
    texts = [ast.unparse(base) for node in classes for base in node.bases]
    methods = [each.name for node in classes for each in node.body if isinstance(each, Function)]
    return any("Case" in text for text in texts) or "setUp" in methods
