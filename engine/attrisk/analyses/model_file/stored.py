"""Search a model's file for whole training records."""

import functools
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from attrisk.analyses.audit import Audit
from attrisk.analyses.model_file.game import views_of
from attrisk.analyses.recipe.analysis import MOST_CELLS, MOST_RECORDS
from attrisk.contents.reading import Contents, Place, contents_of
from attrisk.contents.records import may_hold_records, stored_records
from attrisk.contents.views import Views
from attrisk.core.arrays import Ints, distinct
from attrisk.data.gathering import Gathered, labelled
from attrisk.data.records import Records, Shard
from attrisk.data.sampling import Sample
from attrisk.data.table import Table
from attrisk.feed.converter import InputConverter
from attrisk.feed.readings import as_in_table
from attrisk.feed.target import Target
from attrisk.formats.summary import StoredInModel
from attrisk.models.loading import Released
from attrisk.models.pickling import Packed, state_digest
from attrisk.references.refitting import beyond_the_limit, fit_needs
from attrisk.runtime.graph import Step
from attrisk.runtime.pool import Shared
from attrisk.store.units import Checkpointed, RunContext

_SAMPLED = "tables that were set against only a sample of so many records, as it has no `resources.memory`"
_UNMATCHED = "an entry for each training record, in an order that is not the table's"


async def stored_in(run: RunContext, audit: Audit, target: Target) -> list[StoredInModel]:
    """List the parts that hold records, and those that cannot be looked into."""
    table, model, released = audit.table, target.name, target.model.released
    sizes = {table.sizes["train"], sum(table.sizes.values())}
    if not may_hold_records(contents := contents_of(released), sizes):
        return list(_unread(model, contents.unread))
    names, size = list(table.columns), table.sizes["train"]
    # A sample would miss a few stored records, so it cannot clear a release.
    is_decisive = audit.spec.is_gated and audit.release_of(target) == "file"
    if not is_decisive or beyond_the_limit(target, size * len(names)):
        size = min(size, MOST_RECORDS, MOST_CELLS // len(names))
    converters, others = target.converters, other_columns(table, target, names)
    packed = Packed(model, target.model.code, (released.model, released.other_files))

    def found(records: Records) -> list[StoredInModel]:
        own = contents_of(Released(*packed.open()))
        return list(_parts_with_records(model, own, views_of(own, converters, others, records), sizes))

    async def sought() -> Shared[Records]:
        join = functools.partial(labelled, table.columns[audit.label])
        if size == table.sizes["train"]:
            gathered = Gathered.of(table, ["train"], names, join)
        else:
            sample = Sample.of(table, ["train"], size).records(names)
            gathered = Gathered.of_read([(Shard("train", 0, len(sample)), sample)], join)
        return gathered.shared(
            lambda records: records, fit_needs(target, size * len(names)), holds_model=True
        )

    given = "stored", model, target.key, file_digest(target), list(table.columns.values()), size
    parts = await Checkpointed(run, "file", f"the records in the file of {model}", given, Step(sought), found)
    if is_decisive and size < table.sizes["train"]:
        return [*parts, StoredInModel(model=model, part="the file", kind="unread", what=_SAMPLED)]
    return parts


def other_columns(table: Table, target: Target, names: Iterable[str]) -> list[InputConverter]:
    """Spell the columns that a model does not take as the table does."""
    taken = {one.column.name for one in target.converters}
    return [as_in_table(table.columns[name]) for name in names if name not in taken]


def file_digest(target: Target) -> str:
    """Name all that a model's file holds, or would."""
    if target.model.spec.path:
        return target.digest
    return state_digest(target.model.released.model) or uuid.uuid4().hex


def _parts_with_records(
    model: str, contents: Contents, views: Views, sizes: Collection[int]
) -> Iterator[StoredInModel]:
    unread = list(contents.unread)
    found: dict[str, list[tuple[str, Ints]]] = defaultdict(list)
    for one in stored_records(contents, views, sizes):
        if one.records is None:
            unread.append((one.place, _UNMATCHED))
        else:
            found[one.place.part].append((one.place.attribute, one.records))
    for part, own in found.items():
        attributes, places = zip(*own, strict=True)
        count, within = len(distinct(np.concatenate(places))), sorted(set(attributes) - {""})
        yield StoredInModel(model=model, part=part, kind="records", count=count, attributes=within)
    yield from _unread(model, [(place, what) for place, what in unread if place.part not in found])


def _unread(model: str, unread: Iterable[tuple[Place, str]]) -> Iterator[StoredInModel]:
    for part, (place, what) in {place.part: (place, what) for place, what in unread}.items():
        within = [place.attribute] * bool(place.attribute)
        yield StoredInModel(model=model, part=part, kind="unread", attributes=within, what=what)
