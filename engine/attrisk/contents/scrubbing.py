"""Scrub a model: take out of it what is about one person, and leave its answers about as they were."""

import contextlib
import functools
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from attrisk.contents.leaves import Outcomes, blur
from attrisk.contents.reading import Contents, Place, contents_of
from attrisk.contents.records import may_hold_records, stored_records
from attrisk.contents.views import Features, Views, answers_of, quietly
from attrisk.core.arrays import Floats
from attrisk.models.insides import Rounding
from attrisk.models.kinds import library_of
from attrisk.models.loading import Released

_PROBED = 300  # records
_BLANKED = 50  # columns
_SLACK = 400  # a threshold may pass one record in so many on either side
_LEAST_SLACK, _MOST_SLACK = 10, 100
_STEPS = (10, 5, 1, 0.5)
_OFF = 1 + 2**-19  # people have round values too, and a threshold should be none of those, nor a midpoint

_Step = Callable[[Contents, Views, pd.DataFrame], bool]
"""Changes a model in place, given some records to try it on. Tells whether it did."""


@dataclass(frozen=True)
class Scrubbed:
    """A scrubbed copy of a model."""

    model: Any
    is_changed: bool = False
    has_forgotten: bool = False
    """It takes rare categories for unseen ones now, which changes what queries give away too."""


