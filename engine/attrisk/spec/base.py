"""What all parts of a spec share."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo


class Section(BaseModel):
    """A frozen part of a spec, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)


def _as_text(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, int | float) else value


def as_list(given: Any) -> Any:
    """One item stands for a list of it, and nothing for an empty one."""
    return [given] if isinstance(given, str | int | float | dict) else () if given is None else given


def _beside_the_spec(path: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder")
    if folder is None or "://" in path:
        return path
    expanded = Path(path).expanduser()
    return str(expanded) if expanded.is_absolute() else f"{folder}/{path.removeprefix('./')}"


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
"""A name or a value, which YAML may have read as a number."""

FilePath = Annotated[str, AfterValidator(_beside_the_spec)]
"""A path or a URL. A relative path starts from the spec file's folder."""
