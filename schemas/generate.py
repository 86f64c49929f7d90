"""Generate `schemas/`: JSON Schema for the spec and the JSON files, and the columns of each table."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.formats import tables
from attrisk.formats.hardening import Hardening
from attrisk.formats.manifest import FORMAT_VERSION, Manifest
from attrisk.formats.proxies import Proxies
from attrisk.formats.summary import Summary
from attrisk.formats.tables import METRICS_COLUMNS
from attrisk.spec.audit import AuditSpec

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def schemas() -> dict[str, Any]:
    """Each file's content, by its path below `schemas/`."""
    stored: dict[str, type[BaseModel]] = {
        "summary": Summary,
        "manifest": Manifest,
        "proxies": Proxies,
        "harden": Hardening,
    }
    documents = {"spec": _spec(), **{name: model.model_json_schema() for name, model in stored.items()}}
    files = {f"{name}.schema.json": {"$schema": _DIALECT, **schema} for name, schema in documents.items()}
    files["tables.json"] = {
        "queries": _columns(pa.schema([*tables.LOG_COLUMNS, *tables.NUMERIC_LOG_COLUMNS])),
        "attack_sets": _columns(tables.ATTACK_SET_COLUMNS),
        "guesses": _columns(tables.GUESS_COLUMNS),
        "metrics.parquet": [{"name": name, "type": kind} for name, kind in METRICS_COLUMNS.items()],
        "risk.parquet": _columns(tables.RISK_COLUMNS),
        "membership_answers": _columns(tables.MEMBERSHIP_ANSWER_COLUMNS),
        "membership_risk.parquet": _columns(tables.MEMBERSHIP_RISK_COLUMNS),
    }
    return {f"v{FORMAT_VERSION}/{name}": content for name, content in files.items()}


def _spec() -> dict[str, Any]:
    """With the short forms that the spec's validators accept, which pydantic cannot see."""
    schema = AuditSpec.model_json_schema()
    for name in ("ModelSpec", "SensitiveSpec"):
        schema["$defs"][name] = {"anyOf": [{"type": "string"}, schema["$defs"][name]]}
    keys = schema["properties"]
    keys["attacks"]["anyOf"][0]["items"] = {"enum": list(ATTACKS)}
    keys["attacks"]["anyOf"].append({"enum": list(ATTACKS)})
    keys["membership"]["anyOf"].insert(0, {"type": "boolean"})
    for listed in (
        keys["imports"],
        keys["sensitive"],
        keys["private"],
        keys["subgroups"],
        keys["unknown"]["items"],
    ):
        one = listed.pop("items")
        listed["anyOf"] = [{"type": listed.pop("type"), "items": one}, one]
    return schema


def _columns(schema: pa.Schema) -> list[dict[str, str]]:
    return [
        {"name": one.name, "type": str(one.type), "meaning": one.metadata[b"meaning"].decode()}
        for one in schema
    ]


def write_schemas(folder: Path) -> None:
    for name, content in schemas().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    write_schemas(Path(__file__).parent)
