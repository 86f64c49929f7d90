"""The membership attacks against their definitions, and what each of them may know."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import t
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

from attrisk.analyses.membership.attacks import MEMBERSHIP_ATTACKS
from attrisk.analyses.membership.attacks.knowledge import MembershipKnowledge
from attrisk.analyses.membership.roc import Roc
from attrisk.learners.known import Attribute, KnownRecords
from tests.analyses.membership.populations import INPUTS, Population, audit, fitted


@pytest.mark.parametrize("most_records", [1, 4])
def test_the_game_between_references_equals_a_slow_version_from_its_definition(most_records):
    population = Population(1, most_records)
    train, holdout = population.draw(500), population.draw(100)
    model = fitted(DecisionTreeClassifier(min_samples_leaf=4, random_state=0), train)
    pool, fits = pd.concat([train, holdout], ignore_index=True), []

    def trainer(inputs, labels, seed):
        fits.append((clone(model).fit(inputs, labels), set(map(tuple, inputs.to_numpy()))))
        return fits[-1][0]

    result = audit(model, train, holdout, membership={"references": 8}, model_options={"trainer": trainer})
    del fits[:-8]  # the copies that proved the trainer
    said = np.array([one.predict_proba(train[INPUTS])[train.index, train.y] for one, _ in fits])
    had = np.array([[tuple(row) in seen for row in train[INPUTS].to_numpy()] for _, seen in fits])
    for block in (had[:4], had[4:]):
        assert set(block.sum(axis=0)) == {3}
        assert pd.DataFrame(block.T).groupby(train.person).nunique().max(axis=None) == 1
        by_label = (
            pd.DataFrame(~block.T).groupby(train.person).first().groupby(train.groupby("person").y.first())
        )
        assert np.ptp(by_label.sum().to_numpy(), axis=1).max() < 25  # and exactly even with the holdout's

    members, strangers = [], []
    for played in range(8):
        others = slice(4, 8) if played < 4 else slice(4)
        usual = sum(np.average(said[others], 0, weights=side) for side in (had[others], ~had[others])) / 2
        scores = pd.Series(np.log((said[played] + 0.001) / (usual + 0.001))).groupby(train.person).mean()
        is_member = pd.Series(had[played]).groupby(train.person).first()
        members, strangers = [*members, *scores[is_member]], [*strangers, *scores[~is_member]]
    threshold = sorted(strangers, reverse=True)[len(strangers) // 100]

    (found,) = result.membership
    rmia = next(one for one in found.attacks if one.attack == "rmia")
    assert (found.members, found.evidence, found.by_person) == (500, "references", most_records > 1)
    assert rmia.tpr.value == pytest.approx(np.mean(np.array(members) > threshold), abs=0.002)
    assert rmia.auc.value == pytest.approx(
        np.mean(np.sign(np.subtract.outer(members, strangers)) + 1) / 2, abs=1e-3
    )
    logged = pd.read_parquet(f"{result.folder}/membership_answers")
    for number, one in enumerate([model, *(fit for fit, _ in fits)], -1):
        expected = one.predict_proba(pool[INPUTS])[pool.index, pool.y].tolist()
        assert logged.query(f"reference == {number}").confidence.tolist() == expected


def knowledge_of(records=4_000, blocks=4, lead=1.5):
    """Records of which some are hard and some easy. A second query moves an answer only by chance."""
    random = np.random.default_rng(0)
    ease, is_member = random.normal(size=records), random.random(records) < 0.5
    had = np.vstack([random.integers(4, size=records) != np.arange(4)[:, None] for _ in range(blocks)])
    odds = 1.5 * ease + lead * np.vstack([had, is_member]) + 0.5 * random.normal(size=(len(had) + 1, records))
    attributes, labels = (Attribute("ease", None, ease),), random.integers(2, size=records)
    known = KnownRecords(attributes, labels, 2, np.arange(2), people=np.arange(records))
    signals = np.array([odds, random.normal(size=odds.shape)], np.float32)
    return MembershipKnowledge(known, expit(signals[0]), signals, had, 4, is_member, 0)


def scores_of(name, knowledge):
    attack = MEMBERSHIP_ATTACKS[name]
    return attack.run(
        replace(knowledge, is_member=np.zeros(0, bool)) if attack.needs_references else knowledge
    )


def test_attacks_that_allow_for_each_records_difficulty_beat_the_loss_attack():
    knowledge = knowledge_of()
    found = {
        name: Roc.of(scores_of(name, knowledge)[-1], knowledge.is_member).tpr(0.01)
        for name in MEMBERSHIP_ATTACKS
    }
    assert found["blind"] < 0.02 < found["loss"] < 0.15 < 0.3 < found["lira"]
    assert min(found["learned"], found["quantile"], found["rmia"]) > 0.5


def test_lira_equals_a_slow_version_from_its_definition():
    knowledge = knowledge_of(30)
    for played, record in zip((0, 5, 15, 16), range(4), strict=True):
        others = np.arange(16) // 4 != played % 16 // 4
        odds, had = knowledge.signals[0, :16, record][others], knowledge.trained_on[others, record]
        squares = [np.var(side) * len(side) for side in (odds[had], odds[~had])]
        inside, outside = (
            t.logpdf(
                knowledge.signals[0, played, record],
                10,
                side.mean(),
                np.sqrt((own + 24 * sum(squares) / 10) / (len(side) - 1 + 24)),
            )
            for side, own in zip((odds[had], odds[~had]), squares, strict=True)
        )
        assert scores_of("lira", knowledge)[played, record] == pytest.approx(inside - outside, abs=1e-3)


@pytest.mark.parametrize("name", [name for name, one in MEMBERSHIP_ATTACKS.items() if one.needs_references])
@pytest.mark.parametrize("is_tied", [False, True])
def test_where_membership_moves_no_answer_the_references_show_none(name, is_tied):
    knowledge = knowledge_of(500, lead=0)
    if is_tied:
        knowledge = replace(
            knowledge, confidence=knowledge.confidence.round(), signals=np.sign(knowledge.signals)
        )
    roc = Roc.of(scores_of(name, knowledge)[:-1], knowledge.trained_on)
    assert (roc.auc().value, roc.tpr(0.01)) == pytest.approx((0.5, 0.01), abs=0.025)


@pytest.mark.parametrize("name", ["loss", "quantile", "blind"])
def test_a_score_hangs_on_nothing_that_the_attack_does_not_declare(name):
    attack, knowledge = MEMBERSHIP_ATTACKS[name], knowledge_of(600)
    scores, is_asked = attack.run(knowledge)[-1], knowledge.folds(3) == 0
    is_changed = (np.arange(17) < 16) | (not attack.sees_model)
    changed = replace(
        knowledge,
        is_member=knowledge.is_member ^ (is_asked if attack.knows_examples else True),
        confidence=np.where(is_changed[:, None], 1 - knowledge.confidence, knowledge.confidence),
    )
    assert np.array_equal(attack.run(changed)[-1, is_asked], scores[is_asked])


@pytest.mark.parametrize("name", MEMBERSHIP_ATTACKS)
def test_a_score_does_not_hang_on_where_a_record_stands(name):
    knowledge, twice = knowledge_of(400), np.tile(np.arange(400), 2)
    tied = {name: getattr(knowledge, name).round(1)[..., twice] for name in ("confidence", "signals")}
    rest = {"records": knowledge.records.take(twice), "trained_on": knowledge.trained_on[:, twice]}
    doubled = replace(knowledge, **tied, **rest, is_member=knowledge.is_member[twice])
    np.testing.assert_allclose(*scores_of(name, doubled)[-1].reshape(2, -1), atol=1e-4)
