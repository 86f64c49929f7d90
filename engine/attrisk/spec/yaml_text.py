"""YAML as users mean it, within the stated limits."""

import re
from collections.abc import Hashable
from typing import Any

import yaml

from attrisk import limits
from attrisk.errors import InputError

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 would read the values `No`, `010` and `10:30` as False, 8 and 630.
_SCALARS = {
    "null": r"~|null|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*(_[0-9]{3})*)",
    "float": r"-?((0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?|[1-9][0-9]*[eE][-+]?[0-9]+)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(_TAG + kind, re.compile(f"(?:{pattern})$")) for kind, pattern in _SCALARS.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"{key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse(content: bytes, origin: str) -> Any:
    """The one document in `content`. `origin` names it in errors."""
    try:
        _check_size(content, origin)
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}. Correct it.") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not YAML text. Give a spec, saved as UTF-8.") from None
    except (ValueError, KeyError, AttributeError):
        raise InputError(f"{origin}: a value does not fit its YAML tag. Remove the tag.") from None


def _check_size(content: bytes, origin: str) -> None:
    """Count nesting and nodes from the events, so that nothing is expanded before it is known to fit."""
    nodes = 0
    unfinished: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unfinished):
                raise InputError(f"{origin}: the alias *{event.anchor} refers to itself. Remove it.")
            nodes += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            nodes += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, nodes))
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unfinished.pop()
            sizes[anchor] = nodes - before
        if len(unfinished) > limits.SPEC_DEPTH:
            raise InputError(f"{origin} nests deeper than the limit of {limits.SPEC_DEPTH}. Flatten it.")
        if nodes > limits.SPEC_NODES:
            raise InputError(
                f"{origin} holds more than the limit of {limits.SPEC_NODES:,} values once its aliases are "
                "expanded. Use fewer."
            )
