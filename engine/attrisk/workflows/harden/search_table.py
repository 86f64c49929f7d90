"""The table that the search sees: the training split alone, cut into a part to fit on and one to test on."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from attrisk import seeds
from attrisk.arrays import Bools, Ints, first_places
from attrisk.data.names import match
from attrisk.data.people import PersonKey, row_hashes
from attrisk.data.records import Records
from attrisk.pipeline.load import InMemory, Inputs, load_inputs, plain_entry
from attrisk.report.progress import Progress
from attrisk.spec.audit import AuditSpec
from attrisk.targets.classes import Classes

FEWEST_RECORDS = 150
_FITTED_SHARE = 2 / 3
_RARELY_ALIKE = 0.02  # the share of records that would equal another by chance


def search_inputs(inputs: Inputs) -> Inputs:
    """Stage the two parts from what has been read already, with the original bound to them."""
    table, (original,) = inputs.table, inputs.targets.values()
    split = inputs.spec.data.split
    names = [name for name in table.columns if not (split and match(name, [split.column]))]
    fitted, tested = _cut(inputs)
    in_memory = InMemory(
        {"train": table.excerpt(fitted, names), "holdout": table.excerpt(tested, names)},
        {original.name: original.model},
    )
    found = load_inputs(_spec_for(inputs, names), in_memory, Progress(quiet=True))
    return replace(found, warnings=())


def narrowing(search: Inputs, whole: Inputs) -> float:
    """Estimate how wide the confirming audit's intervals will be, as a share of the search's."""
    variances = [sum(1 / size for size in one.table.sizes.values()) for one in (whole, search)]
    return float(np.sqrt(variances[0] / variances[1]))


def _cut(inputs: Inputs) -> tuple[Bools, Bools]:
    """Deal the people into the two parts. Every class is fitted on, and a large table is sampled."""
    table, spec, (original,) = inputs.table, inputs.spec, inputs.targets.values()
    people = _people(inputs)
    draws = seeds.uniform(spec.seed, "search", people) * max(1, table.sizes["train"] / spec.sample)
    is_fitted = draws < _FITTED_SHARE
    if isinstance(original.task, Classes):
        classes = original.task.of_labels(
            table.read_shards(table.blocks(["train"]), [inputs.label])[inputs.label]
        )
        lacking = np.flatnonzero(~np.isin(classes, classes[is_fitted]))
        is_fitted |= np.isin(people, people[lacking[np.unique(classes[lacking], return_index=True)[1]]])
    return is_fitted, ~is_fitted & (draws < 1)


def _people(inputs: Inputs) -> Ints:
    """Give each training record its person's first row. Copies are one person's, if chance makes few."""
    table, (original,) = inputs.table, inputs.targets.values()
    names = [inputs.person] if inputs.person else [*original.inputs, inputs.label]
    records = table.read_shards(table.blocks(["train"]), names)
    if not inputs.person and _alike_by_chance(records) > _RARELY_ALIKE:
        return records.rows
    codes = pd.factorize(PersonKey.of(table, names)(records))[0]
    return np.asarray(first_places(codes)[codes])


def _alike_by_chance(records: Records) -> float:
    random = np.random.default_rng(0)
    mixed = records.replace({name: random.permutation(encoded) for name, encoded in records.columns.items()})
    return float(pd.Index(row_hashes(mixed)).duplicated().mean())


def _spec_for(inputs: Inputs, names: list[str]) -> AuditSpec:
    """Keep the spec's attackers and limits. Proxies are sought again: the holdout helped to find them."""
    spec, (original,) = inputs.spec, inputs.targets.values()
    data, proxies = spec.data, spec.proxies
    signed = [
        one for one in inputs.flagged if any(one.name == risk.sensitive for risk in spec.policy.accepted)
    ]
    found = [plain_entry(inputs.table, one.name) for one in (*inputs.secrets[len(spec.sensitive) :], *signed)]
    seeking = {
        "exclude": tuple(name for name in proxies.exclude if match(name, names)),
        "overrides": {name: own for name, own in proxies.overrides.items() if match(name, names)},
    }
    reading: dict[str, Any] = {
        "holdout": data.train,
        "split": None,
        "as_text": tuple(name for name in data.as_text if match(name, names)),
        "dates": tuple(name for name in data.dates if match(name, names)),
        "replace": {name: pairs for name, pairs in data.replace.items() if match(name, names)},
    }
    entry = original.model.spec
    accepted = tuple(risk.model_copy(update={"model": None}) for risk in spec.policy.accepted)
    return spec.model_copy(
        update={
            "data": data.model_copy(update=reading),
            "models": {original.name: entry.model_copy(update={"inputs": entry.inputs or original.inputs})},
            "sensitive": (*spec.sensitive, *found),
            "private": spec.private if proxies.attack else (),
            "proxies": proxies.model_copy(update=seeking),
            "sweep": False,
            "policy": spec.policy.model_copy(update={"accepted": accepted}),
        }
    )
