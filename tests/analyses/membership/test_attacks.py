"""The membership attacks against their definitions, and what each of them may know."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

from attrisk.analyses.membership.attacks import MEMBERSHIP_ATTACKS
from attrisk.analyses.membership.attacks.knowledge import MembershipKnowledge
from attrisk.analyses.membership.roc import Roc
from attrisk.learners.known import Attribute, KnownRecords
from tests.analyses.membership.populations import INPUTS, Population, audit, fitted


@pytest.mark.parametrize("most_records", [1, 4])
def test_rmia_equals_a_slow_version_from_its_definition(most_records, tmp_path):
    population = Population(1, most_records)
    train, holdout = population.draw(500), population.draw(400)
    model = fitted(DecisionTreeClassifier(min_samples_leaf=4, random_state=0), train)
    pool, references = pd.concat([train, holdout], ignore_index=True), []

    def trainer(inputs, labels, seed):
        references.append((clone(model).fit(inputs, labels), set(map(tuple, inputs.to_numpy()))))
        return references[-1][0]

    result = audit(model, train, holdout, membership={"references": 2}, model_options={"trainer": trainer})
    del references[:-2]  # the copies that proved the trainer
    answers = [one.predict_proba(pool[INPUTS]) for one in (model, *(fit for fit, _ in references))]
    by_person, halves = {}, {}
    for place, record in pool.iterrows():
        own, *others = (scores[place][int(record.y)] for scores in answers)
        by_person.setdefault(record.person, []).append(math.log((own + 0.001) / (sum(others) / 2 + 0.001)))
        halves.setdefault(record.person, set()).add(
            tuple(tuple(record[INPUTS]) in seen for _, seen in references)
        )
    assert all(own in ({(True, False)}, {(False, True)}) for own in halves.values())
    members, others = (
        [sum(by_person[one]) / len(by_person[one]) for one in set(part.person)] for part in (train, holdout)
    )
    threshold = sorted(others, reverse=True)[len(others) // 100]
    wins = sum((mine > theirs) + (mine == theirs) / 2 for mine in members for theirs in others)

    (found,) = result.membership
    rmia = next(one for one in found.attacks if one.attack == "rmia")
    assert (found.members, found.non_members, found.by_person) == (500, 400, most_records > 1)
    assert rmia.tpr.value == sum(score > threshold for score in members) / 500
    assert rmia.auc.value == pytest.approx(wins / (500 * 400), abs=1e-5)
    logged = pd.read_parquet(f"{result.folder}/membership_answers")
    for number, scores in enumerate(answers, -1):
        assert (
            logged.query(f"reference == {number}").confidence.tolist() == scores[pool.index, pool.y].tolist()
        )


def knowledge_of(records=4_000, references=8, lead=1.5, sureness=1.0):
    """Records of which some are hard and some easy. The references' odds are `sureness` times the model's."""
    random = np.random.default_rng(0)
    ease, is_member = random.normal(size=records), random.random(records) < 0.5
    halves = random.random((records, references // 2)) < 0.5
    trained_on = np.stack([halves, ~halves], axis=2).reshape(records, references)

    def odds(is_in):
        return 1.5 * ease[:, None] + lead * is_in + 0.5 * random.normal(size=is_in.shape)

    attributes, labels = (Attribute("ease", None, ease),), random.integers(2, size=records)
    known = KnownRecords(attributes, labels, 2, np.arange(2), people=np.arange(records))
    own, theirs = expit(odds(is_member[:, None])[:, 0]), expit(sureness * odds(trained_on) + sureness - 1)
    return MembershipKnowledge(known, own, theirs, trained_on, is_member, is_member.mean(), 0)


def found_by(name, knowledge):
    return Roc.of(MEMBERSHIP_ATTACKS[name].run(knowledge), knowledge.is_member).tpr(0.01)


def test_attacks_that_allow_for_each_records_difficulty_beat_the_loss_attack():
    found = {name: found_by(name, knowledge_of()) for name in MEMBERSHIP_ATTACKS}
    assert (
        found["blind"]
        < 0.02
        < found["loss"]
        < 0.15
        < found["rmia"]
        < 0.5
        < min(found["learned"], found["quantile"])
    )


def test_the_learned_attack_copes_with_references_that_are_surer_than_the_model():
    assert found_by("learned", knowledge_of(sureness=2)) > 0.5


@pytest.mark.parametrize("name", MEMBERSHIP_ATTACKS)
def test_a_score_hangs_on_nothing_that_the_attack_does_not_declare(name):
    attack, knowledge = MEMBERSHIP_ATTACKS[name], knowledge_of(600)
    scores, is_asked = attack.run(knowledge), knowledge.folds() == 0
    changed = {"is_member": knowledge.is_member ^ (is_asked if attack.knows_examples else True)}
    changed |= {} if attack.sees_model else {"confidence": 1 - knowledge.confidence}
    changed |= {} if attack.references else {"references": 1 - knowledge.references}
    assert np.array_equal(attack.run(replace(knowledge, **changed))[is_asked], scores[is_asked])


@pytest.mark.parametrize("name", MEMBERSHIP_ATTACKS)
def test_a_score_does_not_hang_on_where_a_record_stands(name):
    knowledge = knowledge_of(400)
    twice = np.tile(np.arange(400), 2)
    tied = {
        "confidence": knowledge.confidence.round(1)[twice],
        "references": knowledge.references.round(1)[twice],
    }
    rest = {"records": knowledge.records.take(twice), "trained_on": knowledge.trained_on[twice]}
    first, second = (
        MEMBERSHIP_ATTACKS[name]
        .run(replace(knowledge, **tied, **rest, is_member=knowledge.is_member[twice]))
        .reshape(2, -1)
    )
    assert np.array_equal(first, second)
