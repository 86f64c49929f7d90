"""The one comparison of a model's feed with its rivals."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from attrisk.feed.rivals import CLEAR_LEAD, Probe, Rival, with_text
from tests.models.helpers import Checked, wrap


@pytest.fixture
def probed():
    """A probe of a model that goes by `x` alone and takes only numbers, and the sizes of its calls."""
    rng, calls = np.random.default_rng(0), []
    frame = pd.DataFrame({"x": rng.normal(size=400), "s": rng.integers(0, 2, 400)})

    def model(given):
        calls.append(len(given))
        return 1 / (1 + np.exp(-3 * given["x"].to_numpy(float)))

    checked = Checked(wrap(model), frame.assign(y=(frame.x > 0).astype(int)), label="y", secret="s")
    calls.clear()
    return Probe(checked.target, checked.records), calls


def test_changed_records_share_one_call_with_the_present_feed(probed):
    probe, calls = probed
    x = probe.pool["x"]
    rivals = [Rival(columns={"s": 1}), Rival(columns={"x": -x}), Rival(columns={"x": 10 * x})]
    ignored, worse, better = probe.compare(rivals, probe.pool)
    assert calls == [4 * 400]
    assert (ignored.is_ignored, ignored.lead) == (True, 0)
    assert worse.moved.all()
    assert worse.lead < -CLEAR_LEAD < CLEAR_LEAD < better.lead


def test_the_present_feed_is_asked_about_the_same_records_once(probed):
    probe, calls = probed
    single = Rival(converters=(replace(probe.target.converters[0], dtype=np.dtype(np.float16)),))
    swap = Rival(reframe=lambda frame: frame.iloc[:, ::-1].set_axis(frame.columns, axis=1))
    (rounded,), (swapped,) = (probe.compare([rival], probe.pool) for rival in (single, swap))
    assert calls == [400] * 3
    assert 0 < rounded.moved.max() < 0.01
    assert swapped.lead < -CLEAR_LEAD
    probe.compare([swap], probe.pool.replace({"x": -probe.pool["x"]}))
    assert calls == [400] * 5


def test_a_rejected_feed_loses_and_is_not_taken_for_ignored(probed):
    probe, calls = probed
    nonsense = with_text(probe.target.converters[0])
    (found,) = probe.compare([nonsense], probe.pool)
    assert (found.is_rejected, found.is_ignored, found.lead, calls) == (True, False, -np.inf, [400])
    own = Rival(converters=probe.target.converters, columns={"x": 0.5})
    (found,) = probe.fed_by(nonsense.converters).compare([own], nonsense.changed(probe.pool))
    assert (found.is_rejected, found.lead) == (True, np.inf)
