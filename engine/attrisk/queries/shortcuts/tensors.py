"""The look-up for networks: each value is encoded once, and the queries are added up on the model's device.

A query's features are those of its record's known columns plus those of one value on each axis. The answers
stay on the device, where they are tallied.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from attrisk.core.arrays import Array, Ints, beside, namespace
from attrisk.data.records import Records
from attrisk.feed.target import Target
from attrisk.models.answers import Answers, ClassAnswers, NumericAnswers, RawAnswers
from attrisk.models.network import Network, is_out_of_memory
from attrisk.models.trees import InputFormat, NoShortcut
from attrisk.queries.enumeration import ROUND_ROWS, PlainQuerier, QueryFunction, slices
from attrisk.queries.grid import Axis
from attrisk.queries.shortcuts.features import (
    CELLS,
    FeatureEncoder,
    FeatureTable,
    InputDomain,
    calling_the_model,
)

_TALLIED_CELLS = 1 << 17  # answers times classes, which stay in the processor's cache
_GPU_CELLS = 1 << 28
_CHECKED_VARIANTS = 128
_NEAR_TIE = 1e-5


class _TracedEncoder:
    """Encodes through preprocessing whose structure shows that each feature follows from one column."""

    def __init__(self, target: Target, network: Network, domain: InputDomain, axes: Sequence[Axis]) -> None:
        if target.native is None or network.has_front:
            raise NoShortcut("its preprocessing cannot be looked into")
        self._encoder = FeatureEncoder(target, domain, axes, InputFormat(np.dtype(np.float64)))
        self.axes, self.width = self._encoder.axes, self._encoder.width

    def features(self, records: Records) -> Array:
        return self._encoder.for_records(records).features(slice(None))


class _TriedEncoder:
    """Encodes through any other preprocessing, whose features for each axis are found by trying its values.

    That each depends on nothing else is checked on every record: it is encoded with each value of each axis,
    or with 128 of a longer one's, and in other combinations than the next record.
    """

    def __init__(self, target: Target, network: Network, domain: InputDomain, axes: Sequence[Axis]) -> None:
        self._target, self._network, self._tried = target, network, axes
        self.width = self._encoded(domain.example).shape[1]
        self.axes = [self._table(domain, axis) for axis in axes]
        outputs = np.concatenate([one.outputs for one in self.axes])
        if len(np.unique(outputs)) < len(outputs):
            raise NoShortcut("its preprocessing mixes the columns that are tried")

    def _table(self, domain: InputDomain, axis: Axis) -> FeatureTable:
        if len(axis) * self.width > 4 * CELLS:
            raise NoShortcut("a column to be tried has too many encoded values")
        table = self._encoded(domain.side_by_side(axis.columns, self._target.inputs, slice(0, len(axis))))
        outputs = np.flatnonzero(~np.isclose(table, table[:1], 0, 0, equal_nan=True).all(axis=0))
        return FeatureTable(outputs, table[:, outputs])

    def features(self, records: Records) -> Array:
        variants = min(max(map(len, self._tried)), _CHECKED_VARIANTS)
        runs = slices(len(records), CELLS // (4 * variants * self.width))
        return np.concatenate([self._checked(records.take(run), variants) for run in runs])

    def _checked(self, records: Records, variants: int) -> Array:
        random, count = np.random.default_rng(records.rows[:1]), len(records)
        picks = [
            ((random.integers(len(axis), size=(count, 1)) + np.arange(variants)) % len(axis)).ravel()
            for axis in self._tried
        ]
        asked = records.take(np.repeat(np.arange(count), variants))
        for axis, pick in zip(self._tried, picks, strict=True):
            asked = asked.replace(axis.take(pick).columns)
        encoded = self._encoded(asked)
        expected = np.repeat(known := encoded[::variants].copy(), variants, axis=0)
        for table, pick in zip(self.axes, picks, strict=True):
            expected[:, table.place] = table.table.take(pick, axis=0)
        if not np.array_equal(encoded, expected) and not np.allclose(
            encoded, expected, 1e-6, 0, equal_nan=True
        ):
            raise NoShortcut("its preprocessing mixes a column that is tried with others")
        return known

    def _encoded(self, records: Records) -> Array:
        with calling_the_model():
            return self._network.matrix(self._target.model.adapter.encoded(self._target.frame(records)))


class TensorQuerier:
    """Queries a model's network directly. Its answers are the device's arrays."""

    def __init__(self, target: Target, domain: InputDomain, axes: Sequence[Axis]) -> None:
        if (network := target.network(domain.example)) is None:
            raise NoShortcut("no part of it takes one matrix of numbers")
        self._target, self.network, self._plain = target, network, PlainQuerier(target, axes)
        self._encoder: _TracedEncoder | _TriedEncoder
        try:
            self._encoder = _TracedEncoder(target, network, domain, axes)
        except NoShortcut:
            self._encoder = _TriedEncoder(target, network, domain, axes)
        self.max_records = max(1, CELLS // self._encoder.width)
        self._variants: tuple[Sequence[Ints], Any] | None = None
        self.obstacle: Exception | None = None
        """Why some queries went to the model itself after all."""

    @property
    def batch(self) -> int:
        """A GPU runs a whole batch at once. A CPU runs pieces that fit its cache, and tallies many."""
        network, widest = self.network, max(self._axes[0].shape[1], self._target.task.width)
        if network.is_on_gpu:
            return max(1, min(network.batch, _GPU_CELLS // widest))
        return max(1, min(CELLS // widest, max(network.batch, _TALLIED_CELLS // self._target.task.width)))

    @functools.cached_property
    def _axes(self) -> list[Any]:
        """For each axis, the row that each of its values adds."""
        return [self._rows_of(axis) for axis in self._encoder.axes]

    def _rows_of(self, axis: FeatureTable) -> Any:
        width, parts = self._encoder.width, []
        for run in slices(len(axis.table), CELLS // width):
            features = self._assembled(np.zeros((run.stop - run.start, width)), [axis], [run])
            parts.append(self.network.entered(features, is_first=False))
        return namespace(parts[0]).concatenate(parts)

    @staticmethod
    def _assembled(features: Array, axes: Sequence[FeatureTable], picks: Sequence[Ints | slice]) -> Array:
        for axis, pick in zip(axes, picks, strict=True):
            features[:, axis.place] = axis.table[pick]
        return features

    def for_records(self, records: Records) -> QueryFunction:
        """Get ready to query these records. Any that the shortcut cannot answer go to the model itself."""
        plain = self._plain.for_records(records)
        try:
            features = np.array(self._encoder.features(records), np.float64)
        except NoShortcut as obstacle:
            self.obstacle = obstacle
            return plain
        for axis in self._encoder.axes:
            features[:, axis.place] = 0
        known = self.network.entered(features)

        def query(which: slice, picks: Sequence[Ints]) -> Answers:
            try:
                answers = self._answers(self._run(known[which], self._variants_of(picks)))
                return self._settled(answers, features[which], picks)
            except Exception as error:  # whatever the model raises; the plain querier words it without values
                if is_out_of_memory(error):
                    raise
                self.obstacle = error
            return plain(which, picks)

        return query

    def _variants_of(self, picks: Sequence[Ints]) -> Any:
        """Add up the axes' rows for each variant. The same `picks` come for many records."""
        if self._variants is None or self._variants[0] is not picks:
            self._variants = None
            rows = (
                axis[beside(axis, pick.astype(np.int64))]
                for axis, pick in zip(self._axes, picks, strict=True)
            )
            self._variants = picks, functools.reduce(lambda one, other: one + other, rows)
        return self._variants[1]

    def _run(self, known: Any, variants: Any) -> RawAnswers:
        """Answer each record with each variant in turn, in pieces of at most the network's batch."""
        xp, batch, width = namespace(known), self.network.batch, known.shape[1]
        step = math.ceil(len(variants) / math.ceil(len(variants) / batch))
        runs = [
            (some, part)
            for some in slices(len(known), batch // len(variants))
            for part in slices(len(variants), step)
        ]
        counts = [(some.stop - some.start) * (part.stop - part.start) for some, part in runs]
        start, labels, table = 0, [], None
        # BLAS rounds a batch's leftover rows differently, so an answer would depend on the shard size.
        rounded = min(ROUND_ROWS, batch)
        room = _empty(known, (max(counts) + -max(counts) % rounded, width), known.dtype)
        for (some, part), count in zip(runs, counts, strict=True):
            rows = room[: count + -count % rounded]
            xp.add(
                known[some, None],
                variants[None, part],
                out=rows[:count].reshape(some.stop - some.start, -1, width),
            )
            rows[count:] = rows[0] + 0
            raw = self.network.run(rows)
            labels += [] if raw.labels is None else [raw.labels[:count]]
            if (scores := raw.probabilities) is not None:
                table = _empty(scores, (scores.shape[1], sum(counts)), xp.float64) if table is None else table
                table[:, start : start + count] = scores[:count].T
            start += count
        return replace(
            raw,
            labels=np.concatenate(labels) if labels else None,
            probabilities=None if table is None else table.T,
        )

    def _answers(self, raw: RawAnswers) -> Answers:
        """Read a network's output where it lies. Each class's scores lie together, which is quickest."""
        task = self._target.task
        if raw.labels is not None:  # it draws the line between its classes itself
            return task.answers(raw, len(raw.labels))
        table: Any = raw.probabilities
        xp, table = namespace(table), table.T
        if not math.isfinite(table.sum()):
            raise NoShortcut("it gave an answer that is not a number")
        if task.is_regressor:
            return NumericAnswers(self._target.model.adapter.from_native(table.T)[:, -1])
        if len(table) == 1:
            table = xp.concatenate([0 * table if raw.are_log_odds else 1 - table, table])
        labels = table[1] > table[0] if len(table) == 2 else table.argmax(0)
        if raw.are_log_odds:
            table -= xp.amax(table, 0)
            xp.exp(table, out=table)
            table /= table.sum(0)
        return ClassAnswers(labels, table.T)

    def _settled(self, answers: Answers, features: Array, picks: Sequence[Ints]) -> Answers:
        """Ask the model itself where two classes tie within the network's precision, if it has more."""
        if not (self.network.exactly and isinstance(answers, ClassAnswers)):
            return answers
        assert answers.probabilities is not None
        table = answers.probabilities.T
        if len(near := np.flatnonzero((table >= table.max(0) - _NEAR_TIE).sum(0, np.int16) > 1)):
            record, variant = np.divmod(near, len(picks[0]))
            own = self.network.exactly(
                self._assembled(features[record], self._encoder.axes, [one[variant] for one in picks])
            )
            answers.labels[near], answers.probabilities[near] = own.argmax(axis=1), own
        return answers


def _empty(like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    return np.empty(shape, dtype) if namespace(like) is np else like.new_empty(shape, dtype=dtype)
