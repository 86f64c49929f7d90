"""Fields that name one of the user's own functions."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, PlainSerializer, PlainValidator

FUNCTION_NAME = re.compile(r"([\w./-]+\.py|\w+(\.\w+)*):[^\W\d]\w*(\.\w+)*")


def _check_name(text: Any) -> str:
    if not isinstance(text, str) or not FUNCTION_NAME.fullmatch(text):
        raise ValueError("write it as module:function, such as scoring:predict.")
    return text


def _check_function(given: Any) -> Any:
    return given if callable(given) else _check_name(given)


def _name_of(given: Any) -> str:
    return given if isinstance(given, str) else f"memory://{getattr(given, '__name__', 'function')}"


FunctionName = Annotated[str, AfterValidator(_check_name)]
FunctionOrName = Annotated[
    str | Callable[..., Any],
    PlainValidator(_check_function, json_schema_input_type=str),
    PlainSerializer(_name_of, return_type=str),
]
"""`module:function`, or in Python the function itself."""
