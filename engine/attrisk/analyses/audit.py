"""An audit, resolved: its table, targets, secrets and settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from attrisk.contents.reading import contents_of
from attrisk.core import limits, seeds
from attrisk.core.errors import InputError
from attrisk.data.column import Column
from attrisk.data.levels import Levels, levels_of
from attrisk.data.people import PersonKey, repeats_records
from attrisk.data.records import Records, Split
from attrisk.data.sampling import Sample
from attrisk.data.secret import Secret
from attrisk.data.sources import Source
from attrisk.data.staging import Roles
from attrisk.data.table import Table
from attrisk.feed.target import Target
from attrisk.formats.manifest import HASH_METHOD, DataIdentity
from attrisk.formats.proxies import Proxies
from attrisk.learners.known import Attribute
from attrisk.models.recipe import whole_names
from attrisk.models.trainer import Trainer
from attrisk.queries.recompute import Recompute
from attrisk.references.refitting import Refitter
from attrisk.spec.audit import AuditSpec, Release, SensitiveSpec
from attrisk.spec.policy import LimitName

_CODES_UP_TO = 50  # a subgroup column with no more numbers than this has a group for each


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a spec asks for, with every column spelt as the table will spell it."""

    spec: AuditSpec
    label: str
    sensitive: tuple[tuple[SensitiveSpec, tuple[str, ...]], ...]
    """Each entry, with its one-hot group if it has one."""
    private: tuple[str, ...]
    also_known: tuple[str, ...]
    subgroups: tuple[str, ...]
    unknown: tuple[tuple[str, ...], ...]
    person: str | None
    """The column whose equal values mark the records of one person."""
    aside: tuple[str, ...]
    """The columns that describe the records, and are no model's input unless it names them."""
    roles: Roles
    is_brief: bool = False
    """Whether to leave out what only the report shows, such as the what-ifs and the sweep."""
    trainers: Mapping[str, Trainer]
    """By model, if any is to be fitted again."""
    reads_all: bool = False
    """Whether a trainer takes the table's whole rows."""
    must_prove: bool = False
    """Whether each model's recipe is put to the proof even if no limit rests on it."""


