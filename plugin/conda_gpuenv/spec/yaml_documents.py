"""Parse YAML within fixed limits. Every scalar stays text, so that `python: 3.10` never becomes 3.1."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

from conda_gpuenv.spec.documents import MAX_BYTES, MAX_NESTING, syntax_error, too_deep
from conda_gpuenv.spec.problems import invalid, quoted

MAX_VALUES = 100_000


def parse_yaml(text: str, where: object) -> Any:
    """Return the one document in `text` as dicts, lists, strings and None. Raises Refusal."""

    # The base loader keeps text too, but knows neither null nor `<<`.
    class TextConstructor(SafeConstructor):
        def construct_document(self, node: Node) -> Any:
            _check(node, where)
            return super().construct_document(node)

        def construct_object(self, node: Node, deep: bool = False) -> Any:
            return _text(node) if isinstance(node, ScalarNode) else super().construct_object(node, deep)

    # Two bytes of a legacy encoding can spell one of these in UTF-8, and YAML bars them even in a comment.
    text = re.sub("[\x80-\x9f\u2028\u2029]", "\ufffd", text)
    yaml = YAML(typ="safe")
    yaml.Constructor = TextConstructor
    try:
        depth = 0  # checked first, because deep nesting overflows the stack of ruamel.yaml's C loader
        for event in YAML(typ="safe").parse(text):
            if isinstance(event, CollectionStartEvent):
                depth += 1
            elif isinstance(event, CollectionEndEvent):
                depth -= 1
            if depth > MAX_NESTING + 1:
                raise too_deep(where)
        documents = [document for document in yaml.load_all(text) if document is not None]
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        reason = getattr(error, "problem", None) or getattr(error, "reason", "")
        cure = 'Indent with spaces, and quote values that start with a sign: "*", ">=2.5".'
        line = mark.line + 1 if mark else None
        raise syntax_error(where, text, line, f"this is not valid YAML ({reason})", cure) from None
    if len(documents) > 1:
        raise invalid(where, "it holds several YAML documents", "Remove the `---` between them.")
    return documents[0] if documents else None


def _text(node: Node) -> str | None:
    if not isinstance(node, ScalarNode) or (not node.style and node.value in ("", "~", "null")):
        return None
    return str(node.value)


def _walk(node: Node, where: object, depth: int = 0) -> Iterator[Node]:
    """Yield `node` and all below it, an aliased node once for each use."""
    if depth > MAX_NESTING:
        raise too_deep(where)
    yield node
    if isinstance(node, SequenceNode):
        for item in node.value:
            yield from _walk(item, where, depth + 1)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            yield from _walk(key, where, depth + 1)
            yield from _walk(value, where, depth + 1)


def _check(document: Node, where: object) -> None:
    """Refuse alias bombs, which ruamel.yaml allows, and word the faults whose messages quote values."""

    def place(node: Node) -> str:
        return f"{where}, line {node.start_mark.line + 1}"

    characters = 0
    for count, node in enumerate(_walk(document, where), 1):
        characters += len(_text(node) or "")
        if count > MAX_VALUES or characters > MAX_BYTES:
            problem = f"with its aliases expanded, it holds more than {MAX_VALUES:,} values or 2 MiB of text"
            raise invalid(where, problem, "Check that this is the right file.")
        if str(node.tag).startswith("!"):
            raise invalid(place(node), f"YAML reads {node.tag} as a tag", "Put the value in quotes.")
        seen = set()
        for key, _ in node.value if isinstance(node, MappingNode) else ():
            if (name := _text(key)) is None:
                raise invalid(place(key), "a key must be text", "Put quotes around text that holds { or [.")
            if name in seen:
                raise invalid(place(key), f"the key {quoted(name)} is given twice", "Keep one of the two.")
            seen.add(name)
