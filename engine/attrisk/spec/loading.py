"""Load a spec from a YAML file or from plain values, or say what is wrong with it and where."""

import math
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from attrisk.core import limits
from attrisk.core.errors import InputError, did_you_mean, listing, raise_if_passing
from attrisk.core.locations import Location
from attrisk.spec.audit import AuditSpec

Validated = TypeVar("Validated", bound=BaseModel)

_PLAIN_WORDS = {
    "tuple_type": "should be a list, such as [a, b]",
    "dict_type": "should be a mapping of names to values, such as {name: value}",
    "model_type": "should be a mapping of keys to values",
    "string_type": "should be one name or value",
    "too_short": "should not be empty",
}

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 would read the values `No`, `010` and `10:30` as False, 8 and 630.
_SCALARS = {
    "null": r"~|null|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*(_[0-9]{3})*)",
    "float": r"-?((0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?|[1-9][0-9]*[eE][-+]?[0-9]+)",
    "merge": r"<<",
}
_PACKAGE = Path(__file__).parent.parent


def load_spec(path: str | os.PathLike[str], folder: str | None = None) -> AuditSpec:
    """Load the spec in a YAML file. Its name defaults to the file's.

    Its paths are made absolute, starting from `folder` or else from where the file lies.
    """
    file = Location.of(path)
    try:
        if not file.is_file():
            raise InputError(f"There is no spec file {os.fspath(path)}. `attrisk init` writes one.")
        with file.open() as opened:
            content = bytes(opened.read(limits.SPEC_BYTES + 1))
    except OSError as error:
        raise_if_passing(error, file)
        raise InputError(f"{os.fspath(path)} cannot be read. Check its permissions.") from None
    if len(content) > limits.SPEC_BYTES:
        raise InputError(f"{file.name} is over the limit of {limits.SPEC_BYTES:,} bytes. Is it a spec?")
    given = parse_yaml(content, file.name)
    if not isinstance(given, dict):
        raise InputError(f"{file.name} is not a spec: it has no keys such as `data:`. Try `attrisk init`.")
    name = PurePosixPath(file.name).stem if given.get("name") is None else given["name"]
    named = {**given, "name": name}
    folder = folder or str(file.parent)
    return validate(AuditSpec, named, file.name, folder).placed(file.name, folder)


def validate(part: type[Validated], given: Any, origin: str, folder: str | None = None) -> Validated:
    """Check plain values against a section of the spec, or raise one `InputError` that says what is wrong.

    `origin` names the spec in errors, and relative paths start from `folder`.
    """
    try:
        return part.model_validate(given, context={"folder": folder})
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    # A misspelt key also shows up as a missing one, and only the misspelling points to the fix.
    error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    steps = _steps(given, error["loc"])
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")
    where = f"{origin}, {path}" if path else origin
    raise InputError(f"{where}: {_explain(part, steps, error)}")


def unknown_key(key: str, keys: Sequence[str]) -> str:
    """Say that a key is not one of these, and offer the nearest or list them."""
    return "unknown key." + (did_you_mean(key, keys) or f" The keys are {listing(keys, 30)}.")


def _explain(part: type[BaseModel], steps: Sequence[str | int], error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        return unknown_key(str(steps[-1]), _keys_at(part, steps[:-1]))
    if error["type"] == "missing":
        return f"the key {error['loc'][-1]!r} is missing. Add it."
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return _PLAIN_WORDS.get(error["type"], message).rstrip(".") + "."


def _steps(given: Any, location: Sequence[str | int]) -> list[str | int]:
    """Find the keys and indices that the user wrote, without pydantic's names for the branches of a union."""
    steps = []
    for step in location:
        is_index = isinstance(given, list | tuple) and isinstance(step, int) and step < len(given)
        if is_index or (isinstance(given, dict) and step in given):
            steps.append(step)
            given = given[step]
    return steps


def _keys_at(part: type[BaseModel], steps: Sequence[str | int]) -> list[str]:
    is_name = False
    for step in steps:
        if is_name or step not in part.model_fields:
            is_name = False
            continue
        annotation = part.model_fields[str(step)].annotation
        is_name = getattr(annotation, "__origin__", None) is dict
        part = next(_parts_in(annotation), part)
    return list(part.model_fields)


def _parts_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _parts_in(argument)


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


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Also quote what other programs, which read YAML 1.1, would take for something else."""
        others = yaml.SafeLoader.yaml_implicit_resolvers.get(text[:1], ())
        is_plain = text.isprintable() and not any(pattern.match(text) for _, pattern in others)
        return self.represent_scalar(_TAG + "str", text, None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def dump_yaml(given: Any, *, inline: bool = False) -> str:
    """Write plain values so that `parse_yaml` reads them back equal. An `inline` list takes one line."""
    return yaml.dump(
        given, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=inline, width=math.inf
    )


def parse_yaml(content: bytes, origin: str) -> Any:
    """Parse one YAML document as users mean it, within the stated limits. `origin` names it in errors."""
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


def ready_spec(name: str) -> Path:
    """Find a ready spec such as `demo.yaml`: in the checkout's `jobs/`, or inside an installed wheel."""
    packaged = _PACKAGE / "ready"
    return (packaged if packaged.is_dir() else _PACKAGE.parent.parent / "jobs") / name
