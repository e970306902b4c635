"""Works out what an expression stands for."""

from __future__ import annotations

import ast
import os
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import PurePath

from isolation_suite.lint.project import Project
from isolation_suite.lint.values import (
    ANY_KEY,
    FIXTURE,
    Copy,
    Function,
    Items,
    Module,
    Object,
    Ref,
    Scalar,
    Text,
    Value,
    key_of,
)

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)


class Evaluator(ABC):
    """Looks names up in `scopes`, innermost first, and then in the module."""

    def __init__(self, project: Project, module: Module, *scopes: dict[str, Value]) -> None:
        self.project = project
        self.module = module
        self.scopes = scopes

    @abstractmethod
    def call(self, node: ast.Call) -> Value: ...

    @abstractmethod
    def bind(self, target: ast.expr, value: Value) -> None: ...

    @abstractmethod
    def give(self, value: Value) -> None:
        """The function returns or yields this."""

    @abstractmethod
    def result_of(self, function: Function) -> Value: ...

    def evaluate(self, node: ast.expr | None) -> Value:
        # The commonest first, and no `match`: this runs for most nodes of every file.
        if type(node) is ast.Name:
            return self.lookup(node.id)
        if type(node) is ast.Constant:
            if isinstance(node.value, str):
                return Text(node.value)
            return None if node.value is None else Scalar(node.value)
        if type(node) is ast.Attribute:
            return self.member(self.evaluate(node.value), node.attr)
        if type(node) is ast.Call:
            return self.call(node)
        return None if node is None else self._evaluate_other(node)

    def _evaluate_other(self, node: ast.expr) -> Value:
        match node:
            case ast.Tuple() | ast.List():
                return Items(tuple(map(self.evaluate, node.elts)))
            case ast.Subscript():
                return self.member(self.evaluate(node.value), key_of(self.evaluate(node.slice)))
            case ast.Dict():
                return self._dict(node)
            case ast.BinOp():
                return self._operation(node)
            case ast.JoinedStr():
                parts = [self.text(self.evaluate(part)) for part in node.values]
                return None if None in parts else Text("".join(filter(None, parts)))
            case ast.FormattedValue() | ast.Await():
                return self.evaluate(node.value)
            case ast.BoolOp():
                return next(filter(None, [self.evaluate(part) for part in node.values]), None)
            case ast.IfExp():
                first, second = self.evaluate(node.body), self.evaluate(node.orelse)
                return first or second
            case ast.NamedExpr():
                value = self.evaluate(node.value)
                self.bind(node.target, value)
                return value
            case ast.Yield():
                self.give(self.evaluate(node.value))
            case (
                ast.Lambda() | ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp()
            ):
                return self._inner_scope(node)
            case _:
                for child in ast.iter_child_nodes(node):
                    if isinstance(child, ast.expr):
                        self.evaluate(child)
        return None

    def lookup(self, name: str) -> Value:
        for scope in self.scopes:
            if name in scope:
                return scope[name]
        if name in self.module.names:
            return self.module.names[name]
        if name == "__file__":
            return Text(str(self.module.file))
        return self.project.global_name(self.module, name) or Ref(("builtins", name))

    def member(self, owner: Value, key: str) -> Value:
        if key == "__dict__" or owner is None:
            return owner
        if isinstance(owner, Ref) and key in ("parent", "parents"):
            owner = Text(text) if (text := self.text(owner)) else owner
        match owner:
            case Ref(name):
                if name[0] == FIXTURE and key in ("rootpath", "rootdir"):
                    return Text(str(self.project.settings.root))
                return Ref((*name, key))
            case Object():
                found = owner.get(key)
                is_property = isinstance(found, Function) and found.is_property
                return (
                    self.result_of(found) if is_property and isinstance(found, Function) else found
                )
            case Copy():
                return replace(owner, whole=False)
            case Text(path) if key == "parent":
                return Text(str(PurePath(path).parent))
            case Text(path) if key == "parents":
                return Items(tuple(Text(str(parent)) for parent in PurePath(path).parents))
            case Items(values) if key.isdecimal() and int(key) < len(values):
                return values[int(key)]
        return None

    def element(self, sequence: Value) -> Value:
        """What a loop over it binds."""
        if isinstance(sequence, Items):
            return next((v for v in sequence.values if isinstance(v, Ref | Copy)), None)
        return self.member(sequence, ANY_KEY) if isinstance(sequence, Copy) else None

    def text(self, value: Value) -> str | None:
        value = self.project.resolve(value)
        return value.value if isinstance(value, Text) else None

    def copy(self, source: Value, edited: bool) -> Value:
        if isinstance(source, Copy):
            return replace(source, edited=source.edited or edited)
        name = self.project.in_config(source)
        return Copy(name, edited) if name else None

    def _dict(self, node: ast.Dict) -> Value:
        members: dict[str, Value] = {}
        copied = None
        for key, value in zip(node.keys, map(self.evaluate, node.values), strict=True):
            if key is None:
                copied = copied or self.copy(value, edited=len(node.keys) > 1)
            members[key_of(self.evaluate(key))] = value
        return copied or Object(members, is_dict=True)

    def _operation(self, node: ast.BinOp) -> Value:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        if isinstance(node.op, ast.BitOr):
            return self.copy(left, edited=True)
        if isinstance(node.op, ast.Div | ast.Add):
            start = self.text(left)
            if start is not None and (end := self.text(right)) is not None:
                return Text(start + end if type(node.op) is ast.Add else os.path.join(start, end))
        return None

    def _inner_scope(self, node: ast.expr) -> Value:
        outer = self.scopes
        self.scopes = ({}, *outer)
        source = None
        if isinstance(node, ast.Lambda):
            self.scopes[0].update(dict.fromkeys(argument.arg for argument in node.args.args))
            self.evaluate(node.body)
        elif isinstance(node, _COMPREHENSIONS):
            for loop in node.generators:
                source = self.evaluate(loop.iter)
                self.bind(loop.target, self.element(source))
            value = self.evaluate(node.value if isinstance(node, ast.DictComp) else node.elt)
            if isinstance(value, Ref) and value.name[-1] == ANY_KEY:
                source = Ref(value.name[:-1])
        self.scopes = outer
        return self.copy(source, edited=False) if isinstance(node, ast.DictComp) else None
