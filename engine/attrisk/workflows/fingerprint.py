"""Hash everything that an audit's result depends on, without loading a model or parsing a table."""

import hashlib

from attrisk import __version__, seeds
from attrisk.data.sources import File, listed
from attrisk.locations import Location
from attrisk.spec.audit import AuditSpec
from attrisk.targets.loading import model_file_digest


def fingerprint(spec: AuditSpec) -> str | None:
    """Hash a spec and its files.

    Returns None if a model can change with no file to show it: an endpoint, a function or imported code.
    """
    models = [model_file_digest(entry) for entry in spec.models.values()]
    if None in models or spec.imports:
        return None
    tables = [
        [one.location for one in listed(source) if isinstance(one, File)]
        for source in (spec.data.train, spec.data.holdout)
        if source is not None
    ]
    contents = [[(str(file), _digest(file)) for file in files] for files in tables]
    return seeds.digest(__version__, spec.model_dump(mode="json"), models, contents)


def _digest(file: Location) -> str:
    with file.open() as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
