"""Stage 4: write the attack set, shard by shard, and read it back for the attacks that train on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attrisk.analyses.attribute.attacks.declaration import cases
from attrisk.analyses.attribute.context import AttackContext, LogReader, ShardUnit
from attrisk.analyses.attribute.records import RecordView
from attrisk.core.arrays import Ints
from attrisk.core.errors import RunError
from attrisk.core.locations import Location
from attrisk.data.records import Records, Shard
from attrisk.data.table import ForShards
from attrisk.formats import tables
from attrisk.runtime.graph import Node, Step, ready
from attrisk.store.checkpoints import checked_content, with_checksum
from attrisk.store.run_folder import ATTACK_SETS, CHECKPOINTS, write_attempt
from attrisk.store.units import Done

AttackSetParts: TypeAlias = Sequence[Node[Mapping[Shard, Location | None]]]
"""Each gives some of the training split's shards, in order, with their attack sets' files."""

_SHARDS_IN_A_PART = 1_024


def attack_set_parts(context: AttackContext) -> AttackSetParts:
    """Lay out the writing of each training shard's Case 1 records.

    A large table has several parts, so that workers can read one back while the next is being committed.
    """
    view, logs = replace(context.view(()), people=None), context.logs(with_observed=False)
    logs = replace(logs, scenario=logs.scenario.without_probabilities())
    shared, shards = context.run.table.share((logs, view)), context.shards("train")
    return [
        Step(_write_part, context, view, shared, shards[start : start + _SHARDS_IN_A_PART])
        for start in range(0, len(shards), _SHARDS_IN_A_PART)
    ]


def no_attack_set(context: AttackContext) -> AttackSetParts:
    """Stand in for the attack set where no attack trains on it."""
    return [ready(dict.fromkeys(context.shards("train")))]


async def _write_part(
    context: AttackContext,
    view: RecordView,
    shared: ForShards[tuple[LogReader, RecordView]],
    shards: Sequence[Shard],
) -> Mapping[Shard, Location]:
    run, key = context.run, context.key_with(view)
    # `attack_sets/` has no column for the scenario, so only that of full knowledge lies there.
    folder = run.folder / (CHECKPOINTS if context.log.plan.unknown else ATTACK_SETS)
    what, files = f"the attack set of {context}", dict[Shard, Location]()
    units = [
        ShardUnit(what, shard, (folder / f"{context.file_stem(shard, key)}.parquet",)) for shard in shards
    ]
    pending = await run.reuse(units, lambda unit, found: {unit.shard: next(iter(found))}, files.update)
    await run.table.over_shards(
        run.executor,
        "attack set",
        shared,
        write_attack_set,
        pending,
        view.names,
        lambda done: files.update(done.value),
        run.commit,
    )
    return {shard: files[shard] for shard in shards}


def write_attack_set(
    shared: tuple[LogReader, RecordView], unit: ShardUnit, records: Records
) -> Done[dict[Shard, Location]]:
    """Write the records of a shard for which only one value makes the model right. It runs on a worker."""
    logs, view = shared
    audited = logs.join(view(records), unit.shard)
    values = cases(audited.known)[1]
    part: dict[str, tables.ColumnData] = {
        "model": logs.scenario.model,
        "sensitive": logs.scenario.sensitive,
        "row": audited.rows[values >= 0],
        "value": (values[values >= 0], view.secret.values),
    }
    content = tables.encode(tables.ATTACK_SET_COLUMNS, [part])
    file = with_checksum(unit.places[0], content)
    return Done({unit.shard: file}, [write_attempt(logs.folder, file, content)])


def read_attack_set(file: Location, rows: Ints, values: Sequence[str]) -> Ints:
    """Look some rows up in a shard's attack set. Gives each one's value, or -1 if it is not in the set."""
    if (content := checked_content(file)) is None:
        raise RunError(f"The attack set {file} is damaged. Run the same command again to mend it.")
    table = pq.ParquetFile(pa.BufferReader(content), read_dictionary=["value"]).read(
        ["row", "value"], use_threads=False
    )
    places = np.searchsorted(members := table["row"].to_numpy(), rows)  # the set is in row order
    is_member = np.append(members, -1)[places] == rows
    texts = table["value"].take(pa.array(places, mask=~is_member)).cast(pa.string())
    return np.asarray(pc.index_in(texts, pa.array(values, pa.string())).fill_null(-1))
