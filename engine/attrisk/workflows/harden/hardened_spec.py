"""Write the spec with which `attrisk run` audits the hardened model again."""

from pathlib import Path
from typing import Any

import yaml

from attrisk.spec.audit import AuditSpec
from attrisk.spec.functions import FUNCTION_NAME
from attrisk.spec.model import ModelSpec
from attrisk.store.run_folder import REPORT
from attrisk.targets.saving import SavedModel


def hardened_spec(spec: AuditSpec, saved: SavedModel, original: ModelSpec) -> bytes | None:
    """Point a spec at the saved model; None if it has something that only lives in memory."""
    given = spec.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"harden", "data"})
    given = {"data": spec.data.model_dump(mode="json", exclude_defaults=True), **given}
    (entry,) = given["models"].values()
    entry["path"] = saved.name
    (model,) = spec.models.values()
    if callable(model.trainer) and isinstance(original.trainer, str):
        entry["trainer"] = original.trainer  # the file keeps no settings, so the user's own must be changed
    if saved.is_pickle_instead:
        given["trust_pickle"] = True
    if spec.imports:
        given["imports"] = [_beside(spec, module) for module in spec.imports]
    owners: list[tuple[dict[str, Any], str]] = [(one, "recompute") for one in given.get("sensitive", ())]
    for owner, key in [*owners, (entry, "trainer")]:
        module, _, function = owner.get(key, "").rpartition(":")
        if module and FUNCTION_NAME.fullmatch(moved := f"{_beside(spec, module)}:{function}"):
            owner[key] = moved
    text = yaml.safe_dump(given, sort_keys=False, allow_unicode=True)
    if "trainer" in entry:
        text = f"# Its `trainer` must train the hardened model, not the original. See {REPORT}.\n{text}"
    return None if "memory://" in text else text.encode()


def _beside(spec: AuditSpec, module: str) -> str:
    """Give a module's whole path if it lies beside the original spec, since the new one lies elsewhere."""
    file = Path(spec.folder or ".", module if module.endswith(".py") else f"{module}.py")
    return str(file) if file.is_file() else module
