"""Hash everything that an audit's result depends on, without loading a model or parsing a table."""

from datetime import UTC, datetime
from typing import Any

from attrisk import __version__
from attrisk.core import seeds
from attrisk.data.sources import File, listed
from attrisk.formats.summary import METHOD
from attrisk.models.loading import model_file_digest
from attrisk.spec.audit import AuditSpec

_UNHASHED = {"ca_file", "headers", "headers_env", "token_file", "trainer"}
"""Keys that no spec with a fingerprint sets. Stored fingerprints lack them, and must still match."""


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
    unused: dict[str, Any] = {} if spec.membership else {"membership": True, "policy": {"max_membership"}}
    unused |= {"models": {"__all__": _UNHASHED}, "harden": True}
    settings = spec.model_dump(mode="json", exclude=unused)
    return seeds.digest(__version__, METHOD, settings, models, contents, holding)
