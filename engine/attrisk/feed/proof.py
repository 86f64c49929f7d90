"""Prove a model's feed: compare its answers with saved ones, or with those on the user's own DataFrame."""

import numpy as np
import pandas as pd

from attrisk.core.arrays import Floats, Ints
from attrisk.core.errors import InputError, listing
from attrisk.data.column import match
from attrisk.data.levels import levels_of
from attrisk.data.records import Records
from attrisk.data.sampling import shuffled_sample
from attrisk.data.table import Table
from attrisk.feed.rivals import Probe, Rival
from attrisk.feed.target import Target
from attrisk.formats.summary import Feed
from attrisk.models.answers import TOLERANCE

_LOCAL_RECORDS, _REMOTE_RECORDS = 2_000, 300
_RARE_VALUES = 10  # of each column, which a sample may miss


def prove_feed(target: Target, table: Table, pool: Records) -> Feed:
    """Verify on some of the training records in `pool` that a model is fed rightly, and refuse a mismatch."""
    if target.saved:
        pool = pool.take(target.saved.has_answer(pool))
        if not len(pool):
            raise InputError(
                f"`saved_answers` names {listing(target.saved.names)}, which is blank for the "
                "training records."
            )
        return _against_saved_answers(target, _varied_sample(target, pool))
    frame = None if target.is_remote else table.training_frame
    if frame is not None and (feed := _against_own_rows(target, frame, _varied_sample(target, pool))):
        return feed
    description = "Not proven: it was only checked for signs of a wrong feed. `saved_answers` would prove it."
    return Feed(model=target.name, proof="none", records=0, description=description)


def _varied_sample(target: Target, pool: Records) -> Records:
    """Draw a sample, and add a record for each of the rarest categories and for each column's blank."""
    size = _REMOTE_RECORDS if target.is_remote else _LOCAL_RECORDS
    places: list[int] = []
    for converter in target.converters:
        values = pool[converter.column.name]
        keys = values if converter.column.is_coded else np.isnan(values)
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        places += firsts[np.argsort(counts)[:_RARE_VALUES]].tolist()
    rare = pool.rows[list(dict.fromkeys(places))[: size // 2]]
    return pool.take(np.isin(pool.rows, np.append(rare, shuffled_sample(pool, size).rows)))


def _against_saved_answers(target: Target, sample: Records) -> Feed:
    assert target.saved is not None
    gaps, saved = target.saved.gaps(sample, target.query(sample), target.task), listing(target.saved.names)
    if wrong := np.count_nonzero(gaps):
        suspects = _columns_behind(target, sample, gaps)
        cause = (
            f"The likely cause is {' or '.join(map(repr, suspects))}"
            if suspects
            else "No one column explains it"
        )
        raise InputError(
            f"Its answers differ from those saved in {saved} for {wrong:,} of {len(sample):,} "
            "training records.\n"
            f"{cause}. Give the columns in the form and order of training, and check that this model "
            "gave those answers."
        )
    description = f"Proven: its answers equal those saved in {saved} for {len(sample):,} training records."
    return Feed(model=target.name, proof="saved-answers", records=len(sample), description=description)


def _columns_behind(target: Target, sample: Records, gaps: Floats) -> list[str]:
    """Name the one or two inputs whose values best tell which answers differ, and in which direction."""
    shares = {}
    for converter in target.converters:
        column, values = converter.column, sample[converter.column.name]
        levels = levels_of(column, values, bins=10).codes(values)
        shares[column.name] = max(_explained(levels, one) for one in (gaps, (gaps != 0).astype(float)))
    first, *rest = sorted(shares, key=lambda name: -shares[name])
    return [name for name in (first, *rest[:1]) if shares[name] > max(0.005, shares[first] / 2)]


def _explained(levels: Ints, values: Floats) -> float:
    """Compute the share of variance that some levels explain, beyond what chance gives."""
    counts, centred = np.bincount(levels), values - values.mean()
    between = float((np.bincount(levels, centred) ** 2 / np.maximum(counts, 1)).sum())
    total = float(centred @ centred)
    return between / total - (np.count_nonzero(counts) - 1) / len(values) if total > 1e-12 else 0.0


def _against_own_rows(target: Target, frame: pd.DataFrame, sample: Records) -> Feed | None:
    """Call the model on the user's own rows; None if it cannot take those, or answers at random."""
    model, names = Probe(target, sample), [str(name) for name in frame.columns]
    rows = frame.iloc[sample.rows]
    own = {
        one.feature.name: rows.iloc[:, names.index(match(one.column.name, names) or "")]
        for one in target.converters
        if one.is_as_given
    }

    def with_own(*given: str | int) -> Rival:
        """Give the user's own cells in these columns, and ours in the others."""
        return Rival(
            reframe=lambda fed: pd.DataFrame(
                {name: (own[name] if name in given else fed[name]).reset_index(drop=True) for name in fed}
            )
        )

    def differing(rival: Rival) -> int:
        (found,) = model.compare([rival], sample, ours=theirs)
        return len(sample) if found.is_rejected else int((found.moved > TOLERANCE).sum())

    if not own or (theirs := model.ask(sample, with_own(*own))) is None:
        return None
    if wrong := int((model.moved(theirs, target.query(sample)) > TOLERANCE).sum()):
        if differing(with_own(*own)):
            return None
        column_of = {one.feature.name: one.column.name for one in target.converters}
        likely = min(own, key=lambda name: differing(with_own(name)))
        raise InputError(
            f"It answers {wrong:,} of {len(sample):,} records otherwise than on the DataFrame's own rows.\n"
            f"The likely cause is {column_of[likely]!r}: give all its cells one type, as they had in "
            "training."
        )
    converted = [one.column.name for one in target.converters if not one.is_as_given]
    apart = f", once {listing(converted)} had been converted to what it takes" if converted else ""
    description = f"Proven: it answers {len(sample):,} records as it does on the DataFrame's own rows{apart}."
    return Feed(model=target.name, proof="own-rows", records=len(sample), description=description)
