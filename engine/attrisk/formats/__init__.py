"""The stored documents and tables, from which `schemas/` is generated.

Within a format version a field may be added, with a default, but never renamed, removed or given another
meaning. Anything else needs a new version and a tested migration.
"""

from pydantic import BaseModel, ConfigDict


class Document(BaseModel):
    """A frozen part of a stored document. Unknown fields pass, since a later release may add some."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)
