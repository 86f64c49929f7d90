"""A Delta table: the Parquet files that its log lists as current."""

from urllib.parse import unquote

import pyarrow as pa

from attrisk.errors import InputError, raise_if_passing
from attrisk.locations import Location


def current_files(folder: Location) -> list[tuple[Location, dict[str, str | None]]]:
    """List the files of the table's latest version by name, each with its partition's values."""
    try:
        import deltalake
    except ModuleNotFoundError:
        raise InputError(f"{folder} is a Delta table. To read it: pip install 'attrisk[delta]'") from None
    try:
        options = None if folder.is_local else {"AWS_REGION": folder.filesystem.region}
        table = deltalake.DeltaTable(folder.uri, storage_options=options)
        actions = pa.table(table.get_add_actions(flatten=True)).sort_by("path")
        is_renamed = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        may_delete = "deletionVectors" in (table.protocol().reader_features or ())
        has_deleted = may_delete and len(pa.table(table.deletion_vectors())) > 0
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise_if_passing(error, folder)
        raise InputError(
            f"The log of the Delta table {folder} cannot be read ({type(error).__name__}). Export it "
            "as Parquet."
        ) from None
    if is_renamed or has_deleted:
        feature = "column mapping" if is_renamed else "deletion vectors"
        raise InputError(
            f"The Delta table {folder} uses {feature}, which attrisk cannot read. Export it as Parquet."
        )
    partitions = {
        name: actions[f"partition.{name}"].cast(pa.string()).to_pylist()
        for name in (table.metadata().partition_columns if len(actions) else ())
    }
    return [
        (
            Location(path) if "://" in path else folder / path,
            {name: keys[place] for name, keys in partitions.items()},
        )
        for place, path in enumerate(map(unquote, actions["path"].to_pylist()))
    ]
