"""Doubts: what figures do not show. One table gives each code what it blocks, its sentence and its remedy.

A detector is a function beside the code that can tell. It calls `doubt` with a code and the facts that the
sentence names. Facts are stored and printed, so they hold no record's values.
"""

import string
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from pydantic_core import to_jsonable_python

from attrisk.core.errors import listing
from attrisk.core.limits import SMALLEST_GROUP
from attrisk.core.text import capitalised, joined, quoted
from attrisk.formats.summary import Doubt
from attrisk.spec.policy import ColumnLimit, LimitName, MembershipLimit

EVERY_LIMIT: tuple[LimitName, ...] = get_args(LimitName)
_COLUMN_LIMITS: tuple[LimitName, ...] = get_args(ColumnLimit)
_MEMORISATION: tuple[LimitName, ...] = ("max_memorisation",)
_MEMBERSHIP: tuple[LimitName, ...] = get_args(MembershipLimit)
_STORED: tuple[LimitName, ...] = ("max_stored_records",)
_BY_HOLDOUT = (*_MEMORISATION, *_MEMBERSHIP)
BY_DRIFT = 0.2
"""The most of a gap in MCC, or of a share found, that a holdout which differs is taken to explain."""


@dataclass(frozen=True)
class Rule:
    """What a doubt of one code does."""

    sentence: str
    remedy: str | None = "{sentence}"
    """By default the sentence names it. None where only another model would help."""
    blocks: Collection[LimitName] = ()
    """The limits that cannot be met while it stands, unless it is raised against one of its own."""
    verdict: Literal["inconclusive", "not-assessed"] | None = "inconclusive"
    """What it makes of `none-detected`. None for one that only keeps some limit from being tested."""
    is_condition: bool = False
    """Whether it stands beside a decision that the model may ship."""
    settled_by: Collection[str] = ()
    """The proofs of the feed that make it a mere warning."""
    lasts: bool = False
    """It is about the table or the spec, so another model in the same audit would have it too."""
    voids_proof: bool = False
    """It also keeps a guarantee from meeting a limit. The others are only about what attacks can measure."""


def _of_feed(sentence: str, *proofs: str) -> Rule:
    remedy = "Give the model `saved_answers`, or mend what the warnings say about how it is fed."
    return Rule(sentence, remedy, EVERY_LIMIT, settled_by=("saved-answers", *proofs))


def _lasting(*fields: Any, **named: Any) -> Rule:
    return replace(Rule(*fields, **named), lasts=True)


def _condition(sentence: str, remedy: str | None = None) -> Rule:
    return Rule(sentence, remedy, verdict=None, is_condition=True)


_ADD_HOLDOUT = (
    "Add `data.holdout`: records of the same population that the model was never trained on. Under a limit, "
    "a model that can be refitted by a proven recipe or a `trainer` needs none."
)
_RANDOM_HOLDOUT = "Hold out a random part of the people, and retrain."
_UNSEEN = "The holdout must be of people whom the final model never saw."
_ITS_RECORDS = "Also check that `data.train` is what it was trained on."
_ALL_ATTACKS = "Remove `attacks` from the spec and run again: the logged queries are reused."
SCRUB = (
    "Scrub its file with `attrisk harden`. If nobody gets the file, and the model is only queried, add "
    "`release: service` to the spec."
)
_MISSED = "Attacks without reference models miss most of a leak."
_MEANT = "The policy has no `{limit}`, and so allows this. Check that you mean that."

