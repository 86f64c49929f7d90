"""Tell a model that ignores the secret from one that learnt it under other codes, and so is misfed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Array, Floats
from attrisk.data.records import Records
from attrisk.data.secret import Secret
from attrisk.feed.converter import FLOAT, InputConverter
from attrisk.feed.rivals import Experiments
from attrisk.feed.sample_fit import CLEAR_LEAD, SampleFit
from attrisk.feed.target import Target
from attrisk.models.diagnostics import Diagnostics

_MOST_CANDIDATES = 8
_REMOTE_QUERIES = 120
_PROBED_FOR_SPLITS = 200
_FAR = 1e9
_FIX = "Give the values of {!r} as it was trained on them; data.replace renames them."
_RESPELLINGS: dict[str, Callable[[str], str]] = {
    "with a space in front": " {}".format,
    "in lower case": str.lower,
    "in capitals": str.upper,
    "with a capital first": str.capitalize,
    "cut to their first letter": lambda text: text[:1].upper(),
    "cut to their first letter, in lower case": lambda text: text[:1].lower(),
}
_PAIRS = (("no", "yes"), ("No", "Yes"), ("N", "Y"), ("female", "male"), ("Female", "Male"), ("F", "M"))


@dataclass(frozen=True)
class Indifference:
    """Evidence that a model's answers do not change with the sensitive value."""

    problem: str
    is_misfed: bool = False
    """Whether other codes for the same values do."""


def explain_indifference(
    target: Target, sample: Records, fit: SampleFit, secret: Secret, diagnostics: Diagnostics
) -> None:
    """Refuse a model that no candidate moves if it seems misfed, and else warn that it ignores the column."""
    if (found := indifference(target, sample, secret)) is None:
        return
    feature = target.converters[target.inputs.index(secret.columns[0])].feature
    if found.is_misfed:
        diagnostics.refuse("categories", f"{found.problem}.", _FIX.format(secret.name))
    elif feature.categories is None and feature.takes != "number" and fit.is_guessing:
        problem = f"{found.problem}, and its answers are no better than chance."
        diagnostics.refuse("accuracy", problem, "Give the values as it was trained on them.")
    else:
        diagnostics.warn(
            f"{found.problem}. Either it makes little use of that column, or it was trained on other values."
        )


def indifference(target: Target, sample: Records, secret: Secret) -> Indifference | None:
    """Find out whether no candidate moves a model, and if so whether other codes for them do."""
    picks = secret.spaced_candidates(_MOST_CANDIDATES)
    sample = sample.take(slice(_REMOTE_QUERIES // len(picks) if target.is_remote else len(sample)))
    model = Experiments(target, sample)
    if _reacts(model, secret.put_in(sample, picks), len(picks)):
        return None

    problem = f"Changing {secret.name!r} changed none of its answers to {len(sample):,} records"
    place = target.inputs.index(secret.columns[0])
    converter, few = target.converters[place], sample.take(slice(10 if target.is_remote else len(sample)))
    if converter.feature.categories is not None:
        return Indifference(problem)
    # Each candidate in turn gets a code, which the trial's converter turns into the value to try.
    codes = np.repeat(np.arange(len(picks), dtype=np.int32), len(few))
    coded = secret.put_in(few, picks).replace({converter.column.name: codes})
    blank = _answers_to_blanks(model, few, converter)
    for how, values in _other_codings(converter, secret.candidates[converter.column.name][picks]):
        trial = InputConverter(converter.column, converter.feature, values.dtype, values)
        if _reacts(model.with_converters({place: trial}), coded, len(picks), blank):
            return Indifference(f"{problem}, but it does when the values are {how}", is_misfed=True)
    return Indifference(problem)


def check_shifted_codes(target: Target, sample: Records, secret: Secret, diagnostics: Diagnostics) -> None:
    """Refuse trees that learnt the secret's codes one lower or higher, and so still react to some of them.

    Such a model has a split just outside the table's codes, and fits the labels better once they are shifted.
    """
    name = secret.columns[0]
    converter, encoded = target.converters[target.inputs.index(name)], secret.candidates[name]
    is_coded = converter.column.kind == "integer" and converter.feature.categories is None
    if (
        target.is_remote
        or not is_coded
        or secret.edges is not None
        or len(secret.columns) > 1
        or len(encoded) < 3
    ):
        return
    model = Experiments(target, sample)
    few = sample.take(slice(_PROBED_FOR_SPLITS))
    for shift, end in ((-1, encoded.min()), (1, encoded.max())):
        asked = Records.concat(
            [few.replace({name: np.full(len(few), end + step * shift)}) for step in range(3)]
        )
        if (answers := model.ask(asked)) is None:
            continue
        inside, outside, beyond = np.split(target.task.scores(answers), 3)
        if np.allclose(inside, outside, 0, 1e-7) or not np.allclose(outside, beyond, 0, 1e-7):
            continue
        shifted, plain = model.ask(sample.replace({name: sample[name] + shift})), target.query(sample)
        if shifted is not None and model.lead(sample, shifted, plain) > CLEAR_LEAD:
            way = "lower" if shift < 0 else "higher"
            problem = f"It fits the training records clearly better when the codes of {name!r} are one {way}."
            diagnostics.refuse("categories", problem, _FIX.format(name))


def _reacts(model: Experiments, records: Records, parts: int, blank: Floats | None = None) -> bool:
    """Tell whether equal parts of some records are answered differently, other than as a `blank` would be."""
    if (answers := model.ask(records, retries=False)) is None:
        return False
    scores = np.split(model.target.task.scores(answers), parts)
    if blank is not None:  # a split between blanks and all else sends far numbers the way of the blanks
        scores = [part for part in scores if not np.allclose(part, blank, 0, 1e-7)]
    return any(not np.allclose(part, scores[0], 0, 1e-7) for part in scores)


def _answers_to_blanks(model: Experiments, records: Records, converter: InputConverter) -> Floats | None:
    column = converter.column
    if not column.has_missing:
        return None
    blanks = np.full_like(records[column.name], column.blank)
    answers = model.ask(records.replace({column.name: blanks}), retries=False)
    return None if answers is None else model.target.task.scores(answers)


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
