"""Read what setup.py and setup.cfg declare, without running anything."""

from __future__ import annotations

import ast
import configparser
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from conda_gpuenv.spec.documents import MAX_NESTING, read_text
from conda_gpuenv.spec.requirements import PACKAGE_NAME

_REQUIREMENTS_FILE = re.compile(r"[\w./-]+\.(?:txt|in)")


@dataclass(frozen=True)
class SetupMetadata:
    name: str = ""
    python: str = ""
    # Lines of a requirements file, `-r FILE` among them. None where only running setup.py can tell.
    requirements: list[str] | None = field(default_factory=list)
    extras: dict[str, list[str]] = field(default_factory=dict)


def parse_python(source: str | bytes) -> ast.Module:
    """An empty module for code that this Python cannot parse."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about other people's escape sequences
        return ast.parse(source)
    return ast.Module([], [])


def read_setup(folder: Path) -> SetupMetadata:
    """The arguments of `setup()` override setup.cfg, as they do in setuptools."""
    declared = _read_cfg(folder / "setup.cfg")
    if not (folder / "setup.py").is_file():
        return declared
    script = _Script(folder)
    given = script.arguments
    requirements = declared.requirements if given is not None else declared.requirements or None
    given = given or {}
    if "install_requires" in given:
        requirements = script.lines(given["install_requires"])
    extras = {name: script.lines(node) or [] for name, node in script.items(given.get("extras_require"))}
    return SetupMetadata(
        _valid(script.text(given.get("name"))) or declared.name,
        script.text(given.get("python_requires")) or declared.python,
        requirements,
        extras or declared.extras,
    )


def _read_cfg(path: Path) -> SetupMetadata:
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#",))
    with suppress(configparser.Error):  # the build reports a broken file better than we can
        parser.read_string(read_text(path) if path.is_file() else "")

    def section(name: str) -> dict[str, str]:
        return {key.replace("-", "_"): value for key, value in parser.items(name)} if name in parser else {}

    def lines(value: str) -> list[str]:
        if value.startswith("file:"):
            return [f"-r {name.strip()}" for name in value.removeprefix("file:").split(",")]
        return [line.strip() for line in value.split("\n") if line.strip()]

    options = section("options")
    return SetupMetadata(
        _valid(section("metadata").get("name", "")),
        options.get("python_requires", "").strip("'\"\n"),
        lines(options.get("install_requires", "")),
        {name: lines(value) for name, value in section("options.extras_require").items()},
    )


class _Script:
    """Follows names to their literals, and calls to the requirements files that they open."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._values: dict[str, list[ast.AST]] = {}  # the first is assigned, and the others are added to it
        tree = parse_python(read_text(folder / "setup.py"))
        self._collect(tree.body, is_certain=True)
        calls = [n for n in ast.walk(tree) if isinstance(n, ast.Call) and _last_name(n.func) == "setup"]
        self.arguments = self._keywords(calls[-1]) if calls else None

    def _collect(self, body: list[ast.stmt], *, is_certain: bool) -> None:
        """Under a condition, only the first value of a name counts."""
        for node in body:
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                    ast.Name(name), _, ast.expr() as value
                ):
                    if name not in self._values or (is_certain and name not in _names_in(value)):
                        self._values[name] = [value]
                    elif is_certain and isinstance(value, ast.BinOp):
                        self._values[name].append(value.right)
                case ast.AugAssign(ast.Name(name), _, value) | ast.Expr(
                    ast.Call(ast.Attribute(ast.Name(name), "append" | "extend"), [value])
                ):
                    if is_certain or (self._values.get(name) and _is_empty(self._values[name][0])):
                        self._values.setdefault(name, []).append(value)
                case ast.With(items, inner):
                    self._values |= {_last_name(item.optional_vars): [item.context_expr] for item in items}
                    self._collect(inner, is_certain=is_certain)
                case ast.For(ast.Name(name), value, inner):
                    self._values[name] = [value]
                    self._collect(inner, is_certain=False)
                case ast.If(test, inner, other):
                    self._collect(inner + other, is_certain=is_certain and "__name__" in _names_in(test))
                case ast.FunctionDef(name, _, inner):
                    self._values[name] = [node]
                    self._collect(inner, is_certain=False)
                case ast.Try(inner):
                    self._collect(inner, is_certain=False)

    def _keywords(self, call: ast.Call) -> dict[str, ast.AST] | None:
        found: dict[str, ast.AST] = {}
        for keyword in call.keywords:
            named = {keyword.arg: keyword.value} if keyword.arg else dict(self.items(keyword.value))
            if not named:
                return None
            found |= named
        return found

    def _literal(self, node: ast.AST | None) -> ast.AST | None:
        for _ in range(MAX_NESTING):
            if isinstance(node, ast.Name):
                node = self._values.get(node.id, [None])[0]
        return node

    def text(self, node: ast.AST | None) -> str:
        node = self._literal(node)
        return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""

    def items(self, node: ast.AST | None) -> list[tuple[str, ast.AST]]:
        match self._literal(node):
            case ast.Dict(keys, values):
                return [(self.text(key), value) for key, value in zip(keys, values, strict=True) if key]
            case ast.Call(ast.Name("dict"), _, keywords):
                return [(keyword.arg, keyword.value) for keyword in keywords if keyword.arg]
        return []

    def lines(self, node: ast.AST, inside: frozenset[str] = frozenset()) -> list[str] | None:
        """`inside` holds the names that led here."""
        match node:
            case ast.Constant(str(text)):
                return [line.strip() for line in text.split("\n") if line.strip()]
            case ast.List(elements) | ast.Tuple(elements) | ast.Set(elements):
                parts: list[ast.AST] = [*elements]
            case ast.BinOp(left, ast.Add(), right):
                parts = [left, right]
            case ast.Starred(value) | ast.IfExp(_, value):
                parts = [value]
            case ast.Name(name) if name in self._values.keys() - inside and len(inside) < MAX_NESTING:
                parts, inside = self._values[name], inside | {name}
            case _:
                return next(([f"-r {file}"] for file in self._files(node)), None)
        found = [self.lines(part, inside) for part in parts]
        return None if None in found else [line for lines in found for line in lines or ()]

    def _files(self, node: ast.AST) -> Iterator[str]:
        """The nearest first, so that a call's argument comes before its function's default."""
        waiting, seen = [node], set[str]()
        for each in waiting:
            texts = [self.text(part) for part in ast.walk(each) if isinstance(part, ast.Constant)]
            for file in filter(_REQUIREMENTS_FILE.fullmatch, texts):
                paths = (*(f"{folder}/{file}" for folder in texts if folder.isidentifier()), file)
                yield from (path for path in paths if (self._folder / path).is_file())
            waiting += [
                value for name in sorted(_names_in(each) - seen) for value in self._values.get(name, ())
            ]
            seen |= _names_in(each)


def _valid(name: str) -> str:
    """The build reports any other name."""
    return name if PACKAGE_NAME.fullmatch(name) else ""


def _is_empty(node: ast.AST) -> bool:
    return isinstance(node, ast.List) and not node.elts


def _names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _last_name(node: ast.AST | None) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))
