"""The evidence in a model's file: whole records, the share of members that it names, and unread parts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from attrisk.analyses.membership.evidence import share_figures
from attrisk.analyses.model_file.game import NAMES
from attrisk.core.limits import FALSE_POSITIVES
from attrisk.formats.summary import AnyVerdict, Check, FileAudit, Membership, Remedy, Share, StoredInModel
from attrisk.policy.doubts import doubt
from attrisk.policy.gate import Evidence, Explanation, Figure
from attrisk.policy.remedies import framed, remedy
from attrisk.spec.audit import AuditSpec
from attrisk.spec.policy import LimitName

_SUBJECT = "who was in its training data"


def served_evidence(model: str, stored: Sequence[StoredInModel]) -> Evidence:
    """Say that a decision holds only while nobody gets the file."""
    code = "stores-records" if any(one.kind == "records" for one in stored) else "service"
    return Evidence("file", model, _SUBJECT, doubts=[doubt(code, names=[model])], asks_model=False)


def file_evidence(
    audited: FileAudit, stored: Sequence[StoredInModel], spec: AuditSpec, queried: Membership | None
) -> Evidence | None:
    """Gather the evidence in a file, if there is any. `queried` is what attacks on its answers find."""
    if audited.release == "service":
        return served_evidence(audited.model, stored)
    whole = [
        Figure("identifiable", "max_stored_records", one.sentence, says=one.sentence)
        for one in stored
        if one.kind == "records"
    ]
    unread = [doubt("file-unread", problem=one.sentence) for one in stored if one.kind == "unread"]
    limits: dict[LimitName, float] = {"max_stored_records": 0} if spec.is_gated and (whole or unread) else {}
    limits |= spec.policy.membership_limits if audited.found else {}
    if not (figures := [*whole, *_shares(audited, limits, queried)]) and not unread:
        return None

    def mends(verdict: AnyVerdict, check: Check | None, checks: Sequence[Check]) -> Iterator[Remedy]:
        yield remedy("scrub")
        if columns := [name for one in stored if one.kind == "values" for name in one.columns]:
            yield framed(remedy("leave-out", columns=list(dict.fromkeys(columns))), "If that fails,")

    def explain(verdict: AnyVerdict) -> Explanation:
        if verdict == "identifiable":
            meaning = "Whoever gets the file can tell some of those people from others, with no query."
            return Explanation(meaning, "Its file shows who was in its training data.")
        if verdict == "none-detected":
            return Explanation("Its file names hardly anybody.", first=[f"{figures[0].clause}."])
        return Explanation("The evidence neither shows that its file names people nor rules that out.")

    records = audited.found.members if audited.found else 0
    return Evidence(
        "file", audited.model, _SUBJECT, figures, unread, limits, None, records, False, explain, mends
    )


def _shares(
    audited: FileAudit, limits: dict[LimitName, float], queried: Membership | None
) -> Iterator[Figure]:
    """Give the shares that the file names, and what an attacker finds who has its answers too."""
    if not ((found := audited.found) and (own := found.tpr)):
        return
    overall, *groups = share_figures(found, " on its file", limits.get("max_group_membership", 1))
    yield overall
    # Equations give everybody a score, so a small group's figure is noise unless the attack works at all.
    if own.low <= FALSE_POSITIVES and any(one.attack != NAMES for one in found.attacks):
        groups = [replace(one, must_be_bounded=False, clear=1) for one in groups]
        groups.append(replace(overall, limit="max_group_membership", says=None))
    yield from groups
    # Equations find much the same people as queries do. Names find others.
    beyond = max((one.tpr.low for one in found.attacks if one.attack == NAMES), default=0) - FALSE_POSITIVES
    if queried and queried.tpr and beyond > 0 and own.high < queried.tpr.high + beyond:
        value, high = (min(one + beyond * (1 - one), 1) for one in (queried.tpr.value, queried.tpr.high))
        both = Share(value=max(value, own.value), low=min(own.low, value), high=max(high, own.high))
        clause = f"With its file and its answers together an attacker may find {both} of the members"
        yield replace(overall, clause=clause, measured=both, says=None)
