"""Build `metrics.parquet`: every metric of every attack, overall and in each group, small groups included."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Floats
from attrisk.formats.tables import METRICS_COLUMNS
from attrisk.scoring.counts import Breakdown, groupings_of
from attrisk.scoring.finding_inputs import Evidence
from attrisk.scoring.intervals import mcc_interval
from attrisk.scoring.metrics import rates

MetricRows: TypeAlias = dict[str, Array]
"""Some rows of the table, by column."""


def metric_rows(evidence: Sequence[Evidence]) -> list[MetricRows]:
    """Compute a row for each scenario, split, attack and group with records. Each interval stands alone."""
    return [part for scenario in evidence for part in _parts(scenario, evidence)]


def metrics_table(parts: Sequence[MetricRows]) -> pd.DataFrame:
    if not parts:
        return pd.DataFrame(columns=list(METRICS_COLUMNS)).astype(METRICS_COLUMNS)
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in METRICS_COLUMNS})


def _parts(scenario: Evidence, evidence: Sequence[Evidence]) -> Iterator[MetricRows]:
    full = next(other for other in evidence if other.key == scenario.key and not other.unknown)
    for split, counts in scenario.counts.items():
        if not counts.attacks:
            continue
        group_by, group, breakdowns, answered = [""], [""], [counts.overall], [full.counts[split].overall]
        for grouping in groupings_of(scenario.codebook):
            if (breakdown := counts.by.get(grouping.name)) is not None:
                group_by += [grouping.name] * len(grouping)
                group += map(grouping.group, range(len(grouping)))
                breakdowns.append(breakdown)
                # The cases differ between scenarios; every other group holds the same records in each.
                source = counts if grouping.kind == "case" else full.counts[split]
                answered.append(source.by[grouping.name])
        sizes = np.concatenate([breakdown.sizes for breakdown in breakdowns])
        kept = np.flatnonzero(sizes)
        case_one_right = np.concatenate([_or_nan(part.case_one_right, part) for part in breakdowns])
        by_group = {
            "group_by": np.array(group_by, object)[kept],
            "group": np.array(group, object)[kept],
            "n": np.ceil(sizes[kept].round(1)).clip(1).astype(np.int64),
            "target_accuracy": np.concatenate([part.accuracy for part in answered])[kept],
            "target_error": np.array(
                [part.error(group) for part in answered for group in range(len(part.population))], float
            )[kept],
            "case_1_right": case_one_right[kept],
            "exact": np.full(len(kept), scenario.exact),
        }
        for attack in counts.attacks:
            names = {
                "model": scenario.model,
                "sensitive": scenario.sensitive,
                "unknown": "+".join(sorted(scenario.unknown)),
                "split": split,
                "attack": attack,
            }
            tables = np.concatenate([breakdown.confusions[attack] for breakdown in breakdowns])[kept]
            ties = np.concatenate([breakdown.ties[attack] for breakdown in breakdowns])[kept]
            yield {
                **{column: np.full(len(kept), name, object) for column, name in names.items()},
                **by_group,
                **_metrics(tables, scenario.codebook.positive),
                "tied": ties / sizes[kept],
            }


def _metrics(tables: Floats, positive: int | None) -> dict[str, Array]:
    intervals = map(mcc_interval, tables)
    mcc = np.array([[np.nan] * 3 if one is None else [one.value, *one.bounds()] for one in intervals])
    columns = dict(zip(("mcc", "mcc_low", "mcc_high"), mcc.reshape(-1, 3).T, strict=True))
    for name, rate in vars(rates(tables, positive)).items():
        columns |= {name: rate.value, f"{name}_low": rate.low, f"{name}_high": rate.high}
    return columns


def _or_nan(counts: Floats | None, breakdown: Breakdown) -> Array:
    return np.full(len(breakdown.population), np.nan) if counts is None else counts.astype(float)
