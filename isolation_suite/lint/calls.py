"""Works out what a call returns, and records what it does to configurations and files."""

from __future__ import annotations

import ast
from abc import abstractmethod
from dataclasses import replace

from isolation_suite.lint import paths
from isolation_suite.lint.events import Assignment, FileUse, Place
from isolation_suite.lint.expressions import Evaluator
from isolation_suite.lint.outline import Role, default_paths, role_of
from isolation_suite.lint.project import dotted
from isolation_suite.lint.values import (
    ANY_KEY,
    Copy,
    Cover,
    Dotted,
    Function,
    Items,
    Object,
    Ref,
    Text,
    Value,
    key_of,
)

Keywords = dict[str, Value]

_COPIERS = {
    *("copy.copy", "copy.deepcopy", "copy.replace", "builtins.dict", "builtins.list"),
    *("dataclasses.asdict", "dataclasses.replace", "attrs.asdict", "attrs.evolve"),
    *("copy", "clone", "model_copy", "model_dump", "dict", "to_dict", "as_dict", "_asdict"),
}
_UPDATES = {"update", "merge", "restore", "load", "__setstate__"}
_LEAF_MUTATORS = {"append", "extend", "insert", "remove", "add", "discard", "sort", "reverse"}
_SETTERS = {
    *("builtins.setattr", "builtins.delattr", "builtins.object.__setattr__", "operator.setitem"),
    *("__setattr__", "__setitem__", "setdefault", "pop"),
}
_DEFERRERS = {"addCleanup", "addClassCleanup", "callback", "partial", "register"}


