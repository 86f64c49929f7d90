"""Check that a model's inputs have the categories, ranges, order and codes that it was trained on.

A model that learnt the secret under other codes ignores it, and must be told from one that has no use for it.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from attrisk.core.arrays import Array, Floats
from attrisk.core.errors import InputError, listing
from attrisk.data.column import match
from attrisk.data.records import Records
from attrisk.data.secret import Secret
from attrisk.data.table import Table
from attrisk.feed.converter import FLOAT, InputConverter
from attrisk.feed.rivals import CLEAR_LEAD, Comparison, Probe, Rival
from attrisk.feed.sample_fit import SampleFit
from attrisk.feed.target import Target, frame_of
from attrisk.models.answers import TOLERANCE, Answers
from attrisk.models.diagnostics import Diagnostics, ModelError
from attrisk.models.insides import is_forgotten
from attrisk.models.vocabulary import folded
from attrisk.policy.doubts import doubt

_MOST_UNSEEN, _MOST_UNSEEN_IN_SECRET = 0.10, 0.01
_MOST_LISTED = 30  # longer lists may be of names or identifiers

_FEWEST_RECORDS = 100  # fewer may well miss most of a column's range
_EXCHANGE_QUERIES = 12_000
_FEWEST_EXCHANGED = 30
_ORDER_ADVICE = "List the table's columns in the order of training under `inputs`."

_MOST_CANDIDATES = 8
_REMOTE_QUERIES = 120
_PROBED_FOR_SPLITS = 200
_FAR = 1e9
_CODES_ADVICE = "Give the values of {!r} as it was trained on them; data.replace renames them."
_RESPELLINGS: dict[str, Callable[[str], str]] = {
    "with a space in front": " {}".format,
    "in lower case": str.lower,
    "in capitals": str.upper,
    "with a capital first": str.capitalize,
    "cut to their first letter": lambda text: text[:1].upper(),
    "cut to their first letter, in lower case": lambda text: text[:1].lower(),
}
_PAIRS = (("no", "yes"), ("No", "Yes"), ("N", "Y"), ("female", "male"), ("Female", "Male"), ("F", "M"))


def check_categories(
    target: Target, table: Table, pool: Records, secrets: Sequence[Secret], diagnostics: Diagnostics
) -> None:
    """Refuse or warn of values in the table that the model was never trained on."""
    hidden = {name for secret in secrets for name in secret.columns}
    for converter in target.converters:
        name, categories = converter.column.name, converter.feature.categories
        if categories is None or converter.feature.has_forgotten or any(map(is_forgotten, categories)):
            continue
        share = float(converter.is_unseen(pool[name]).mean())
        problem = (
            f"{max(share, 0.001):.1%} of the training records hold a value of {name!r} that it never saw."
        )
        known = f"It knows {listing(categories)}. " if len(categories) <= _MOST_LISTED else ""
        if share > (_MOST_UNSEEN_IN_SECRET if name in hidden else _MOST_UNSEEN):
            diagnostics.refuse("categories", problem, f"{known}Give the table as it was for training.")
        elif converter.feature.is_strict and _has_unseen(converter, table):
            diagnostics.refuse(
                "categories",
                f"The table holds values of {name!r} that it never saw, and its encoder fails on those.",
                "Leave those records out, or train it with handle_unknown='ignore'.",
            )
        elif share > _MOST_UNSEEN_IN_SECRET and _has_spare_categories(converter, table):
            diagnostics.doubt("renamed-categories", problem=problem)
        elif share > 0:
            diagnostics.warn(problem)
        if _has_merged_spellings(converter):
            diagnostics.refuse(
                "categories",
                f"It tells apart values of {name!r} that differ only in spaces, letter case or a final dot, "
                "and the table has them as one.",
                "Set data.tidy to false.",
            )


def _has_spare_categories(converter: InputConverter, table: Table) -> bool:
    """Tell whether the model's own encoder lists categories that no training record holds."""
    values = table.distinct(converter.column.name, "train")[0]
    used = set(converter.spelt(values[~converter.is_unseen(values)]))
    return converter.feature.takes != "text" and len(used) < len(converter.feature.categories or ())