def scrub(model: Any, frame: pd.DataFrame, outcomes: Outcomes | None) -> Scrubbed:
    """Scrub a copy of a model, given its training records as it takes them.

    Without `outcomes` it only forgets rare categories. The rest adds nothing to what answers give away.
    A step after which it would fail is left out. Only an audit tells whether the rest was enough.
    """
    probe, result = frame[:: len(frame) // _PROBED + 1], Scrubbed(library_of(model).as_saved(model))
    contents = contents_of(Released(result.model))
    steps: list[_Step] = [_forget_rare_categories] * any(inside.forget for _, inside in contents.insides)
    if outcomes:
        steps += [functools.partial(_scrub_splits, outcomes)] * any(one.splits for _, one in contents.insides)
        steps += [_remove_records] * may_hold_records(contents, [len(frame)])
    for step in steps:
        try:
            contents = contents_of(Released(copy := _copied(result.model)))
            with quietly():
                if not step(contents, Views(contents, frame), probe):
                    continue
            answers_of(copy, probe)
        except MemoryError:
            raise
        except Exception:  # whatever the model's own code raises
            continue
        result = Scrubbed(copy, True, result.has_forgotten or step is _forget_rare_categories)
    return result


def _copied(model: Any) -> Any:
    """Copy a model as its file would hold it, with all that its functions close over."""
    return pickle.loads(cloudpickle.dumps(model))


def _forget_rare_categories(contents: Contents, views: Views, probe: pd.DataFrame) -> bool:
    """Have each encoder forget, and give the steps after it the new names of its columns."""
    forgetting = [
        (place, one.forget, next(views.around(place))) for place, one in contents.insides if one.forget
    ]
    is_changed, renamed = False, dict[str, str]()
    for place, forget, view in forgetting:
        columns = getattr(place.owners[-1], "get_feature_names_out", list)
        before = list(columns())
        is_changed |= forget(view.given)
        renamed |= {old: new for old, new in zip(before, columns(), strict=True) if old != new}
    for owner in {
        id(place.owners[-1]): place.owners[-1] for place, _ in contents.tables if place.owners
    }.values():
        for at, name in enumerate(names := getattr(owner, "__dict__", {}).get("feature_names_in_", ())):
            prefix, mark, own = name.rpartition("__")
            names[at] = prefix + mark + renamed.get(own, own)
    return is_changed


def _scrub_splits(outcomes: Outcomes, contents: Contents, views: Views, probe: pd.DataFrame) -> bool:
    """Round the thresholds and blur the leaves.

    The noise is seeded by the records, so it can be repeated only by somebody who has them all.
    """
    woods, _ = views.woods()  # the audit names a part whose inputs are out of sight
    random = np.random.default_rng(
        pd.util.hash_pandas_object(views.inputs.given, index=False).to_numpy().sum()
    )
    roundings = {features: rounding_for(features) for _, _, features in woods}
    noises = [blur(splits, features, outcomes, random) for _, splits, features in woods]
    for (_, splits, features), noise in zip(woods, noises, strict=True):
        splits.scrub(roundings[features], noise)
    return bool(woods)


def _remove_records(contents: Contents, views: Views, probe: pd.DataFrame) -> bool:
    """Drop each attribute that holds records, unless the model's answers need it."""
    (model,) = contents.models
    if removals := [inside.remove_records for _, inside in contents.insides if inside.remove_records]:
        for remove in removals:
            remove()
        contents = contents_of(Released(model))
    places, is_changed = [one.place for one in stored_records(contents, views)], bool(removals)
    before = _behaviour(model, probe) if places else []
    for place in places:
        for owner, name in _attributes(place):
            held, vars(owner)[name] = vars(owner)[name], None
            with contextlib.suppress(Exception):  # whatever the model's own code raises
                if _behaviour(_copied(model), probe) == before:
                    is_changed = True
                    break
            vars(owner)[name] = held
    return is_changed


def _behaviour(model: Any, probe: pd.DataFrame) -> list[str]:
    """Sum up the answers, also on blanks if it takes any: an imputer needs its records only for those."""
    found = [answers_of(model, probe)]
    for name in probe.select_dtypes("number").columns[:_BLANKED]:
        blanked = probe.copy()
        blanked[name] = probe[name].mask(np.arange(len(probe)) % 2 == 0)
        with contextlib.suppress(Exception):  # whatever the model's own code raises
            found.append(answers_of(model, blanked))
    return [repr(np.asarray(one).tolist()) for answers in found for one in answers]


def _attributes(place: Place) -> list[tuple[Any, str]]:
    """List the attribute that holds a table, and then the one that holds its owner."""
    *outer, owner = place.owners or [None]
    own = [(owner, place.attribute)] if place.attribute in getattr(owner, "__dict__", ()) else []
    around = getattr(outer[-1], "__dict__", {}).items() if outer else ()
    return own + [(outer[-1], name) for name, held in around if held is owner]


def rounding_for(features: Features, share: float = 1) -> Rounding:
    """Make thresholds the roundest numbers that a few records either way allow, or a `share` of those."""
    slack = int(share * np.clip(len(features.view) // _SLACK, _LEAST_SLACK, _MOST_SLACK))

    @functools.cache
    def grid(feature: int) -> tuple[Floats, Floats]:
        """Give a feature's distinct values, and the round number for each gap around them."""
        cells = features.column(feature)
        cells = np.sort(cells[~np.isnan(cells)]).astype(float) if not np.isnan(cells).all() else np.zeros(1)
        values, first = np.unique(cells, return_index=True)
        span, gaps = (cells[-1] - cells[0]) or 1, first[1:]
        low = np.concatenate([[cells[0] - span], cells[(gaps - slack - 1).clip(0)], cells[-1:]])
        high = np.concatenate([cells[:1], cells[(gaps + slack).clip(max=len(cells) - 1)], [cells[-1] + span]])
        return values, _roundest(low, high)

    def rounding(feature: int, thresholds: Floats) -> Floats:
        values, numbers = grid(feature)
        moved = numbers[values.searchsorted(thresholds, "right")]
        return np.where((np.abs(thresholds) < 1e30) & ~np.isnan(moved), moved, thresholds)  # some part blanks

    return rounding


def _roundest(low: Floats, high: Floats) -> Floats:
    """Find the roundest number between each two, also in single precision; NaN where there is none."""
    unit, middle = 10 ** np.floor(np.log10(high - low)), (low + high) / 2
    found = np.full(len(low), np.nan)
    for step in reversed(_STEPS):
        number = np.round(middle / (step * unit)) * (step * unit) * _OFF + 0.0
        single = number.astype(np.float32)
        is_inside = (low.astype(np.float32) < single) & (single < high.astype(np.float32))
        found = np.where(is_inside | (np.isnan(found) & (low < number) & (number < high)), number, found)
    return found