class Calls(Evaluator):
    cover = Cover()
    function: Function | None = None
    unit: object = None
    last_line = 0
    """Of the latest simple statement: a suppression may follow its end."""

    @abstractmethod
    def call_function(self, function: Function, arguments: list[Value], named: Keywords) -> Value:
        """Call one of the project's own functions."""

    def call(self, node: ast.Call) -> Value:
        arguments: list[Value] = []
        for argument in node.args:
            starred = type(argument) is ast.Starred
            value = self.evaluate(argument.value if type(argument) is ast.Starred else argument)
            if starred and isinstance(items := self.project.resolve(value), Items):
                arguments += items.values
            else:
                arguments.append(None if starred else value)
        keywords = {k.arg or ANY_KEY: self.evaluate(k.value) for k in node.keywords}
        return self._apply(node, node.func, arguments, keywords)

    def _apply(
        self, node: ast.Call, callee: ast.expr, arguments: list[Value], keywords: Keywords
    ) -> Value:
        owner = None
        if isinstance(callee, ast.Attribute):
            owner, word = self.evaluate(callee.value), callee.attr
            target = self.project.resolve(self.member(owner, word))
        else:
            target = self.project.resolve(self.evaluate(callee))
            word = target.name[-1] if isinstance(target, Ref) else ""
        if arguments and _is_snapshot(target):
            self._snapshot(arguments[0], arguments[1:])
            return None
        if isinstance(target, Function):
            return self.call_function(target, arguments, keywords)
        if isinstance(target, Object):
            return self.instance(target, arguments, keywords)
        if isinstance(target, Ref) and target.name in self.project.configs:
            return target
        if word in _DEFERRERS and node.args and callee is node.func:
            return self._apply(node, node.args[0], arguments[1:], keywords)
        owner = self.project.resolve(owner)
        if isinstance(owner, Text | Copy) or self.project.in_config(owner):
            return self._library(node, word, [owner, *arguments], keywords)
        name = ".".join(target.name) if isinstance(target, Ref) else f".{word}"
        if word in ("chdir", "isolated_filesystem"):
            self.cover = replace(self.cover, moved=True)
        elif word == "override_settings":
            self._will_be_undone(dotted("django.conf:settings"))
        elif name.endswith(".patch.dict") and arguments:
            patched = arguments[0]
            patched = Ref(dotted(patched.value)) if isinstance(patched, Text) else patched
            self._will_be_undone(self.project.in_config(patched))
        elif word in ("rename", "replace") and len(arguments) == 1:
            self._use(node, arguments[0], writes=True)
        elif not name.startswith("builtins.") and self._patch(node, name, arguments, keywords):
            return None
        return self._library(node, name, arguments, keywords)

    def _library(
        self, node: ast.Call, call: str, arguments: list[Value], keywords: Keywords
    ) -> Value:
        first, second, third = [*arguments, None, None, None][:3]
        if paths.is_builder(call):
            if call in ("builtins.str", "pathlib.Path") and second is None and len(arguments) == 1:
                return self.project.resolve(first)
            return paths.built(call, [self.project.resolve(value) for value in arguments])
        if call in _COPIERS and first is not None:
            return self.copy(first, edited=not keywords.keys() <= {"deep", "mode"})
        if call in ("builtins.dict", "types.SimpleNamespace", "argparse.Namespace"):
            return Object(keywords, is_dict=call == "builtins.dict")
        if call in ("builtins.vars", "items"):
            return first
        if call in ("builtins.getattr", "get"):
            return self.member(first, key_of(self.project.resolve(second)))
        if call in ("os.getenv", "os.environ.get"):
            return None if self.text(first) in self.project.bound_variables else second
        if call in ("dataclasses.field", "pydantic.Field"):
            if isinstance(factory := self.project.resolve(keywords.get("default_factory")), Object):
                return self.instance(factory, [], {})
            return first or keywords.get("default")
        if call in _SETTERS:
            self.assign(node, first, key_of(self.project.resolve(second)), third)
        elif call in _UPDATES:
            if call == "update" or isinstance(second, Copy):
                self.update(node, first, second, keywords)
        elif call in _LEAF_MUTATORS or call == "clear":
            name = self.project.in_config(first)
            if name and role_of(self.project, name) is Role.PLAIN:
                self.record(node, name, None)
        else:
            for path, writes in paths.file_uses(call, arguments, keywords):
                self._use(node, path, writes)
        return None

    def instance(self, kind: Object, arguments: list[Value], keywords: Keywords) -> Value:
        if isinstance(spread := keywords.get(ANY_KEY), Copy):
            return self.copy(spread, edited=len(keywords) > 1)
        for name in ("__init__", "__post_init__"):
            if isinstance(method := kind.get(name), Function):
                self.result_of(method)
        members: Keywords = {name: value for name, value in keywords.items() if value}
        return Object(members, (kind,), tuple(arguments), is_immutable=kind.is_immutable)

    def _snapshot(self, config: Value, leaves: list[Value]) -> None:
        if node := self.project.in_config(config):
            named = {node + self._leaf_name(leaf) for leaf in leaves}
            self.project.events.named |= named
            self.cover |= Cover(frozenset(named))

    def _leaf_name(self, leaf: Value) -> Dotted:
        if isinstance(leaf, Items):
            return tuple(map(key_of, leaf.values))
        return tuple((self.text(leaf) or ANY_KEY).split("."))

    def _patch(self, node: ast.Call, call: str, arguments: list[Value], keywords: Keywords) -> bool:
        by_monkeypatch = call.endswith((".setattr", ".setitem"))
        if not arguments or not (by_monkeypatch or call.endswith((".patch", ".patch.object"))):
            return False
        owner, key, value = [*arguments, None, None][:3]
        if isinstance(owner, Text) and len(name := dotted(owner.value)) > 1:
            owner, key, value = Ref(name[:-1]), Text(name[-1]), key
        if parent := self.project.in_config(owner):
            target = (*parent, key_of(self.project.resolve(key)))
            event = self._assignment(node, target, value or keywords.get("new"))
            self.project.events.assignments.append(
                replace(event, patch=True, undone_by_assigning=by_monkeypatch)
            )
            if role_of(self.project, target) not in (Role.COMPUTED, Role.SUBTREE):
                self._will_be_undone(target)
        return True

    def _will_be_undone(self, name: Dotted | None) -> None:
        """A patcher restores this, whatever is assigned to it in the meantime."""
        if name and name[-1] != ANY_KEY:
            self.cover |= Cover(frozenset([name]))

    def assign(self, node: ast.expr, owner: Value, key: str, value: Value) -> None:
        if isinstance(owner, Object):
            owner.members[key] = value or owner.members.get(key)
        elif key == "__dict__":
            self.update(node, owner, value, {})
        elif isinstance(owner, Ref):
            # Rebinding an imported name in another module leaves the configuration alone.
            whole = (*owner.name, key)
            parent = owner.name if whole in self.project.configs else self.project.in_config(owner)
            if parent:
                self.record(node, (*parent, key), value)

    def update(self, node: ast.expr, owner: Value, source: Value, keywords: Keywords) -> None:
        if isinstance(source, Object):
            keywords = source.members | keywords
        elif source or not keywords:
            keywords = {ANY_KEY: self.member(source, ANY_KEY)} | keywords
        for key, value in keywords.items():
            self.assign(node, owner, key, value)

    def record(self, node: ast.expr, target: Dotted, value: Value) -> None:
        self.project.events.assignments.append(self._assignment(node, target, value))

    def _assignment(self, node: ast.expr, target: Dotted, value: Value) -> Assignment:
        return Assignment(self._place(node), target, value, self.cover, self.function)

    def protected(self, value: Value) -> str | None:
        if self.cover.fake_disk or not self.project.settings.protect:
            return None
        leaf = self.project.in_config(value)
        texts = default_paths(self.project, leaf, self.result_of) if leaf else [self.text(value)]
        found = (self.project.protected(text, self.cover.moved) for text in texts if text)
        return next(filter(None, found), None)

    def _use(self, node: ast.Call, value: Value, writes: bool) -> None:
        if self.module.is_test_source and (path := self.protected(value)):
            self.project.events.file_uses.append(
                FileUse(self._place(node), path, writes, self.unit)
            )

    def _place(self, node: ast.expr) -> Place:
        last_line = max(node.end_lineno or node.lineno, self.last_line)
        return Place(self.module.file, node.lineno, node.col_offset, last_line)


def _is_snapshot(callee: Value) -> bool:
    return isinstance(callee, Ref) and callee.name[-1] in ("config_snapshot", "ConfigSnapshot")
