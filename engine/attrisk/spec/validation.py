"""Turn plain values into a part of a spec, or into one error that says what is wrong and where."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from attrisk.errors import InputError, did_you_mean, listing

Part = TypeVar("Part", bound=BaseModel)

_PLAIN_WORDS = {
    "tuple_type": "should be a list, such as [a, b]",
    "dict_type": "should be a mapping of names to values, such as {name: value}",
    "model_type": "should be a mapping of keys to values",
    "string_type": "should be one name or value",
    "too_short": "should not be empty",
}


def validate(part: type[Part], given: Any, origin: str, folder: str | None = None) -> Part:
    """`origin` names the spec in errors, and relative paths start from `folder`."""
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


def _explain(part: type[BaseModel], steps: Sequence[str | int], error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        keys = _keys_at(part, steps[:-1])
        return "unknown key." + (did_you_mean(str(steps[-1]), keys) or f" The keys are {listing(keys, 30)}.")
    if error["type"] == "missing":
        return f"the key {error['loc'][-1]!r} is missing. Add it."
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return _PLAIN_WORDS.get(error["type"], message).rstrip(".") + "."


def _steps(given: Any, location: Sequence[str | int]) -> list[str | int]:
    """The keys and indices that the user wrote, without pydantic's names for the branches of a union."""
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
