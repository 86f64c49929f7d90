"""Estimates from attacks that were run again with one thing changed."""

from collections.abc import Sequence

from attrisk.scoring.counts import confusion
from attrisk.scoring.evidence import Evidence, Trial
from attrisk.scoring.findings import CurvePoint, SweepPoint, WhatIf
from attrisk.scoring.intervals import Spread, estimate, shown_mcc, strongest


def what_ifs(evidence: Evidence, attacks: Sequence[str]) -> tuple[WhatIf, ...]:
    found = []
    for change, trial in evidence.what_ifs.items():
        spreads = {name: spread for name, spread in _spreads(trial, evidence).items() if name in attacks}
        exposure = strongest(spreads, len(spreads), evidence.unknown, trial.exact)
        found.append(WhatIf(change=change, exposure=exposure))
    return tuple(found)


def sweep(evidence: Evidence) -> tuple[SweepPoint, ...]:
    return tuple(
        SweepPoint(attack=attack, hidden=hidden, mcc=estimate(spread), exact=trial.exact)
        for hidden, trial in sorted(evidence.sweep.items(), key=lambda item: len(item[0]))
        for attack, spread in _spreads(trial, evidence).items()
    )


def imputation_curve(evidence: Evidence) -> tuple[CurvePoint, ...]:
    return tuple(
        CurvePoint(labelled=labelled, mcc=estimate(spread))
        for labelled in sorted(evidence.curve)
        for spread in _spreads(evidence.curve[labelled], evidence).values()
    )


def _spreads(trial: Trial, evidence: Evidence) -> dict[str, Spread | None]:
    values = len(evidence.layout.values)
    return {name: shown_mcc(confusion(trial.truth, guess, values)) for name, guess in trial.guesses.items()}