DOUBTS = {
    # The feed. A model that is called as its owner calls it may be odd, but it is not misfed by us.
    "check-waived": _of_feed("{problem} This check is waived, so the audit may understate the leak."),
    "may-be-sparse": _of_feed(
        "It fits a little better with zeros as missing values. "
        "If it was trained on a sparse matrix, give this model `missing: 0`."
    ),
    "order-unverified": _of_feed(
        "It takes its columns by position, and the table's order could not be verified. "
        "List the table's columns in the order of training under `inputs`."
    ),
    "renamed-categories": _of_feed(
        "{problem} It knows others that the table lacks, so they may have been renamed."
    ),
    "out-of-range": _of_feed(
        "{problem} If they were scaled for training, the audit understates the leak.", "own-rows"
    ),
    "value-labels": _of_feed(
        "The value labels of {columns} were read in place of the codes. Set `data.value_labels` to false if "
        "it was trained on the codes, and else to true."
    ),
    "overconfident": _of_feed(
        "Its accuracy on the training records is {accuracy:.0%}, although it is {confidence:.0%} sure. "
        "Are these the records that it was trained on, in the same form? Name any sample weights as "
        "`weight`.",
        "own-rows",
    ),
    "may-be-regressor": Rule(
        "It is audited as a classifier of {classes:,} classes, but its answers may be amounts. "
        "Give this model `task: classification` or `task: regression`.",
        blocks=EVERY_LIMIT,
    ),
    "other-answers": Rule(
        "It gives several answers about each record, and only the first was audited. Save a network for each "
        "answer that you serve, and audit those.",
        blocks=EVERY_LIMIT,
    ),
    # The holdout.
    "holdout-overlaps": _lasting("{problem}", _RANDOM_HOLDOUT, _BY_HOLDOUT),
    "holdout-differs": _lasting(
        "The holdout differs from the training split in {columns:listed}, so memorisation may be overstated "
        "or understated. Use a random part of the same population.",
        _RANDOM_HOLDOUT,
        _MEMORISATION,
    ),
    "holdout-unmatched": _lasting(
        "For {share:.0%} of the training records, nobody in the holdout has the same label and value of "
        "{column!r}, so their memorisation was not measured. Use a larger, random holdout.",
        _RANDOM_HOLDOUT,
        _MEMORISATION,
    ),
    "no-holdout": _lasting(
        f"Memorisation was not measured: that takes a holdout of {SMALLEST_GROUP}+ records.",
        _ADD_HOLDOUT,
        _MEMORISATION,
        verdict=None,
    ),
    "trained-on-holdout": Rule(
        "The model treats the holdout as if it had been trained on it, which would hide what it has "
        "memorised "
        f"and who its members are. {_UNSEEN}",
        blocks=_BY_HOLDOUT,
    ),
    "holdout-too-easy": Rule(
        "The model predicts the holdout far better than our own learners can, as if it had been trained on "
        "it. "
        f"{_UNSEEN} If it is, a `trainer` that repeats its training can show that.",
        blocks=_BY_HOLDOUT,
    ),
    "weightless-records": _lasting(
        "The weight is 0 for {share:.0%} of the training records. The model did not learn from them, so they "
        "water down what it gives away about the others. Leave them out of `data.train`.",
        blocks=_BY_HOLDOUT,
    ),
    # The recipe. Reference models that are trained otherwise than the model miss much of a leak.
    "recipe-unproven": Rule(
        "The model is unlike copies that were fitted with {recipe}: {sign}. Name its sample weights as "
        "`weight`, and any `base_margin`, `init_score` or `baseline` as `offset`, with an exposure as its "
        "logarithm. For another step, such as a custom objective, a schedule, an edit or a transformed "
        f"label, give it a `trainer`. {_ITS_RECORDS}",
        blocks=_MEMBERSHIP,
    ),
    "trainer-unproven": Rule(
        "The model is unlike copies that were fitted with {recipe}: {sign}. It must repeat the model's whole "
        "training. With a parameter `records` it gets the table's rows, with any weight or offset. "
        f"{_ITS_RECORDS}",
        blocks=_MEMBERSHIP,
    ),
    "recipe-ignores-records": Rule(
        "Copies of the model know the records that they were not given as well as those that they were. "
        "A `trainer` must start afresh, and learn only from the records that it is given.",
        blocks=_MEMBERSHIP,
    ),
    "recipe-fails": Rule(
        "The model could not be fitted again. {failure} Give it a `trainer`.", blocks=_MEMBERSHIP
    ),
    "near-copies": _lasting(
        "Many training records have a near-copy, and a reference model that has one is no stranger to the "
        "other. Name the column that tells whose each record is as `data.person`. If the table was "
        "oversampled, give it as it was before, and oversample in the pipeline or a `trainer`.",
        blocks=_BY_HOLDOUT,
        voids_proof=True,
    ),
    "holdout-disagrees": Rule(
        "Against the holdout, {figure}, which is far more than between reference models. If people have "
        f"several records, name them by `data.person`. If not: {_RANDOM_HOLDOUT.lower()}",
        blocks=_MEMORISATION,
    ),
    # Attribute inference.
    "attacks-left-out": _lasting(
        "Attacks that this model allows were left out: {attacks:listed}.",
        _ALL_ATTACKS,
        _COLUMN_LIMITS,
        "not-assessed",
    ),
    "added-not-measured": _lasting(
        "Added leakage was not measured: that takes the attacks {attacks[0]!r} and {attacks[1]!r}.",
        _ALL_ATTACKS,
        _MEMORISATION,
    ),
    "stand-ins-unvaried": Rule(
        "The sensitive value follows from the model's other inputs, such as {columns:listed}, and no attack "
        "varied those. List all that follow from it under the column's `linked`.",
        "List the inputs that follow from it, such as {columns:quoted}, under its `linked`.",
        _COLUMN_LIMITS,
    ),
    "blanks-not-attacked": Rule(
        "Whether {column!r} is blank was not attacked. {cause}", blocks=_COLUMN_LIMITS
    ),
    "too-few-records": _lasting("There are too few records to measure anything.", None, _MEMORISATION),
    "one-value": _lasting(
        "Every training record has the same value, so MCC is undefined.", None, _MEMORISATION
    ),
    "rare-value": Rule("Some value has fewer than {records} training records.", None),
    "turned-round": Rule("Some attack's guesses are reliably wrong, and turned round they leak.", None),
    "reliably-wrong": Rule(
        "Some attack's guesses are reliably wrong for {groups:listed}, which leaks too.", None
    ),
    "hidden-group": Rule("{figure}, which the overall figure hides.{fix}", None),
    "pinned-down": Rule(
        "For {records:,} training records only one value fits the model's answers (Case 1), "
        "and for {right:,} of them it is the true one.",
        None,
    ),
    "small-exposed": Rule(f"A value or subgroup of fewer than {SMALLEST_GROUP} records is exposed.", None),
    "added-beyond-exposure": Rule(
        "An attacker who knows some people's values gains {figure} from the model, beyond exposure.", None
    ),
    "no-subgroups": _lasting(
        "The spec lists no subgroups.",
        "List the columns to break the results down by under `subgroups`.",
        verdict=None,
    ),
    "small-groups": _lasting(
        f"Some groups of {{columns:listed}} have fewer than {SMALLEST_GROUP} records.", None, verdict=None
    ),
    "uniform-groups": _lasting(
        "Exposure is undefined where everybody has the same value: {groups:listed}.", None, verdict=None
    ),
    "small-values": _lasting(
        f"Some value has fewer than {SMALLEST_GROUP} records; `merge` can join it to another.", verdict=None
    ),
    # Membership. Attacks without good reference models may convict a model, and never clear one.
    "no-non-members": _lasting(
        f"Membership was not measured: that takes {SMALLEST_GROUP} or more people in the training split, and "
        "a proven recipe or as many in a holdout.",
        _ADD_HOLDOUT,
        _MEMBERSHIP,
        "not-assessed",
    ),
    "no-references": Rule(f"{{cause}} {_MISSED}", blocks=_MEMBERSHIP, verdict="not-assessed"),
    "groups-always-needed": Rule(
        "No reference model could be fitted without {groups:listed}, so those people were never strangers.",
        None,
        _MEMBERSHIP[1:],
    ),
    "small-group-found": Rule(
        f"An attack finds most of a group of under {SMALLEST_GROUP} members, by {{columns:quoted}}.",
        None,
        _MEMBERSHIP[1:],
    ),
    "sampled-cohort": _lasting(
        "The test took a sample of {percent:.3g}% of the training split. Reference models that learn from a "
        "sample miss much of a leak, so the true figure may be higher. {cause}",
        blocks=_MEMBERSHIP,
    ),
    "splits-told-apart": _lasting(
        "The holdout can be told from the training split with no model (AUC {auc:.2f}), so membership may be "
        f"overstated or understated. {_RANDOM_HOLDOUT}",
        blocks=_MEMBERSHIP,
    ),
    "explained-by-holdout": Rule(
        "An attack finds {found} of the members, but with no model an attacker finds {baseline}, since the "
        "holdout differs.",
        _RANDOM_HOLDOUT,
    ),
    "limit-at-chance": _lasting(
        "Chance alone finds 1% of the members, so no model can meet {percent:g}%.",
        "Raise the limit. `max_membership: 0.05` suits most models.",
        verdict=None,
    ),
    # The file.
    "file-unread": Rule("{problem}", SCRUB, _STORED),
    # What a model that may ship still gives away. Those with the same other facts share their `names`.
    "own-scores": _condition(
        "That holds while people's own scores stay private, since a score gives away {names:quoted}.",
        "Keep people's own scores private.",
    ),
    "people-unnamed": _condition(
        "That holds if nobody has several training records, which no holdout could check. If some do, name "
        "them by `data.person`."
    ),
    "groups-too-small": _condition(
        f"There is no figure on membership for some group of {{names:quoted}}, with under {SMALLEST_GROUP} "
        "members."
    ),
    "most-exposed": _condition(
        "No limit covers the most exposed hundredth of the members of “{model}”, of whom an attack finds at "
        "least {share:.0%}."
    ),
    "service": _condition(
        "That holds for a service: {names:quoted} may be queried, and no file is cleared to be handed out."
    ),
    "stores-records": _condition(
        "That holds for a service: the file of {names:quoted} must stay private, since it stores training "
        "records."
    ),
    "unlimited-memorised": _condition(
        "The policy has no `max_memorisation`, although “{model}” has memorised {names:joined} for people "
        "it was trained on.",
        _MEANT.format(limit="max_memorisation"),
    ),
    "unlimited-inferable": _condition(
        "The policy sets no limit on what queries give away about {names:joined}, taken over everybody."
    ),
    "unlimited-identifiable": _condition(
        "The policy has no `max_membership`, although the members of “{model}” are identifiable.",
        _MEANT.format(limit="max_membership"),
    ),
    "unlimited-figure": _condition("No limit covers this leak of {names:joined} by “{model}”. {figure}"),
    "hinted-at": Rule(
        "The other columns hint strongly at it. If an input follows from it, list that under `linked`.",
        verdict=None,
    ),
    # A summary from before doubts had codes.
    "recorded": Rule("{sentence}", blocks=EVERY_LIMIT),
}


