"""The `data:` section: which tables to read, and how."""

from attrisk.spec.base import FilePath, Section, Text


class ReadOptions(Section):
    """How to read a table. What is left out is detected."""


class DataSpec(ReadOptions):
    """The records that the model was trained on, and optionally others."""

    train: FilePath | tuple[FilePath, ...]
    """The records that the model was trained on. Several files are read one after the other."""
    holdout: FilePath | tuple[FilePath, ...] | None = None
    """Records of the same population that the model was never trained on."""
    label: Text
    """The column that the model predicts."""
    also_known: tuple[Text, ...] = ()
    """Columns that the attacker knows although the model does not take them."""
