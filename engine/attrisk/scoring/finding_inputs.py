"""All that is known about one model, sensitive column and scenario once the attacks have run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from attrisk.arrays import Floats, Ints
from attrisk.data.records import Split
from attrisk.formats.summary import AttackSet, Giveaway, Querying
from attrisk.scoring.counts import Counts
from attrisk.scoring.outcomes import Codebook, Outcomes


@dataclass(frozen=True)
class CodedColumn:
    """A column cut into a few named levels, on a sample of the training split."""

    names: tuple[str, ...]
    train: Ints
    """In step with the sample's outcomes."""
    by_split: Floats | None = None
    """People in each (split, level), weighted to one mix of labels and values, to test for a shift."""


@dataclass(frozen=True)
class Cut:
    """One way to cut a column into levels, on the samples of both splits."""

    column: str
    levels: tuple[str, ...]
    codes: tuple[Ints, ...]
    """For each split, in step with its sample's outcomes."""


@dataclass(frozen=True)
class Rerun:
    """Attacks run again on some training records, with one thing changed."""

    confusions: Mapping[str, Floats]
    """For each attack, (value, guess)."""
    exact: bool = True
    """False when the answers come from a sample of the grid."""


@dataclass(frozen=True)
class ScenarioFacts:
    """What is known about one scenario before any attack has run."""

    model: str
    sensitive: str
    unknown: tuple[str, ...]
    codebook: Codebook
    querying: Querying | None = field(default=None, compare=False)
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Why the model does not allow an attack. Any other attack that is absent was left out by the user."""
    giveaways: tuple[Giveaway, ...] = ()
    unvaried_stand_ins: tuple[str, ...] = ()
    """Inputs of the model that help to determine the sensitive value, and that no scenario moves."""
    gaps: tuple[str, ...] = ()
    """Sentences on attacks that were due and could not be made."""
    linked: tuple[str, ...] = ()
    """The inputs that move with each candidate."""
    is_input: bool = True
    blank_of: str | None = None
    """For a finding on who left a column blank, that column."""
    has_people: bool = False
    """Whether some people have several records."""
    repeats_records: bool = False
    overlaps: tuple[str, ...] = ()
    """Sentences on what the holdout shares with the training split."""


@dataclass(frozen=True, kw_only=True)
class Evidence(ScenarioFacts):
    """What scoring is given about one scenario. Only the counts are required; the rest add to the finding."""

    counts: Mapping[Split, Counts]
    left_out: Mapping[Split, int] = field(default_factory=dict)
    """How many records lack a label or a sensitive value."""
    attack_set: AttackSet | None = None
    sample: Outcomes | None = None
    """The seeded sample of the training split: for AUC, the top 1%, slices and all-right-at-once."""
    columns: Mapping[str, CodedColumn] = field(default_factory=dict)
    """The columns in which to look for slices and for a shift."""
    holdout_sample: Outcomes | None = None
    cuts: Sequence[Cut] = ()
    """The levels in which to look for memorisation."""
    what_ifs: Mapping[str, Rerun] = field(default_factory=dict)
    """By what the model would return instead, in words, such as "labels only"."""
    sweep: Mapping[tuple[str, ...], Rerun] = field(default_factory=dict)
    """By the columns hidden."""
    curve: Mapping[int, Rerun] = field(default_factory=dict)
    """Imputation, by the number of labelled records that it learnt from."""

    @property
    def key(self) -> tuple[str, str]:
        """What the scenarios of one finding share."""
        return self.model, self.sensitive

    @property
    def is_used(self) -> bool:
        """Whether any candidate changed any answer, in either split."""
        return any(counts.reacts for counts in self.counts.values())

    @property
    def exact(self) -> bool:
        return self.querying is None or self.querying.exact
