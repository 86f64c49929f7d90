"""Hash everything that an audit's result depends on, without loading a model or parsing a table."""

from datetime import UTC, datetime

from attrisk import __version__
from attrisk.core import seeds
from attrisk.core.locations import Location
from attrisk.data.sources import File, listed
from attrisk.formats.manifest import MODEL_LIBRARIES, installed_versions, result_versions
from attrisk.formats.summary import METHOD
from attrisk.models.loading import model_file_digest
from attrisk.spec.audit import AuditSpec
from attrisk.store.run_folder import RunFolder


def fingerprint(spec: AuditSpec) -> str | None:
    """Hash a spec, its files, and which of its accepted risks have lapsed.

    Returns None if a model can change with no file to show it: an endpoint, a function or imported code.
    """
    models = [model_file_digest(entry) for entry in spec.models.values()]
    functions = [*(one.recompute for one in spec.sensitive), *(one.trainer for one in spec.models.values())]
    if None in models or spec.imports or any(functions):
        return None
    tables = [
        [one for one in listed(source) if isinstance(one, File)]
        for source in (spec.data.train, spec.data.holdout)
        if source is not None
    ]
    contents = [[(str(file.location), file.sha256()) for file in files] for files in tables]
    holding = [risk.holds_on(datetime.now(UTC).date()) for risk in spec.policy.accepted]
    settings = spec.what_decides()
    versions = __version__, METHOD, result_versions(), installed_versions(*MODEL_LIBRARIES)
    return seeds.digest(versions, settings, models, contents, holding)


def is_pinned(run: Location) -> bool:
    """Tell whether a fingerprint stands for a run. Only loading a model shows that it calls other code."""
    manifest = RunFolder(run).manifest()
    return manifest is not None and not manifest.unpinned