class _Wording(string.Formatter):
    """Fills in a sentence. A list of names is `listed`, `quoted` or `joined`."""

    def format_field(self, value: Any, format_spec: str) -> Any:
        lists = {"listed": listing, "quoted": quoted, "joined": joined}
        return lists[format_spec](value) if format_spec in lists else format(value, format_spec)


worded = _Wording().format


def doubt(code: str, *, against: LimitName | None = None, **facts: Any) -> Doubt:
    """Raise a doubt. One whose detector has read a limit is raised `against` that limit alone."""
    sentence = capitalised(worded(DOUBTS[code].sentence, **facts))
    return Doubt(code=code, facts=to_jsonable_python(facts), sentence=sentence, limit=against)


def blocks(raised: Doubt, limit: LimitName) -> bool:
    """Tell whether a doubt keeps a limit from being met."""
    return limit == raised.limit if raised.limit else limit in DOUBTS[raised.code].blocks


def sentences(doubts: Iterable[Doubt]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one.sentence for one in doubts))


def as_reason(raised: Doubt) -> str:
    """Word a doubt as the reason for an outcome. One about the feed is worded to stand among the warnings."""
    if not DOUBTS[raised.code].settled_by:
        return raised.sentence
    return f"The model may not be fed as it was trained. {raised.sentence} `saved_answers` would settle it."