def _has_merged_spellings(converter: InputConverter) -> bool:
    texts = [value for value in converter.feature.categories or () if isinstance(value, str)]
    column = converter.column
    if column.kind != "text" or converter.feature.takes == "text" or len(texts) <= column.codes:
        return False
    in_table = Counter(folded(column.text(code)) for code in range(column.codes))
    return any(0 < in_table[key] < count for key, count in Counter(map(folded, texts)).items())


def _has_unseen(converter: InputConverter, table: Table) -> bool:
    """Tell whether either split has a value that the model never saw. Missing ones are checked by a query."""
    column = converter.column
    values = np.arange(column.codes) if column.is_coded else table.present(column.name)
    return bool((converter.is_unseen(values) & column.present(values)).any())


def out_of_range(converters: Sequence[InputConverter], pool: Records) -> dict[str, float]:
    """Find the columns whose range misses over a quarter of the split thresholds, and by what share."""
    found = {}
    for converter in converters if len(pool) >= _FEWEST_RECORDS else ():
        name, split_thresholds = converter.column.name, np.array(converter.feature.split_thresholds)
        if (
            len(split_thresholds) == 0
            or converter.column.is_coded
            or converter.feature.categories is not None
        ):
            continue
        if converter.feature.missing is not None:  # the split for missing values lies outside
            continue
        # An imputer may fill in a number far from all the others.
        if converter.feature.imputes and (
            converter.column.has_missing or not np.isnan(converter.feature.imputes[0] or 0)
        ):
            continue
        if (share := _missed(split_thresholds, np.array(converter.column.ends))) > 0.25:
            found[name] = share
    return found


def fits_better_scaled(fit: SampleFit) -> bool:
    """Tell whether a model without split thresholds predicts better once the numbers are scaled."""
    converters = [
        one
        for one in fit.target.converters
        if not one.column.is_coded and one.by_number is None and one.feature.categories is None
    ]
    if all(converter.feature.split_thresholds for converter in converters):
        return False
    standard, unit = {}, {}
    for name, values in fit.sample.select(converter.column.name for converter in converters).columns.items():
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if -np.inf < low < high < np.inf:
            standard[name] = (values - np.nanmean(values)) / np.nanstd(values)
            unit[name] = (values - low) / (high - low)
    as_floats = tuple(replace(one, dtype=FLOAT) for one in converters if one.is_as_given)
    found = fit.compare([Rival(converters=as_floats, columns=one) for one in (standard, unit)], retries=True)
    needed = max(0, fit.correlation(fit.scores)) + 2 * fit.margin
    return any(one.theirs and fit.correlation(fit.task.scores(one.theirs)) > needed for one in found)


def _missed(split_thresholds: Floats, values: Floats) -> float:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    margin = 1e-5 * max(abs(low), abs(high), 1e-9)  # models keep float32
    return (
        float(np.mean((split_thresholds < low - margin) | (split_thresholds > high + margin)))
        if low < high
        else 0.0
    )


