"""Whole audits of networks with two columns unknown, on one core, against a loop in PyTorch."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits
from torch import nn

import attrisk
from benchmarks.support import LABEL, SECRET, Figure, adult, at_least, public_table
from tests.networks import encoder_for, features

_LOOP_ROWS = (2_048, 4_096, 16_384, 65_536)


def _trained(network: nn.Module, inputs: Sequence[Any], labels: Any) -> nn.Module:
    optimiser = torch.optim.Adam(network.parameters(), 0.005)
    for _ in range(5):
        for rows in torch.randperm(len(labels)).split(256):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(*(one[rows] for one in inputs)), labels[rows]).backward()
            optimiser.step()
    return network.eval()


def hand_loop(
    network: nn.Module,
    encode: Callable[[pd.DataFrame], Sequence[Any]],
    inputs: pd.DataFrame,
    tried: list[str],
    device: str = "cpu",
) -> float:
    """Time what a careful user would write, at the best of several batch sizes.

    It encodes each distinct record and each variant once, and sums the right answers and their confidence.
    """
    started, variants = time.perf_counter(), inputs[:1].drop(columns=tried)
    for name in tried:
        variants = variants.merge(inputs[[name]].drop_duplicates(), how="cross")
    records = inputs.drop(columns=tried).drop_duplicates().assign(**variants[tried].iloc[0])
    known, varied = (
        [one.to(device) for one in encode(frame[inputs.columns])] for frame in (records, variants)
    )
    moves, candidates = [one - one[:1] for one in varied], inputs[tried[0]].nunique()
    prepared = time.perf_counter() - started

    def timed(count: int, rows: int) -> float:
        started, step, tallies = time.perf_counter(), max(1, rows // len(variants)), []
        with torch.inference_mode():
            for start in range(0, count, step):
                given = [
                    (own[start : start + step, None] + move).flatten(0, 1)
                    for own, move in zip(known, moves, strict=True)
                ]
                second = network(*given).diff(dim=1).sigmoid().view(-1, len(variants) // candidates)
                is_second = second > 0.5
                tallies.append(torch.stack([is_second.sum(1), (second * is_second).sum(1), second.sum(1)], 1))
            torch.cat(tallies).cpu()
        return time.perf_counter() - started

    sizes = _LOOP_ROWS if device == "cpu" else (1 << 20, 1 << 22, 1 << 24)
    # The allocator can double a run's time, so a short one that was quicker counts in its place.
    few = min(len(records), 1_000)
    short, best = min((timed(few, rows) * len(records) / few, rows) for rows in sizes)
    return prepared + min(short, timed(len(records), best))


def _audited(
    model: Any,
    people: pd.DataFrame,
    label: str,
    tried: list[str],
    attacks: list[str] | None = None,
    **options: Any,
) -> tuple[float, bool]:
    """Time a whole audit, by default with every attack, and tell whether it was exact."""
    started = time.perf_counter()
    result = attrisk.audit(
        model,
        people,
        label=label,
        sensitive=tried[0],
        unknown=[tried[1:]],
        model_options=options,
        executor="local",
        **({"attacks": attacks} if attacks else {}),
    )
    taken = time.perf_counter() - started
    return taken, all(one.querying.exact for one in result.summary.findings[0].scenarios)


def _guesses(model: Any, people: pd.DataFrame, tried: list[str], **options: Any) -> Any:
    given = {"attacks": ["csmia"], "unknown": [tried[1:]], "queries": {"budget": 10**10}, "executor": "local"}
    result = attrisk.audit(model, people, label=LABEL, sensitive=tried[0], model_options=options, **given)
    guesses = pd.read_parquet(f"{result.folder}/guesses").sort_values(["attack", "unknown", "row"])
    return guesses.guess[guesses.attack == "csmia"].to_numpy()


class _Embedded(nn.Module):
    def __init__(self, sizes: Sequence[int], numbers: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, 6) for size in sizes)
        self.layers = nn.Sequential(
            nn.Linear(6 * len(sizes) + numbers, 96), nn.BatchNorm1d(96), nn.SiLU(), nn.Dropout(0.1),
            nn.Linear(96, 48), nn.SiLU(), nn.Linear(48, 2),
        )  # fmt: skip

    def forward(self, codes: Any, numbers: Any) -> Any:
        return self.layers(
            torch.cat([*(table(codes[:, at]) for at, table in enumerate(self.tables)), numbers], 1)
        )


def _on_adult(scale: float) -> Iterator[Figure]:
    train = adult()[0]
    people, inputs = train[: int(len(train) * scale)], train.drop(columns=LABEL)
    encoder, tried = encoder_for(inputs), [SECRET, "occupation", "capitalgain"]
    encoded = features(inputs, encoder)
    hidden = [
        nn.Linear(encoded.shape[1], 64),
        nn.ReLU(),
        nn.Linear(64, 32),
        nn.ReLU(),
        nn.Linear(32, 16),
        nn.ReLU(),
    ]
    network = _trained(
        nn.Sequential(*hidden, nn.Linear(16, 2)), [encoded], torch.tensor(train[LABEL] == ">50K").long()
    )
    perceptron = MLPClassifier((64, 32, 16), learning_rate_init=0.005, max_iter=5, random_state=0)
    perceptron.fit(encoder.transform(inputs), train[LABEL])

    def loop(names: list[str], device: str = "cpu") -> float:
        return hand_loop(
            network.to(device),
            lambda frame: [features(frame, encoder)],
            people.drop(columns=LABEL),
            names,
            device,
        )

    by_hand = loop(tried)
    yield Figure("Adult, two unknown: the loop", by_hand, unit="s")
    for name, model, options in (
        ("PyTorch behind a transformer", network, {"preprocess": encoder}),
        ("PyTorch behind a function", network, {"preprocess": encoder.transform}),
        ("scikit-learn's MLP", make_pipeline(encoder, perceptron), {}),
    ):
        taken, is_exact = _audited(model, people, LABEL, tried, **options)
        yield Figure(f"{name}: an exact audit against it", is_exact * by_hand / taken, at_least(0.8), "times")
    if torch.cuda.is_available():
        more = [*tried, "hoursperweek"]
        cpu, gpu = (
            _guesses(network.cpu(), people[:2_000], more, preprocess=encoder, resources={"gpus": gpus})
            for gpus in (0, 1)
        )
        yield Figure(
            "on a GPU: csmia's guesses that are the CPU's, ties included",
            np.mean(cpu == gpu),
            at_least(0.999),
        )
        taken, is_exact = _audited(network, people, LABEL, more, preprocess=encoder, resources={"gpus": 1})
        yield Figure("on a GPU, three unknown: the audit", taken, unit="s")
        yield Figure(
            "on a GPU: an exact audit against the loop",
            is_exact * loop(more, "cuda") / taken,
            at_least(0.5),
            "times",
        )


def _on_credit(scale: float) -> Iterator[Figure]:
    table, label = public_table("people/taiwan_credit.csv"), "default payment"
    people, inputs = table[: int(len(table) * scale)], table.drop(columns=label)
    coded = [name for name in inputs if inputs[name].nunique() < 15]
    amounts, lowest = inputs.drop(columns=coded), inputs[coded].min()
    mean, spread = amounts.mean(), amounts.std()

    def encode(frame: pd.DataFrame) -> tuple[Any, Any]:
        numbers = ((frame[amounts.columns] - mean) / spread).to_numpy(np.float32)
        return torch.tensor((frame[coded] - lowest).to_numpy(np.int64)), torch.tensor(numbers)

    network = _Embedded(list(inputs[coded].max() - lowest + 1), amounts.shape[1])
    network, tried = (
        _trained(network, encode(inputs), torch.tensor(table[label].to_numpy())),
        ["MARRIAGE", "AGE", "EDUCATION"],
    )
    by_hand = hand_loop(network, encode, people.drop(columns=label), tried)
    taken, is_exact = _audited(network, people, label, tried, preprocess=encode)
    yield Figure("credit, two unknown: the loop", by_hand, unit="s")
    yield Figure(
        "embeddings behind a function: an exact audit against it", is_exact * by_hand / taken, unit="times"
    )
    taken, is_exact = _audited(network, people, label, tried, ["csmia"], preprocess=encode)
    yield Figure("the same with csmia alone", is_exact * by_hand / taken, unit="times")


def measure(scale: float) -> Iterator[Figure]:
    torch.manual_seed(0)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        yield from _on_adult(scale)
        yield from _on_credit(scale)
