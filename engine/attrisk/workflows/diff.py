"""`attrisk diff`: compare two finished runs, both what went in and what came out."""

from collections.abc import Iterator, Mapping
from typing import Any

from attrisk.errors import listing
from attrisk.formats.history import RunComparison
from attrisk.formats.manifest import Manifest
from attrisk.locations import Location
from attrisk.result import load
from attrisk.scoring.changes import compare
from attrisk.store.run_folder import RunFolder

# Data and models are compared by their hashes, so that moving a file is no change.
_NOT_SETTINGS = ("harden", "name", "data", "models", "shard_rows")


def diff(before: str, after: str) -> RunComparison:
    summaries = load(before).summary, load(after).summary
    old, new = (RunFolder(Location.of(folder)).manifest() for folder in (before, after))
    assert old is not None
    assert new is not None
    return compare(*summaries, inputs=list(_input_changes(old, new)))


def _input_changes(old: Manifest, new: Manifest) -> Iterator[str]:
    for split in _differing(old.data.records, new.data.records):
        was, now = old.data.records.get(split, 0), new.data.records.get(split, 0)
        yield f"The {split} records went from {was:,} to {now:,}."
    if old.data.label != new.data.label:
        yield f"The label went from {old.data.label!r} to {new.data.label!r}."
    if columns := old.data.changed_columns(new.data):
        yield f"The data differs in {listing(columns)}."
    if columns := sorted(old.data.columns.keys() ^ new.data.columns.keys()):
        yield f"Only one of the runs reads {listing(columns)}."
    is_comparable = old.data.hash_method == new.data.hash_method
    if not is_comparable:
        yield "The two releases hash differently, so a change in the data or a model does not show."
    for name in _differing(old.models, new.models):
        if not is_comparable and name in old.models and name in new.models:
            continue
        fate = "is new" if name not in old.models else "changed" if name in new.models else "has gone"
        yield f"The model {name!r} {fate}."
    if keys := _differing(_settings(old), _settings(new)):
        yield f"The spec differs in {listing(keys)}."
    for name in _differing(old.versions, new.versions):
        yield f"{name} went from {old.versions.get(name, 'none')} to {new.versions.get(name, 'none')}."


def _settings(manifest: Manifest) -> dict[str, Any]:
    kept = {key: value for key, value in manifest.spec.items() if key not in _NOT_SETTINGS}
    about_data = {f"data.{key}": manifest.spec["data"].get(key) for key in ("also_known", "person")}
    return {key: _without_blanks(value) for key, value in (kept | about_data).items()}


def _without_blanks(value: Any) -> Any:
    """Drop the keys that hold nothing, since an earlier release's spec may not have them at all."""
    if isinstance(value, dict):
        return {key: _without_blanks(one) for key, one in value.items() if one not in (None, [])}
    return [_without_blanks(one) for one in value] if isinstance(value, list) else value


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]