def check_column_order(fit: SampleFit, diagnostics: Diagnostics) -> None:
    """Exchange each pair of like columns, and refuse if the model then predicts clearly better.

    An endpoint is asked about too few records to be sure, so its order is in doubt unless every exchange is
    worse.
    """
    target, model, records = fit.target, fit.target.model, len(fit.sample)
    is_unnamed = model.input_names is None and (model.adapter.features is not None or target.is_remote)
    if model.spec.inputs is not None or not is_unnamed:
        return
    kinds = [dtype.kind for dtype in frame_of(target.converters, fit.sample).dtypes]
    is_number = [kind in "iufb" for kind in kinds]
    truths = (one for one, kind in zip(target.converters, kinds, strict=True) if kind == "b")
    as_numbers = tuple(replace(one, dtype=np.dtype(int)) for one in truths)  # so that they can change places
    pairs = [(a, b) for a, b in combinations(range(len(kinds)), 2) if is_number[a] == is_number[b]]
    if not pairs or (model.adapter.features is None and _goes_by_name(fit, as_numbers)):
        return
    size, found = min(records, _EXCHANGE_QUERIES // len(pairs)), list[Comparison]()
    if size >= min(_FEWEST_EXCHANGED, records) and model.spec.max_queries is None:
        found = fit.compare([_exchange(target, as_numbers, *pair) for pair in pairs], size, retries=False)
        found = sorted((one for one in found if not one.is_rejected), key=_gain, reverse=True)
    if found and size < records and _gain(found[0]) > 0:
        (again,) = fit.compare([found[0].rival], retries=False)
        found[0] = found[0] if again.is_rejected else again
    best = max(found, key=_gain, default=None)
    if best and _gain(best) > CLEAR_LEAD + 0.5:  # the best of many gains something by chance
        problem = f"It takes columns by position, and does clearly better with {best.rival.words}."
        diagnostics.refuse("accuracy", problem, _ORDER_ADVICE)
    elif not target.is_remote:
        diagnostics.warn(
            "It does not name its inputs, so it gets the table's columns in order. `inputs` sets another."
        )
    elif not best or _gain(best) > -2:
        diagnostics.doubt("order-unverified")


def _exchange(target: Target, converters: tuple[InputConverter, ...], first: int, second: int) -> Rival:
    order = list(range(len(target.feed)))
    order[first], order[second] = second, first
    return Rival(
        f"{target.inputs[first]!r} and {target.inputs[second]!r} exchanged",
        converters,
        reframe=lambda frame: frame.iloc[:, order].set_axis(frame.columns, axis=1),
    )


def _goes_by_name(fit: SampleFit, converters: tuple[InputConverter, ...]) -> bool:
    """Tell whether a server minds the columns' names: under other names it fails, or answers otherwise."""
    names = [f"unknown_{place}" for place in range(len(fit.target.inputs))]
    renamed = Rival(converters=converters, reframe=lambda frame: frame.set_axis(names, axis=1))
    for _ in range(2):  # once may be a passing fault
        (found,) = fit.compare([renamed], _FEWEST_EXCHANGED, retries=False)
        if not found.is_rejected:
            return bool(found.moved.max() > TOLERANCE)
    return True


def _gain(exchange: Comparison) -> float:
    """Give an exchange's lead over the table's order. One that changes no answer does not matter."""
    return exchange.lead if exchange.moved.max() > TOLERANCE else -np.inf


@dataclass(frozen=True)
class Indifference:
    """Evidence that a model's answers do not change with the sensitive value."""

    problem: str
    is_misfed: bool = False
    """Whether other codes for the same values do."""


def explain_indifference(fit: SampleFit, secret: Secret, diagnostics: Diagnostics) -> None:
    """Refuse a model that no candidate moves if it seems misfed, and else warn that it ignores the column."""
    if (found := indifference(fit, secret)) is None:
        return
    feature = _converter_of(secret, fit.target).feature
    if found.is_misfed:
        diagnostics.refuse("categories", f"{found.problem}.", _CODES_ADVICE.format(secret.name))
    elif feature.categories is None and feature.takes != "number" and fit.is_guessing:
        problem = f"{found.problem}, and its answers are no better than chance."
        diagnostics.refuse("accuracy", problem, "Give the values as it was trained on them.")
    else:
        diagnostics.warn(
            f"{found.problem}. Either it makes little use of that column, or it was trained on other values."
        )


def indifference(fit: SampleFit, secret: Secret) -> Indifference | None:
    """Find out whether no candidate moves a model, and if so whether other codes for them do."""
    model, picks, is_remote = fit.probe, secret.spaced_candidates(_MOST_CANDIDATES), fit.target.is_remote
    sample = fit.sample.take(slice(_REMOTE_QUERIES // len(picks) if is_remote else None))
    candidates = [{name: values[pick] for name, values in secret.candidates.items()} for pick in picks]
    if _reacts(model, [Rival(columns=one) for one in candidates], sample):
        return None

    problem = f"Changing {secret.name!r} changed none of its answers to {len(sample):,} records"
    converter, few = _converter_of(secret, fit.target), sample.take(slice(10 if is_remote else None))
    if converter.feature.categories is not None:
        return Indifference(problem)
    # Each candidate in turn gets a code, which the trial's converter turns into the value to try.
    column = converter.column
    coded = [Rival(columns=one | {column.name: np.int32(code)}) for code, one in enumerate(candidates)]
    blanked = Rival(columns={column.name: few[column.name].dtype.type(column.blank)})
    blank = model.ask(few, blanked, retries=False) if column.has_missing else None
    for how, values in _other_codings(converter, secret.candidates[column.name][picks]):
        if _reacts(
            model.fed_by([InputConverter(column, converter.feature, values.dtype, values)]), coded, few, blank
        ):
            return Indifference(f"{problem}, but it does when the values are {how}", is_misfed=True)
    return Indifference(problem)


def check_shifted_codes(fit: SampleFit, secret: Secret, diagnostics: Diagnostics) -> None:
    """Refuse trees that learnt the secret's codes one lower or higher, and so still react to some of them.

    Such a model has a split just outside the table's codes, and fits the labels better once they are shifted.
    """
    name, converter = secret.columns[0], _converter_of(secret, fit.target)
    is_coded = converter.column.kind == "integer" and converter.feature.categories is None
    is_plain = secret.edges is None and len(secret.columns) == 1
    if fit.target.is_remote or not (is_coded and is_plain) or len(encoded := secret.candidates[name]) < 3:
        return
    few = fit.sample.take(slice(_PROBED_FOR_SPLITS))
    for way, shift, end in (("lower", -1, encoded.min()), ("higher", 1, encoded.max())):
        inside, outside, beyond = (Rival(columns={name: end + step * shift}) for step in range(3))
        within, further = fit.probe.compare([inside, beyond], outside.changed(few))
        if not (within.moved.any() and further.is_ignored):
            continue
        (shifted,) = fit.compare([Rival(columns={name: fit.sample[name] + shift})], retries=True)
        if shifted.lead > CLEAR_LEAD:
            problem = f"It fits the training records clearly better when the codes of {name!r} are one {way}."
            diagnostics.refuse("categories", problem, _CODES_ADVICE.format(name))


def _reacts(model: Probe, rivals: Sequence[Rival], records: Records, blank: Answers | None = None) -> bool:
    """Tell whether some rivals are answered differently, other than as a `blank` would be."""
    answers = [one for one in model.ask_each(rivals, records, retries=False) if one is not None]
    if blank is not None:  # a split between blanks and all else sends far numbers the way of the blanks
        answers = [one for one in answers if model.moved(one, blank).any()]
    return any(model.moved(one, answers[0]).any() for one in answers)


def _converter_of(secret: Secret, target: Target) -> InputConverter:
    return target.feed[target.inputs.index(secret.columns[0])]


def _other_codings(converter: InputConverter, encoded: Array) -> Iterator[tuple[str, Array]]:
    """List other ways in which some of a column's values may have been given in training."""
    given, takes = np.asarray(converter(encoded)), converter.feature.takes
    ranks = np.arange(len(encoded))
    if all(isinstance(value, str) for value in given):
        for how, respell in _RESPELLINGS.items():
            if (texts := [respell(text) for text in given]) != list(given):
                yield how, np.array(texts, object)
    elif not converter.column.is_coded:
        for factor in (100, 1000):
            yield f"{factor} times smaller", encoded / factor
            yield f"{factor} times larger", encoded * factor
    for how, values in (("numbered 0, 1 and so on", ranks), ("numbered 1, 2 and so on", ranks + 1)):
        yield how, values.astype(str).astype(object) if takes == "text" else values
    if takes in ("any", "number"):
        yield "scaled to lie around 0", np.linspace(-1, 1, len(encoded), dtype=FLOAT)
        yield "numbers outside the table's range", np.linspace(-_FAR, _FAR, len(encoded), dtype=FLOAT)
    for pair in _PAIRS if takes in ("any", "text") and len(encoded) == 2 else ():
        yield f"written {pair[0]} and {pair[1]}", np.array(pair, object)


@contextlib.contextmanager
def naming_value_labels(table: Table, inputs: Sequence[str]) -> Iterator[None]:
    """Add to a refusal in this block that a model may know some of its inputs by their codes."""
    try:
        yield
    except (InputError, ModelError) as error:
        if labelled := [name for name in inputs if match(name, table.labelled)]:
            raise type(error)(f"{error}\n{doubt('value-labels', columns=labelled).sentence}") from None
        raise


def check_value_labels(fit: SampleFit, table: Table, diagnostics: Diagnostics) -> None:
    """Doubt value labels that change no answer, in a model that does not list its categories."""
    sample, ignored = fit.sample, []
    for one in fit.target.converters:
        if (name := one.column.name) in table.labelled and one.feature.categories is None:
            swapped = fit.probe.ask(sample.replace({name: np.roll(sample[name], 1)}))
            ignored += [name] * (swapped is None or not fit.probe.moved(swapped, fit.answers).any())
    if ignored:
        diagnostics.doubt("value-labels", columns=ignored)
