"""Record what was audited, so that a report can be filed: the date, the models' types and the files."""

import posixpath
from collections.abc import Iterator, Sequence

from attrisk.data.sources import File, listed
from attrisk.formats.manifest import Manifest
from attrisk.formats.summary import AuditedFile, Provenance
from attrisk.locations import Location
from attrisk.pipeline.load import Inputs
from attrisk.runtime.executor import Executor

_FILES_IN_A_TASK = 64
_BYTES_IN_A_TASK = 1 << 28


def provenance_of(manifest: Manifest, inputs: Inputs, executor: Executor) -> Provenance:
    """Complete the manifest's provenance."""
    files = [
        *_table_files(inputs, executor),
        *(file for one in inputs.targets.values() for file in one.model.files),
    ]
    types = {name: target.kind for name, target in inputs.targets.items()}
    return manifest.provenance.model_copy(
        update={"date": manifest.started.date(), "model_types": types, "files": tuple(files)}
    )


def _table_files(inputs: Inputs, executor: Executor) -> Iterator[AuditedFile]:
    """Hash the tables' files. Workers do that, except for the files that only the driver sees."""
    files = {
        split: [one for one in listed(source) if isinstance(one, File)]
        for split, source in inputs.sources.items()
    }
    checksums: dict[Location, str] = {}
    for done in executor.as_tasks(
        None, _checksums, _batches([file for own in files.values() for file in own])
    ):
        checksums |= done
    for split, own in files.items():
        folder = posixpath.commonpath([f"/{file.location.parent.path}" for file in own] or ["/"])
        for file in own:
            yield AuditedFile(
                role=split,
                name=posixpath.relpath(f"/{file.location.path}", folder),
                size=file.stamp[0],
                sha256=checksums.get(file.location) or file.sha256(),
            )


def _batches(files: Sequence[File]) -> Iterator[tuple[File, ...]]:
    batch: list[File] = []
    for file in files:
        batch.append(file)
        if len(batch) == _FILES_IN_A_TASK or sum(one.stamp[0] for one in batch) >= _BYTES_IN_A_TASK:
            yield tuple(batch)
            batch = []
    if batch:
        yield tuple(batch)


def _checksums(shared: None, files: Sequence[File]) -> dict[Location, str]:
    """Hash the files that this worker sees as the driver listed them."""
    seen = (file for file in files if file.location.is_file() and file.location.stamp() == file.stamp)
    return {file.location: file.sha256() for file in seen}
