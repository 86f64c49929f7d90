"""A summary that was stored without rulings gets those that its audit would get now."""

import pytest

from attrisk.analyses.migration import with_rulings
from attrisk.policy.remedies import hardening_advice
from tests.analyses.attribute.support import codebook_of, planted
from tests.policy.support import codes, membership_of, membership_summary, summary_of

SUMMARIES = {
    "no-subgroups": lambda: summary_of(
        planted(4_000, codebook=codebook_of(2, ())), max_subgroup_exposure=0.4
    ),
    "limit-at-chance": lambda: membership_summary(membership_of(), max_membership=0.01),
}


@pytest.mark.parametrize("code", SUMMARIES)
def test_a_limit_that_no_other_model_would_meet_keeps_its_own_remedy(code):
    summary = SUMMARIES[code]()
    checks = [one.model_copy(update={"doubts": ()}) for one in summary.policy.checks]
    stored = {"rulings": (), "policy": summary.policy.model_copy(update={"checks": checks})}
    (ruling,) = with_rulings(summary.model_copy(update=stored)).rulings
    assert codes(ruling.remedies) == codes(summary.rulings[0].remedies) == [code]
    assert not hardening_advice(summary)
