"""The committed schemas are the generated ones, and real specs and runs fit them."""

import functools
import json
from pathlib import Path

import jsonschema
import pyarrow as pa
import pyarrow.dataset
import pydantic
import pytest

import attrisk
from attrisk.formats.tables import NUMERIC_LOG_COLUMNS
from attrisk.spec import loading as yaml_text
from attrisk.spec.loading import load_spec
from schemas.generate import schemas
from tests.analyses.membership.populations import write_files
from tests.support import ROOT, is_pinned

SPECS = [*sorted((ROOT / "jobs").glob("*.yaml")), *sorted((ROOT / "jobs/papers").glob("*.yaml"))]


def committed(name):
    return json.loads((ROOT / "schemas/v1" / name).read_text())


def in_any_pydantic(schema):
    """Without the keywords that some versions of pydantic write and others leave out."""
    if "const" in schema:
        schema.pop("enum", None)
    if schema.get("additionalProperties") is True:
        del schema["additionalProperties"]
    schema.pop("propertyNames", None)
    return schema


def test_the_committed_schemas_have_not_drifted():
    read = functools.partial(json.loads, object_hook=None if is_pinned(pydantic) else in_any_pydantic)
    folder = ROOT / "schemas"
    found = {str(path.relative_to(folder)): read(path.read_text()) for path in folder.rglob("*.json")}
    assert found == read(json.dumps(schemas())), "run `make schemas`"


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.name)
def test_each_ready_spec_loads_and_fits_the_schema(path):
    assert load_spec(path).models
    jsonschema.validate(yaml_text.parse_yaml(path.read_bytes(), path.name), committed("spec.schema.json"))


@pytest.mark.parametrize("wrong", [{"attacks": ["csmai"]}, {"subgroup": ["sex"]}])
def test_the_schema_refuses_a_misspelling(wrong):
    demo = yaml_text.parse_yaml((ROOT / "jobs/demo.yaml").read_bytes(), "demo")
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**demo, **wrong}, committed("spec.schema.json"))


@pytest.mark.parametrize("name", ["summary", "manifest", "proxies"])
def test_a_runs_json_files_fit(demo_run, name):
    stored = json.loads(Path(demo_run.folder, f"{name}.json").read_text())
    jsonschema.validate(stored, committed(f"{name}.schema.json"))


def test_a_runs_tables_have_the_stated_columns(demo_run, tmp_path):
    members = attrisk.run(write_files(tmp_path, "linear", 200), tmp_path / "run", executor="local")
    jsonschema.validate(
        json.loads((tmp_path / "run/summary.json").read_text()), committed("summary.schema.json")
    )
    for name, columns in committed("tables.json").items():
        run = members if name.startswith("membership") else demo_run
        stated = {one["name"].format(c=c): one["type"] for one in columns for c in range(2)}
        if name == "queries":  # these have no regressor
            stated = {
                one: kind for one, kind in stated.items() if one not in pa.schema(NUMERIC_LOG_COLUMNS).names
            }
        schema = pyarrow.dataset.dataset(Path(run.folder, name)).schema
        assert {field.name: str(field.type).removeprefix("large_") for field in schema} == stated
