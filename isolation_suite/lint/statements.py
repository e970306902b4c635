"""Follows a module or function from top to bottom, binding names as it goes.

Branches are read one after the other, and a loop once. A function is read once with its fixtures,
and again for each call that hands it a configuration or a protected path.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from isolation_suite.lint.calls import Calls, Keywords
from isolation_suite.lint.project import Project, dotted
from isolation_suite.lint.values import (
    ANY_KEY,
    FIXTURE,
    Copy,
    Cover,
    Function,
    Items,
    Module,
    Object,
    Ref,
    Text,
    Value,
    key_of,
)

_SETUPS = (
    *("setup_module", "setUpModule", "setup_function"),
    *("setup_class", "setUpClass", "setup_method", "setUp", "asyncSetUp"),
)
_BUILT_IN_COVER = {
    "fs": Cover(fake_disk=True),
    "pytester": Cover(moved=True),
    "testdir": Cover(moved=True),
}
_MAX_CALL_DEPTH = 3


def trace_module(project: Project, module: Module, tree: ast.Module) -> None:
    Tracer(project, module, module.names).block(tree.body)


def trace_function(project: Project, function: Function) -> Value:
    if not function.traced:
        function.traced = True
        tracer = Tracer(project, function.module, {}, *function.outer)
        tracer.start(function)
        tracer.use_fixtures(function)
        tracer.run(function)
        function.result, function.gives = tracer.result, tracer.given or tracer.cover
    return function.result


class Tracer(Calls):
    result: Value = None
    given: Cover | None = None
    depth = 0
    owner: Object | None = None
    """The class whose body this is."""
    class_fixtures: tuple[str, ...] = ()

    def start(self, function: Function) -> None:
        self.function, self.cover = function, function.decorated
        is_module_hook = function.node.name.lower().startswith(("setup", "teardown"))
        self.unit = function.owner or (function.module if is_module_hook else function)
        signature = function.node.args
        for parameter in (*signature.posonlyargs, *signature.args, *signature.kwonlyargs):
            self.scopes[0][parameter.arg] = None
        for extra in filter(None, (signature.vararg, signature.kwarg)):
            self.scopes[0][extra.arg] = None
        if function.owner and signature.args and signature.args[0].arg in ("self", "cls"):
            self.scopes[0][signature.args[0].arg] = function.owner

    def use_fixtures(self, function: Function) -> None:
        parameters = [name for name, value in self.scopes[0].items() if value is None]
        name = function.node.name
        if not self.module.is_test_source:
            return
        self.scopes[0].update({name: Ref((FIXTURE, name)) for name in parameters})
        is_hook = name.lower().startswith(("setup", "teardown"))
        if not (function.fixture or is_hook or name.startswith("test")):
            return
        members = function.owner.everything() if function.owner else {}
        fixtures = self.project.fixtures(self.module) | {
            m.fixture: m for m in members.values() if isinstance(m, Function) and m.fixture
        }
        setups = [members.get(setup) or self.module.names.get(setup) for setup in _SETUPS]
        for setup in (*(f for f in fixtures.values() if f.autouse), *setups):
            if isinstance(setup, Function) and setup is not function:
                trace_function(self.project, setup)
                self.cover |= setup.gives
        for wanted in (*self.module.used_fixtures, *function.used_fixtures, *parameters):
            if wanted in fixtures:
                value = trace_function(self.project, fixtures[wanted])
                self.cover |= fixtures[wanted].gives
                if wanted in parameters:
                    self.scopes[0][wanted] = value
            elif wanted in _BUILT_IN_COVER:
                self.cover |= _BUILT_IN_COVER[wanted]

    def run(self, function: Function) -> None:
        self.block(function.node.body)
        if self.result is None and not self.module.is_test_source:
            self.result = self._annotated(function.node.returns)
        for inner in list(self.scopes[0].values()):
            if isinstance(inner, Function) and inner.outer[:1] and inner.outer[0] is self.scopes[0]:
                inner.callers.append((function, self.cover))
                self._inline(inner, {})

    def result_of(self, function: Function) -> Value:
        return trace_function(self.project, function)

    def call_function(self, function: Function, arguments: list[Value], named: Keywords) -> Value:
        if not (function.module.is_test_source or isinstance(function.node.body[-1], ast.Return)):
            return None
        function.callers.append((self.function, self.cover))
        names = [p.arg for p in function.node.args.args if p.arg not in ("self", "cls")]
        given = dict(zip(names, arguments, strict=False)) | named
        if function.module.is_test_source and any(map(self._matters, given.values())):
            return self._inline(function, given)
        result = self.result_of(function)
        self.cover |= function.gives
        return result

    def _matters(self, value: Value) -> bool:
        return bool(
            isinstance(value, Copy)
            or self.project.in_config(value)
            or (isinstance(value, Text) and self.protected(value))
        )

    def _inline(self, function: Function, arguments: Keywords) -> Value:
        if self.depth >= _MAX_CALL_DEPTH:
            return None
        tracer = Tracer(self.project, function.module, {}, *function.outer)
        tracer.start(function)
        tracer.scopes[0].update(arguments)
        tracer.cover |= self.cover
        tracer.unit, tracer.depth = self.unit, self.depth + 1
        tracer.function = self.function
        tracer.run(function)
        self.cover = tracer.given or tracer.cover
        return tracer.result

    def give(self, value: Value) -> None:
        self.result = self.result or value
        self.given = self.given or self.cover

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if type(statement) is not ast.Assert:
                self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign():
                self.last_line = node.end_lineno or 0
                value = self.evaluate(node.value)
                for target in node.targets:
                    self.bind(target, value)
            case ast.Expr():
                self.evaluate(node.value)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._define(node)
            case ast.Return():
                self.give(self.evaluate(node.value))
            case ast.AnnAssign():
                if node.value or isinstance(node.target, ast.Name):
                    value = self.evaluate(node.value) or self._annotated(node.annotation)
                    self.bind(node.target, value)
            case ast.AugAssign():
                value = self.evaluate(node.value)
                if isinstance(node.op, ast.BitOr) and isinstance(value, Object | Copy):
                    self.update(node.target, self.evaluate(node.target), value, {})
                else:
                    self.bind(node.target, None)
            case ast.Delete():
                for target in node.targets:
                    self.bind(target, None)
            case ast.With() | ast.AsyncWith():
                outside = self.cover.named
                for item in node.items:
                    value = self.evaluate(item.context_expr)
                    if item.optional_vars:
                        self.bind(item.optional_vars, value)
                ending = self.cover.named - outside
                self.block(node.body)
                self.cover = replace(self.cover, named=self.cover.named - ending)
            case ast.For() | ast.AsyncFor():
                self.bind(node.target, self.element(self.evaluate(node.iter)))
                self.block(node.body + node.orelse)
            case ast.If() | ast.While():
                self.evaluate(node.test)
                self.block(node.body + node.orelse)
            case ast.Try() | ast.TryStar():
                handled = [statement for handler in node.handlers for statement in handler.body]
                # Handlers first: a fallback such as `settings = None` must not hide the import.
                self.block(handled + node.body + node.orelse + node.finalbody)
            case ast.Match():
                self.block([statement for case in node.cases for statement in case.body])
            case ast.ClassDef():
                self._class(node)
            case ast.Import():
                for alias in node.names:
                    name = dotted(alias.name)
                    self._name(alias.asname or name[0], Ref(name if alias.asname else name[:1]))
            case ast.ImportFrom():
                self._import_from(node)

    def bind(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name():
                self._name(target.id, value)
            case ast.Attribute():
                self.assign(target, self.evaluate(target.value), target.attr, value)
            case ast.Subscript():
                key = key_of(self.project.resolve(self.evaluate(target.slice)))
                self.assign(target, self.evaluate(target.value), key, value)
            case ast.Tuple() | ast.List():
                fits = isinstance(value, Items) and len(value.values) == len(target.elts)
                for index, part in enumerate(target.elts):
                    known = fits or isinstance(value, Copy)
                    self.bind(part, self.member(value, str(index)) if known else None)
            case ast.Starred():
                self.bind(target.value, None)

    def _name(self, name: str, value: Value) -> None:
        if self.scopes[0] is self.module.names:
            if (*self.module.name, name) in self.project.configs:
                self.module.definitions[name] = value
                if isinstance(value, Function):
                    self.result_of(value)
                value = Ref((*self.module.name, name))
            elif name == "pytest_plugins":
                plugins = value.values if isinstance(value, Items) else (value,)
                self.module.stars += [dotted(key_of(plugin)) for plugin in plugins]
            elif name == "pytestmark":
                self.module.used_fixtures = self._used_fixtures(value)
        self.scopes[0][name] = value

    def call(self, node: ast.Call) -> Value:
        if type(node.func) is ast.Attribute and node.func.attr == "usefixtures":
            return Object({"usefixtures": Items(tuple(map(self.evaluate, node.args)))})
        return super().call(node)

    def _used_fixtures(self, marks: Value) -> tuple[str, ...]:
        if isinstance(marks, Items):
            return tuple(name for mark in marks.values for name in self._used_fixtures(mark))
        names = marks.get("usefixtures") if isinstance(marks, Object) else None
        return tuple(map(key_of, names.values)) if isinstance(names, Items) else ()

    def _annotated(self, annotation: ast.expr | None) -> Value:
        if isinstance(annotation, ast.Name | ast.Attribute) and not self.module.is_test_source:
            kind = self.project.resolve(self.evaluate(annotation))
            return self.instance(kind, [], {}) if isinstance(kind, Object) else None
        return None

    def _import_from(self, node: ast.ImportFrom) -> None:
        source = dotted(node.module or "")
        if node.level:
            package = self.module.name + ("",) * (self.module.file.stem == "__init__")
            source = package[: -node.level] + source
        for alias in node.names:
            if alias.name != ANY_KEY:
                self._name(alias.asname or alias.name, Ref((*source, alias.name)))
            elif source:
                self.module.stars.append(source)

    def _define(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        scopes = self.scopes[1:] if self.owner else self.scopes
        outer = tuple(scope for scope in scopes if scope is not self.module.names)
        function = Function(node, self.module, outer, self.owner, used_fixtures=self.class_fixtures)
        outside = self.cover
        for decorator in node.decorator_list:
            word, options = _decorator(decorator)
            if word in ("setter", "deleter"):
                return
            if word == "fixture":
                function.fixture = str(options.get("name", node.name))
                function.autouse = bool(options.get("autouse"))
            elif word == "property":
                function.is_property = True
            elif word != "parametrize":
                function.used_fixtures += self._used_fixtures(self.evaluate(decorator))
        function.decorated, self.cover = self.cover, outside
        if self.function is None:
            self.module.functions.append(function)
        self._name(node.name, function)

    def _class(self, node: ast.ClassDef) -> None:
        bases = [self.project.resolve(self.evaluate(base)) for base in node.bases]
        kind = Object(bases=tuple(base for base in bases if isinstance(base, Object)))
        kind.is_immutable = (
            any(keyword.arg == "frozen" for keyword in node.keywords)
            or any(_decorator(decorator)[1].get("frozen") for decorator in node.decorator_list)
            or any(isinstance(b, Ref) and b.name[-1].endswith(("Enum", "Tuple")) for b in bases)
        )
        scopes = self.scopes[1:] if self.owner else self.scopes
        body = Tracer(self.project, self.module, kind.members, *scopes)
        body.owner, body.function, body.cover = kind, self.function, self.cover
        marks = Items(tuple(map(body.evaluate, node.decorator_list)))
        body.class_fixtures = self.class_fixtures + self._used_fixtures(marks)
        body.block(node.body)
        self._name(node.name, kind)


def _decorator(node: ast.expr) -> tuple[str, dict[str | None, object]]:
    """Its last word and its constant options."""
    keywords = node.keywords if isinstance(node, ast.Call) else []
    name = node.func if isinstance(node, ast.Call) else node
    return (
        name.attr if isinstance(name, ast.Attribute) else getattr(name, "id", ""),
        {k.arg: k.value.value for k in keywords if isinstance(k.value, ast.Constant)},
    )