@dataclass(frozen=True, kw_only=True)
class Audit(Request):
    """All that the analyses work on."""

    sources: Mapping[Split, Source]
    table: Table
    targets: Mapping[str, Target]
    secrets: tuple[Secret, ...]
    recomputes: Mapping[str, Recompute]
    """By the secret's name."""
    warnings: tuple[str, ...]
    flagged: tuple[Secret, ...] = ()
    """Private and potentially private columns to attack beside `secrets`, in the models that take them."""
    proxies: Proxies | None = None
    fitted_by: Mapping[str, Refitter | None] = field(default_factory=dict)
    """How `harden` fitted the models that it has put in the original's place; None if only scrubbed."""
    proven: float | None = None
    """The share of members beyond which no attack finds any, if `harden` trained them with a guarantee."""

    @property
    def data_identity(self) -> DataIdentity:
        """The hashes of the columns that the query logs depend on."""
        used = {self.label}.union(*(target.inputs for target in self.targets.values()))
        used.update(column for secret in self.secrets for column in secret.columns)
        columns = {name: self.table.columns[name].digest for name in sorted(used)}
        records = {str(split): size for split, size in self.table.sizes.items()}
        return DataIdentity(
            hash_method=HASH_METHOD,
            hash=seeds.digest(columns),
            label=self.label,
            records=records,
            columns=columns,
        )

    @property
    def model_digests(self) -> dict[str, str]:
        """Each model's hash, by name."""
        return {name: target.digest for name, target in self.targets.items()}

    @property
    def target(self) -> Target:
        """Its model, if it has only one."""
        (target,) = self.targets.values()
        return target

    @property
    def labelled_count(self) -> int:
        """How many training records have a label."""
        if not (label := self.table.columns[self.label]).has_training_blanks:
            return self.table.sizes["train"]
        values, counts = self.table.distinct(self.label, "train")
        return int(counts[label.present(values)].sum())

    def secrets_of(self, target: Target) -> list[Secret]:
        """List the secrets that a model is attacked on."""
        return [
            *self.secrets,
            *(one for one in self.flagged if not set(one.columns).isdisjoint(target.inputs)),
        ]

    def limits_on(self, column: str) -> dict[LimitName, float]:
        """Find the limits on a sensitive column. Its own replace the policy's of the same name."""
        own = next((entry.policy for entry, _ in self.sensitive if entry.column == column), None)
        return dict(self.spec.policy.with_limits(own).limits.items())

    def refitter(self, target: Target) -> Refitter:
        """Take a model's `trainer`, or else its own recipe. Raises `NoRecipe` without either."""
        if ours := self.fitted_by.get(target.name):
            return ours
        recipe = self.trainers.get(target.name) or target.model.adapter.recipe_beside(
            target.model.spec.settings
        )
        try:
            if settings := whole_names(target.model.spec.settings, recipe):
                recipe = recipe.with_settings(settings)
        except InputError as error:
            raise self.spec.error(f"models.{target.name}.settings", str(error)) from None
        is_scrubbed = contents_of(target.model.released).is_scrubbed
        return replace(Refitter.of(recipe, target, self.table), scrubs=is_scrubbed)

    def release_of(self, target: Target) -> Release:
        """Tell whether a model is handed out as a file, or only queried."""
        return "service" if target.model.is_service else self.spec.release

    def with_targets(self, targets: Mapping[str, Target], fitted_by: Mapping[str, Refitter | None]) -> Self:
        """Put new models in the place of its own. The attacker still knows any column that they lack."""
        spec, secret = self.spec, {column for one in self.secrets for column in one.columns}
        before = (name for target in self.targets.values() for name in target.inputs if name not in secret)
        dropped = [name for name in before if not all(name in one.inputs for one in targets.values())]
        known = tuple(dict.fromkeys([*self.also_known, *dropped]))
        changes: dict[str, Any] = {"models": {name: target.model.spec for name, target in targets.items()}}
        if all(self.release_of(one) == "service" for one in self.targets.values()):
            changes["release"] = "service"
        if known:
            changes["data"] = spec.data.model_copy(update={"also_known": known})
        if spec.policy.accepted and targets.keys() != self.targets.keys():
            accepted = tuple(risk.model_copy(update={"model": None}) for risk in spec.policy.accepted)
            changes["policy"] = spec.policy.model_copy(update={"accepted": accepted})
        return replace(
            self, spec=spec.model_copy(update=changes), targets=targets, also_known=known, fitted_by=fitted_by
        )

    def person_key(self, names: Sequence[str]) -> PersonKey | None:
        """Find whose the records are: by `data.person`, or else by the copies in these columns."""
        if self.person:
            return PersonKey.of(self.table, [self.person])
        return PersonKey.of(self.table, names) if repeats_records(self.table, names) else None

    def subgroup_levels(self, but: Sequence[str] = ()) -> dict[str, Levels]:
        """Cut the subgroup columns into groups, `but` for some and the label, which has its own breakdown."""
        names = [name for name in self.subgroups if name not in (self.label, *but)]
        if not names:
            return {}
        sample = Sample.of(self.table, ["train"], self.spec.sample).records(names)
        columns = self.table.columns
        return {
            name: levels_of(columns[name], sample[name], most=limits.GROUPS, few=_CODES_UP_TO)
            for name in names
        }


def attributes_of(columns: Sequence[Column], records: Records) -> tuple[Attribute, ...]:
    """Give some columns of the records as an attacker knows them."""
    return tuple(
        Attribute(one.name, len(one.values) if one.is_coded else None, one.tidy(records[one.name]))
        for one in columns
    )
