"""The fingerprint of a hook: its code, and the constants, helpers and attributes that the code uses.

It is made from syntax trees, so comments, layout, the module's name and Python's version make no difference. A module's
variables count by the statements that set them, and numbers also by value. So neither a database's address in the
environment nor data that changes at run time makes another release.
"""

import ast
import contextlib
import functools
import importlib.util
import inspect
import linecache
import re
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from surecall._utils.text import digest
from surecall.core.releases import FINGERPRINT_CHARS

_DEEPEST = 12
_NOT_CODE = {"ctx", "kind", "annotation", "returns", "type_comment", "decorator_list"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def fingerprint(hook: Any) -> str:
    walk = _Walk(_package(getattr(inspect.unwrap(getattr(hook, "func", hook)), "__module__", "")))
    root = walk.value(hook)
    walk.follow_attributes()
    return digest(root, sorted(walk.facts))[:FINGERPRINT_CHARS]


def _package(module: str | None) -> str:
    """Each of Surecall's own packages stands alone, so that not every upgrade changes the toolkit's hooks."""
    parts = (module or "").split(".")
    return ".".join(parts[: 2 if parts[0] == "surecall" else 1])


class _Walk:
    def __init__(self, package: str) -> None:
        self.facts: set[str] = set()
        self._package = package
        self._attributes = {"__call__", "__contains__", "__getitem__", "__iter__", "permits"}
        self._holders: dict[int, tuple[str, Any]] = {}  # modules, classes and objects whose attributes may be used
        self._seen: set[tuple[int, str]] = set()
        self._functions: dict[FunctionType, str] = {}

    def value(self, value: Any, depth: int = 0) -> Any:
        """Returns what identifies it, and notes what it leads to."""
        inner = functools.partial(self.value, depth=depth + 1)
        if depth > _DEEPEST:
            return None
        match value:
            case Enum():
                return inner(value.value)
            case None | str() | bytes() | Number() | date() | time() | timedelta():
                return repr(value)
            case re.Pattern():
                return [repr(value.pattern), value.flags]
            case dict() | Mapping() if not self._is_own(type(value).__module__):
                return sorted(digest(inner(key), inner(item)) for key, item in list(value.items()))
            case Set():
                return sorted(digest(inner(item)) for item in list(value))
            case list() | tuple():
                return list(map(inner, value))
        return self._code_or_object(value, depth)

    def _code_or_object(self, value: Any, depth: int) -> Any:
        inner = functools.partial(self.value, depth=depth + 1)
        match value:
            case functools.partial():
                return inner([value.func, value.args, value.keywords])
            case MethodType():
                return inner([value.__func__, value.__self__])
            case staticmethod() | classmethod() | property() | functools.cached_property():
                return inner([getattr(value, name, None) for name in ("__func__", "fget", "func")])
            case FunctionType():
                return self._function(value, depth)
            case ModuleType():
                if self._is_own(value.__name__):
                    self._holders[id(value)] = ("", value)
                return "module"
            case type():
                return [value.__name__, self._hold_class(value) and inner(vars(value).get("__init__"))]
        if (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
            return inner(wrapped)
        if type(value).__module__ == "surecall.tools.options":  # such as an `Approval`
            return inner(vars(value))
        if self._hold_class(type(value)) or type(value).__module__ == "types":
            self._holders[id(value)] = (type(value).__name__, value)
        return value.__name__ if inspect.isbuiltin(value) else type(value).__name__

    def follow_attributes(self) -> None:
        """Until the code that they lead to names no new one."""
        count = -1
        while count != (count := len(self._seen)):
            for label, holder in list(self._holders.values()):
                slots = {name: getattr(holder, name, None) for name in getattr(type(holder), "__slots__", ())}
                members = {**slots, **getattr(holder, "__dict__", {})}
                for name in sorted(self._attributes & members.keys()):
                    if isinstance(holder, ModuleType):
                        self._variable(vars(holder), name)
                    elif self._is_new(holder, name) and not _is_address(members[name]):
                        self.facts.add(digest(label, name, self.value(members[name])))

    def _is_new(self, holder: object, name: str) -> bool:
        is_new = (id(holder), name) not in self._seen
        self._seen.add((id(holder), name))
        return is_new

    def _is_own(self, module: str | None) -> bool:
        """Installed libraries count only by the names that are used of them."""
        if _package(module) == self._package and self._package not in sys.stdlib_module_names:
            return True
        top, file = (module or "").partition(".")[0], getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return not (top == "surecall" or top in sys.stdlib_module_names or file.startswith(_LIBRARIES))

    def _hold_class(self, kind: type) -> bool:
        own = [each for each in kind.__mro__ if self._is_own(each.__module__)]
        self._holders |= {id(each): (f"class {each.__name__}", each) for each in own}
        return bool(own)

    def _function(self, function: FunctionType, depth: int) -> str:
        if function in self._functions:
            return self._functions[function]
        self._functions[function], code, namespace = "itself", function.__code__, function.__globals__
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it is not set yet
                cells[name] = cell.cell_contents
        if not self._is_own(namespace.get("__name__")):  # such as a decorator's wrapper
            wrapped = [each for each in cells.values() if isinstance(each, FunctionType)]
            self._functions[function] = digest(function.__name__, self.value(wrapped, depth + 1))
            return self._functions[function]
        source = _source(namespace)
        nodes = source.definitions(code) if source else []
        names = {name for each in _codes(code) for name in each.co_names}
        self._attributes |= names
        held = self.value([cells, function.__defaults__, function.__kwdefaults__], depth + 1)
        is_generated = source and code.co_filename.startswith("<")  # as a dataclass's `__init__` is
        self._functions[function] = digest(_tree(nodes) if nodes or is_generated else _bytecode(code), held)
        self._follow(namespace, nodes)
        for name in () if nodes else sorted(names):
            self._variable(namespace, name, has_source=False)
        return self._functions[function]

    def _follow(self, namespace: dict[str, Any], nodes: list[Any]) -> None:
        for node in (inner for each in nodes for inner in _walk(each)):
            match node:
                case ast.Name(id=name):
                    self._variable(namespace, name)
                case ast.Attribute(attr=name):
                    self._attributes.add(name)
                case ast.Import(names=aliases):
                    self.value([self._imported(alias.name, namespace) for alias in aliases])
                case ast.ImportFrom(names=aliases):
                    self._import_from(namespace, node, [alias.name for alias in aliases])

    def _import_from(self, namespace: dict[str, Any], node: ast.ImportFrom, names: list[str]) -> None:
        module = self._imported("." * node.level + (node.module or ""), namespace)
        for name in names if module and self._is_own(module.__name__) else ():
            self._variable(vars(module), name)

    def _imported(self, name: str, namespace: dict[str, Any]) -> ModuleType | None:
        """A hook may import one of the user's modules only when it is called."""
        with contextlib.suppress(ImportError, ValueError):
            name = importlib.util.resolve_name(name, namespace.get("__package__"))
            top = importlib.util.find_spec(name.partition(".")[0])
            if top and top.name not in sys.stdlib_module_names and not (top.origin or "").startswith(_LIBRARIES):
                return importlib.import_module(name)
        return sys.modules.get(name)

    def _variable(self, namespace: dict[str, Any], name: str, *, has_source: bool = True) -> None:
        if name not in namespace or name.startswith("__") or not self._is_new(namespace, name):
            return
        value, source = namespace[name], _source(namespace) if has_source else None
        found = source.statements.get(name, []) if source else []
        statements = [each for each in found if not isinstance(each, ast.ImportFrom)]
        for node in (each for each in found if each not in statements):
            self._import_from(namespace, node, [it.name for it in node.names if name == (it.asname or it.name)])
        is_data = value is None or isinstance(value, str | bytes | Mapping | Set | list | tuple)
        by_value = not (found and is_data) and not (source and name in source.reassigned)
        self.facts.add(digest(name, _tree(statements), self.value(value) if by_value else None))
        self._follow(namespace, statements)


def _is_address(value: object) -> bool:
    """That of a database differs from one machine to the next, and may hold a password."""
    return isinstance(value, str) and "://" in value


@dataclass
class _Source:
    codes: list[CodeType]
    by_line: dict[int, list[Any]]  # definitions and lambdas, by their first line
    statements: dict[str, list[Any]]  # those outside all definitions, by each name that they set or change
    reassigned: set[str]  # by some function, so their values are no constants

    def definitions(self, code: CodeType) -> list[Any]:
        """Empty if the file has changed since it was imported."""
        found = self.by_line.get(code.co_firstlineno, []) if code in self.codes else []
        if code.co_name != "<lambda>":
            return [each for each in found if not isinstance(each, ast.Lambda)]
        # Of several on one line, it is the innermost whose body has all its instructions.
        places = [(line, column) for line, _, column, end in code.co_positions() if line and end]
        spans = (
            (each, (it.lineno, it.col_offset), (it.end_lineno, it.end_col_offset))
            for each in found
            if isinstance(each, ast.Lambda) and (it := each.body)
        )
        return [each for each, start, end in spans if places and all(start <= place < end for place in places)][-1:]


def _source(namespace: Mapping[str, Any]) -> _Source | None:
    linecache.checkcache(file := namespace.get("__file__") or "")
    return _parsed(text) if (text := "".join(linecache.getlines(file))) else None


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> _Source | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has given them
            tree = ast.parse(text)
            source = _Source(list(_codes(compile(text, "", "exec", dont_inherit=True))), {}, {}, set())
    except SyntaxError:
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            source.by_line.setdefault(line, []).append(node)
        elif isinstance(node, ast.Global):
            source.reassigned.update(node.names)
    for statement in tree.body:
        if isinstance(statement, ast.ClassDef):
            fields = (each for each in statement.body if isinstance(each, ast.Assign | ast.AnnAssign) and each.value)
            source.statements.setdefault(statement.name, []).extend(fields)
        for name in set(_changed_by(statement)):
            source.statements.setdefault(name, []).append(statement)
    return source


def _changed_by(node: ast.AST) -> Iterator[str]:
    """As in `A = 1`, `A["x"] = 1`, `A.add(1)` and `from m import A`."""
    target: Any = node.value.func if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
    target = node if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) else getattr(target, "value", None)
    while isinstance(target, ast.Attribute | ast.Subscript):
        target = target.value
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(node, ast.ImportFrom):
        yield from (alias.asname or alias.name for alias in node.names)
    elif not isinstance(node, (*_DEFINITIONS, ast.comprehension)) and not _is_main_block(node):
        for child in ast.iter_child_nodes(node):
            yield from _changed_by(child)


def _is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _fields(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """Without names of definitions, docstrings, annotations, and the empty fields that newer Pythons add."""
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    for name, value in ast.iter_fields(node):
        if isinstance(node, _DEFINITIONS) and name == "body" and ast.get_docstring(node) is not None:
            value = value[1:]
        if name not in _NOT_CODE and value not in (None, []) and not (is_function and name == "name"):
            yield name, value


def _walk(node: Any) -> Iterator[ast.AST]:
    if isinstance(node, ast.AST):
        yield node
    for inner in node if isinstance(node, list) else dict(_fields(node)).values() if isinstance(node, ast.AST) else ():
        yield from _walk(inner)


def _tree(node: Any) -> Any:
    if isinstance(node, ast.AST):
        return [type(node).__name__, {name: _tree(value) for name, value in _fields(node)}]
    return list(map(_tree, node)) if isinstance(node, list) else repr(node)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _bytecode(code: CodeType) -> list[Any]:
    """For a function that has no file, as in a notebook."""
    return [
        [
            each.co_code.hex(),
            each.co_names,
            [
                sorted(map(repr, it)) if isinstance(it, frozenset) else repr(it)
                for it in each.co_consts
                if not isinstance(it, CodeType)
            ],
        ]
        for each in _codes(code)
    ]
