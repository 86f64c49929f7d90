"""Search the ladders for the most useful candidate that should meet the policy. It never sees the holdout.

Fitting is cheap beside auditing, so every rung is fitted. A rung that a stricter one beats in usefulness is
dropped, and the rest are bisected with audits. Leaving out columns and coarser answers change what the model
takes or gives, so they are tried only if stricter settings fail, cost something, or leave no second chance.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from attrisk.formats.hardening import Prospect
from attrisk.formats.summary import Check, Estimate
from attrisk.hardening.changes import Candidate, CoarserAnswers, ladder_of
from attrisk.hardening.trials import Trials
from attrisk.hardening.usefulness import Replicates, jackknife_estimate
from attrisk.models.recipe import unpooled
from attrisk.spec.harden import HardenSpec

ORIGINAL = Candidate()
_MOST_STRICTER = 2
# Both are shares of the best model's lead over a constant answer.
LEAST_SKILL = 0.1
_LEAST_GAIN = 0.02


@dataclass
class Search:
    """One search, with all the candidates that it has measured."""

    trials: Trials
    spec: HardenSpec
    narrowing: float
    """How wide the confirming audit's intervals will be, as a share of the search's."""
    constant: Replicates
    """The score of answering everybody alike."""
    candidates: list[Candidate] = field(default_factory=list)
    audited: set[str] = field(default_factory=set)
    """The keys of those that it has audited. An earlier run may have audited others, which must not count."""
    is_cut_short: bool = False
    """The budget ran out before the search had ended."""

    def shortlist(
        self,
        rungs: Sequence[Mapping[str, Any]],
        listed: Sequence[Candidate],
        inputs: Sequence[str],
        coarser: CoarserAnswers | None,
    ) -> list[Candidate]:
        """Search, and give the candidate to confirm, followed by safer ones in case it fails."""
        self._measure([ORIGINAL, *listed])
        rungs = self._pooled_where_possible(rungs)
        self._measure(stricter := ladder_of(rungs, ORIGINAL)[1:])
        self._audit([ORIGINAL, *(one for one in listed if self._is_affordable(one))])
        self._bisect([stricter])
        if not self._are_settings_enough():
            leaking = self._leaking()
            bases = [Candidate(without=leaking)] if 0 < len(leaking) < len(inputs) else []
            bases += [Candidate(answers=coarser)] if coarser else []
            ladders = [ladder_of(rungs, base) for base in bases]
            own = [one for one in listed if one.settings and not one.without and one.settings not in rungs]
            ladders += [[replace(base, settings=one.settings)] for base in bases for one in own]
            self._measure([one for ladder in ladders for one in ladder])
            self._bisect(ladders)
        if (first := self._best() or self._closest()) is None:
            return []
        self._audit_above(first)
        return [*self._better_but_unclear(first), first, *self._fallbacks(first)][: 1 + _MOST_STRICTER]

    def without(self, candidate: Candidate, columns: Sequence[str]) -> list[Candidate]:
        """Give a candidate without some columns, unless it lacks them already or cannot do without."""
        other = replace(candidate, without=tuple(columns), title=None)
        if other.name in (one.name for one in self.candidates) or candidate.trainer:
            return []
        self._measure([other])
        return [other] if self._is_affordable(other) else []

    def prospect(self, candidate: Candidate) -> Prospect:
        """Say what the search expects of a candidate."""
        trial = self.trials[candidate]
        if trial.problem or not self._has_skill(candidate):
            return "unusable"
        if candidate.key not in self.audited:
            return "not-audited" if self._is_affordable(candidate) else "too-costly"
        if any(check.outcome == "breached" for check in trial.checks):
            return "leaks"
        return "promising" if all(map(self._should_be_met, trial.checks)) else "unclear"

    def _pooled_where_possible(self, rungs: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        """Take the pooling out of each rung that cannot be fitted with it, or that loses too much."""
        self.trials.measure(pooled := ladder_of(rungs, ORIGINAL)[1:])
        return [one.settings if self._is_affordable(one) else unpooled(one.settings) for one in pooled]

    def _are_settings_enough(self) -> bool:
        """Tell whether the best so far costs next to nothing, and has a stricter one to fall back on."""
        if (best := self._best()) is None:
            return False
        most = max(self._adjusted_score(one) for one in self.candidates if self._is_affordable(one))
        if most - self._adjusted_score(best) > _LEAST_GAIN * self._lead().value:
            return False
        self._audit_above(best)
        return any(self.prospect(one) == "promising" for one in self._fallbacks(best))

    def _measure(self, candidates: Sequence[Candidate]) -> None:
        self.trials.measure(candidates)
        self.candidates += candidates

    def _audit(self, candidates: Sequence[Candidate]) -> bool:
        """Audit as many as the budget allows, and tell whether that was any."""
        allowed = candidates[: self.spec.budget - len(self.audited)]
        self.trials.audit(allowed)
        self.audited.update(one.key for one in allowed)
        return bool(allowed)

    def _bisect(self, ladders: Sequence[Sequence[Candidate]]) -> None:
        """Bisect some ladders side by side. One waits while another's next rung could beat all of its own."""
        while still_open := [rungs for ladder in ladders if (rungs := self._open_rungs(ladder))]:
            middles = [rungs[len(rungs) // 2] for rungs in still_open]
            bar = max(map(self._adjusted_score, middles))
            pairs = zip(middles, still_open, strict=True)
            if not self._audit([middle for middle, rungs in pairs if self._adjusted_score(rungs[-1]) >= bar]):
                self.is_cut_short = True
                return

    def _open_rungs(self, ladder: Sequence[Candidate]) -> list[Candidate]:
        """List the rungs that may pass and would beat the best so far, the strictest first."""
        best, found = self._best(), list[Candidate]()
        to_beat = -math.inf if best is None else self._adjusted_score(best)
        for rung in reversed([one for one in ladder if self._is_affordable(one)]):
            if rung.key in self.audited and self.prospect(rung) != "promising":
                break
            if self._adjusted_score(rung) > to_beat:
                found.append(rung)
                to_beat = self._adjusted_score(rung)
        return found

    def _best(self) -> Candidate | None:
        promising = (one for one in self._contenders() if self.prospect(one) == "promising")
        return max(promising, key=self._adjusted_score, default=None)

    def _closest(self) -> Candidate | None:
        def distance(candidate: Candidate) -> tuple[bool, float, float]:
            unmet = [check for check in self.trials[candidate].checks if not self._should_be_met(check)]
            excess = sum(self._projected(one.measured) - one.at_most for one in unmet if one.measured)
            return self.prospect(candidate) == "leaks", round(excess, 2), -self._adjusted_score(candidate)

        return min(self._contenders(), key=distance, default=None)

    def _better_but_unclear(self, best: Candidate) -> list[Candidate]:
        """Find one that is clearly more useful than the best, and whose figures lie within the limits.

        Only their intervals keep it from being promising, so the full audit may as well decide.
        """
        to_beat = self._adjusted_score(best) + _LEAST_GAIN * abs(self._lead().value)
        hopeful = [
            one
            for one in self._contenders()
            if self.prospect(one) == "unclear"
            and self._adjusted_score(one) > to_beat
            and all(self._may_be_met(check) for check in self.trials[one].checks)
        ]
        return sorted(hopeful, key=self._adjusted_score)[-1:] if self.prospect(best) == "promising" else []

    def _contenders(self) -> list[Candidate]:
        audited = (one for one in self.candidates if one.key in self.audited and not one.is_original)
        return [one for one in audited if self._is_affordable(one)]

    def _above(self, first: Candidate) -> list[Candidate]:
        """List the nearest stricter candidates: higher rungs, or else the same rung without the secret."""
        if self.prospect(first) == "leaks":
            return []
        usable = [one for one in self.candidates if self._is_affordable(one)]
        above = [one for one in usable if one.ladder == first.ladder and one.rung > first.rung]
        beside = [one for one in usable if one.rung == first.rung and one.without]
        nearest = [*above[:1], *above[1:3][-1:], *(beside if first.ladder == ORIGINAL.ladder else ())]
        return nearest[:_MOST_STRICTER]

    def _audit_above(self, first: Candidate) -> None:
        self._audit([one for one in self._above(first) if one.key not in self.audited])

    def _fallbacks(self, first: Candidate) -> list[Candidate]:
        """Pick two to fall back on: the next rung, and the promising candidate with most room to spare."""
        if self.prospect(first) == "leaks":
            return []
        near = self._above(first)
        hopeful = [one for one in near if self.prospect(one) not in ("leaks", "unusable")]
        others = (one for one in self._contenders() if one is not first and self.prospect(one) == "promising")
        safer = sorted(
            (one for one in others if one in near or self._headroom(one) > self._headroom(first)),
            key=self._headroom,
        )
        chosen = {one.key: one for one in (*safer[-1:], *hopeful, *safer[::-1])}
        return sorted(list(chosen.values())[:_MOST_STRICTER], key=lambda one: one in safer[-1:])

    def _headroom(self, candidate: Candidate) -> float:
        """Measure how far below its tightest limit a candidate should stay, as a share of that limit."""
        checks = [one for one in self.trials[candidate].checks if one.outcome != "accepted" and one.at_most]
        return min(
            (1 - self._projected(one.measured) / one.at_most for one in checks if one.measured), default=1
        )

    def _leaking(self) -> tuple[str, ...]:
        """List the inputs that leak, from the strictest audited candidate that has any."""
        audited = sorted(
            (one for one in self.candidates if one.key in self.audited), key=lambda one: -one.rung
        )
        return next((self.trials[one].leaking for one in audited if self.trials[one].leaking), ())

    def _should_be_met(self, check: Check) -> bool:
        """Tell whether a limit should be met with all the records, given its figure with fewer."""
        if check.analysis == "file" and check.outcome == "undecided" and check.measured and not check.doubts:
            return check.measured.value <= check.at_most  # the full audit finds more strangers if it must
        if check.measured is None or check.more_records is None or check.outcome == "accepted":
            return check.outcome in ("accepted", "met")
        return self._projected(check.measured) <= check.at_most

    def _may_be_met(self, check: Check) -> bool:
        """Tell whether a limit is about as likely to be met as not: it should be, with half the interval."""
        if self._should_be_met(check) or check.measured is None or check.more_records is None:
            return self._should_be_met(check)
        return (check.measured.value + self._projected(check.measured)) / 2 <= check.at_most

    def _projected(self, figure: Estimate) -> float:
        return figure.value + (figure.high - figure.value) * self.narrowing

    def _loss(self, candidate: Candidate) -> Estimate:
        return jackknife_estimate(self.trials[ORIGINAL].replicates - self.trials[candidate].replicates)

    def _adjusted_score(self, candidate: Candidate) -> float:
        """Rank by usefulness. One that changes the model's inputs or answers must win by a clear margin.

        Nobody asked for a better model than the original, so such a one's gain on it only breaks ties.
        """
        gain = -self._loss(candidate).value
        if candidate.title or not (candidate.without or candidate.answers):
            return gain
        return min(gain, gain / 100) - _LEAST_GAIN * abs(self._lead().value)

    def _is_affordable(self, candidate: Candidate) -> bool:
        """Tell whether it can be used, and is not clearly beyond what it may lose."""
        if self.trials[candidate].problem or self.trials[candidate].losses or not self._has_skill(candidate):
            return False
        return self._loss(candidate).low <= self.spec.allowed_loss(self.trials[ORIGINAL].replicates[0])

    def _has_skill(self, candidate: Candidate) -> bool:
        """Tell whether it has learnt anything. A model that has not meets every policy, and is no use."""
        lead, own = self._lead(), jackknife_estimate(self.trials[candidate].replicates - self.constant)
        is_outdone = self._loss(candidate).value > 0
        return not (lead.low > 0 and is_outdone and own.value < LEAST_SKILL * lead.value)

    def _lead(self) -> Estimate:
        """Measure how far the original's settings, or stricter ones, get beyond a constant answer."""
        plain = (self.trials[one] for one in self.candidates if one.ladder == ORIGINAL.ladder)
        return jackknife_estimate(
            max((one.replicates for one in plain if one.scores), key=lambda own: own[0]) - self.constant
        )
