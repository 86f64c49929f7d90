"""One entry of `models:`: where a model is, and what it cannot say about itself."""

from attrisk.spec.base import FilePath, Section


class ModelSpec(Section):
    """A model to audit. A plain string stands for its path, URL or `module:function`."""

    path: FilePath | None = None
    """A model file or folder."""
