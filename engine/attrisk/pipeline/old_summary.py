"""Hold an audit's findings against the policy, and gather the warnings of all stages."""

from collections.abc import Iterator, Mapping

from attrisk.analyses.attribute.analysis import Audited
from attrisk.analyses.attribute.planning import FindingPlan
from attrisk.formats.summary import Provenance, StoredInModel, Summary
from attrisk.pipeline.plan import AuditPlan
from attrisk.pipeline.summary import summarise


def summarise_audit(plan: AuditPlan, audited: Audited, provenance: Provenance) -> Summary:
    spec, warnings = plan.inputs.spec, list(plan.warnings)
    for planned, scored in zip(plan.findings, audited.findings, strict=True):
        warnings += [*_warnings(plan, planned, scored.finding.left_out), *scored.warnings]
    of_scenarios = {queries.hash for queries in plan.queries}
    swept = [log.querying for name, log in audited.logs.items() if name not in of_scenarios]
    return summarise(
        spec.name,
        [scored.finding for scored in audited.findings],
        spec.policy,
        provenance,
        own_limits={planned.secret.name: planned.subject.limits for planned in plan.findings},
        all_right=audited.all_right,
        warnings=warnings,
        other_queries=[*swept, *(one.querying for one in audited.membership if one.querying)],
        feeds=plan.feeds,
        membership=[one.membership for one in audited.membership],
        stored=[
            StoredInModel(model=name, **vars(found))
            for name, target in plan.inputs.targets.items()
            for found in target.model.adapter.stored_records()
        ],
    )


def _warnings(plan: AuditPlan, planned: FindingPlan, left_out: Mapping[str, int]) -> Iterator[str]:
    subject, sizes = planned.subject, plan.inputs.table.sizes
    yield from (giveaway.warning for giveaway in subject.giveaways)
    if subject.people and not plan.inputs.person:
        yield "The training split repeats many records, so equal records count as one person."
    if subject.blank_of:
        return
    name = subject.secret.name
    has_blank = any(one.target is planned.target and one.subject.blank_of == name for one in plan.findings)
    why_not = "" if planned.gaps else ", since few lack it or the model cannot tell"
    blanks = "is a finding of its own" if has_blank else f"is not attacked{why_not}"
    causes = {
        "train": f"it or the label is missing. Whether a person has a value at all {blanks}.",
        "holdout": "it or the label is missing, or their value occurs in no training record.",
    }
    for split, size in sizes.items():
        if count := left_out[split]:
            records = f"{count:,} of the {size:,} {split} records"
            yield f"{records} were left out for {name!r}: {causes[split]}"
