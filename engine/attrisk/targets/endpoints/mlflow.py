"""MLflow's scoring protocol: `POST /invocations`."""

import re
from typing import Any

import pandas as pd

from attrisk.errors import InputError
from attrisk.targets.endpoints.client import Client, Garbled
from attrisk.targets.endpoints.wire import Output, by_query, check_rows, from_json, to_json


class MLflow:
    """Sends a split frame, and reads predictions that are scalars, lists or objects."""

    kind = "MLflow endpoint"
    features = None

    def __init__(self, client: Client, output: str | None) -> None:
        self._client = client
        self._output = output

    def request(self, frame: pd.DataFrame) -> object:
        rows = list(zip(*(to_json(column) for _, column in frame.items()), strict=True))
        return {"dataframe_split": {"columns": frame.columns.tolist(), "data": rows}}

    def step_down(self) -> bool:
        return False

    def read(self, answer: Any, queries: int) -> dict[str, Output]:
        predictions = answer.get("predictions") if isinstance(answer, dict) else answer
        if isinstance(predictions, dict) and predictions:
            columns = predictions
        elif not isinstance(predictions, list):
            raise Garbled("has no predictions")
        else:
            check_rows(len(predictions), queries)
            columns = (
                _columns(predictions) if isinstance(predictions[0], dict) else {"predictions": predictions}
            )
        if self._output is not None:
            if self._output not in columns:
                raise InputError(
                    f"{self._client.name}: its predictions have no {self._output!r}. Correct `output`."
                )
            columns = {self._output: columns[self._output]}
        return {name: _output(values, queries) for name, values in columns.items()}


def _columns(objects: list[Any]) -> dict[str, list[Any]]:
    names = objects[0].keys()
    if not names or not all(isinstance(each, dict) and each.keys() == names for each in objects):
        raise Garbled("holds objects with different keys")
    return {name: [each[name] for each in objects] for name in sorted(names, key=_naturally)}


def _naturally(name: str) -> str:
    """JSON objects have no order, so keys are sorted, with p2 before p10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _output(values: Any, queries: int) -> Output:
    if isinstance(values, list) and values and isinstance(values[0], dict):
        by_class = _columns(values)
        return Output(by_query(from_json(list(by_class.values())).T, queries), tuple(by_class))
    return Output(by_query(from_json(values), queries))
