"""The adapter for a served model: it cuts a frame into requests and joins their answers."""

import contextlib
import math
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from attrisk.core.errors import AttriskError, InputError, RunError, listing
from attrisk.models.adapter import Adapter
from attrisk.models.answers import NamedOutput, RawAnswers, interpret
from attrisk.models.diagnostics import FILLER_ADVICE
from attrisk.models.endpoints.client import (
    RESUME,
    Client,
    Garbled,
    NullNumberRejected,
    NullTextRejected,
    QueryFailed,
    Rejected,
)
from attrisk.models.endpoints.protocols import Codec, MLflow, OpenInference
from attrisk.spec.model import EndpointOptions, check_url

_OPEN_INFERENCE_PATH = re.compile(r"/v2/models/[^/]+(/versions/[^/]+)?(/infer)?$")


@dataclass(frozen=True)
class RequestBatch:
    """The queries of one request."""

    frame: pd.DataFrame
    wanted: int
    """How many of its rows were asked for. They come first."""


class Batcher:
    """Cuts a frame into requests in such a way that no answer depends on the cut.

    JSON has one null, and a server infers a column's type from each request. Among values a null becomes NaN,
    but a column of nothing else becomes None, which an encoder takes for another category. Such a batch gets
    one more query, with a value there, whose answer is dropped.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._examples: dict[Hashable, object] = {}

    def cut(self, frame: pd.DataFrame) -> list[RequestBatch]:
        for name, column in frame.items():
            if name not in self._examples and len(present := column.dropna()):
                self._examples[name] = present.iloc[0]
        size = max(1, self._most - 1) if frame.isna().any(axis=None) else self._most
        return [self._padded(frame.iloc[start : start + size]) for start in range(0, len(frame), size)]

    def _padded(self, rows: pd.DataFrame) -> RequestBatch:
        blank = [name for name in rows.columns[rows.isna().all()] if name in self._examples]
        if not blank or len(rows) == self._most:
            return RequestBatch(rows, len(rows))
        padded = rows.iloc[[*range(len(rows)), 0]].reset_index(drop=True)
        for name in blank:
            padded.at[len(rows), name] = self._examples[name]
        return RequestBatch(padded, len(rows))


class EndpointAdapter(Adapter):
    """A served model. It stays in the driver, with the token, the rate limit and the count of queries."""

    is_remote = True
    is_sealed = True

    def __init__(self, url: str, client: Client, codec: Codec, batch_size: int) -> None:
        self.kind = codec.kind
        self.features = codec.features
        self.query_count = client.query_count
        self._url = url
        self._client = client
        self._codec = codec
        self._batcher = Batcher(batch_size)
        self._form: dict[str, object] | None = None
        self._no_number: float | None = None
        self._insists = True
        self._control: RequestBatch | None = None
        """The smallest batch that was answered. It shows later whether the server is still up."""
        self._fault: AttriskError | None = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("an endpoint is asked from the driver alone")

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        self.raise_if_unavailable()
        batches = self._batcher.cut(frame)
        try:
            parts = [] if self._form is not None else [self._ask_first(batches.pop(0))]
            parts += self._client.each(self._ask, batches)
        except (Rejected, QueryFailed):
            raise
        except AttriskError as error:
            self._fault = error  # kept, so that the run ends even if a check takes it for a rejection
            raise
        outputs = {
            name: replace(output, values=np.concatenate([part[name].values for part in parts]))
            for name, output in parts[0].items()
        }
        raw = interpret(outputs, is_remote=True)
        if raw is None:
            raise InputError(
                f"{self._client.name}: its outputs can be read in more than one way. Set `output` to the "
                "one that holds the probabilities (of each class, or of the second of two), the labels, or "
                "a regressor's number."
            )
        return raw

    def raise_if_unavailable(self) -> None:
        if self._fault is not None:
            raise self._fault

    @contextlib.contextmanager
    def without_retries(self) -> Iterator[None]:
        insists, self._insists = self._insists, False
        try:
            yield
        finally:
            self._insists = insists

    def _ask_first(self, batch: RequestBatch) -> dict[str, NamedOutput]:
        """Find the fullest request that the server takes. Later answers must have the form of this one."""
        while True:
            try:
                outputs = self._ask(batch)
            except Rejected as rejected:
                if rejected.status not in (400, 422) or not self._codec.step_down():
                    raise
            else:
                self._form = _form_of(outputs)
                return outputs

    def _ask(self, batch: RequestBatch) -> dict[str, NamedOutput]:
        """Ask about a batch. `Rejected` and `QueryFailed` mean that its queries are at fault.

        A server that is down can give the same statuses as one that rejects the queries. So they count as the
        cause only if they fail again after the server has answered others.
        """
        try:
            return self._send(batch, insist=self._insists)
        except (Rejected, QueryFailed):
            if (control := self._control) is None:
                raise
        try:
            self._send(control, insist=True)
        except (Rejected, QueryFailed) as error:
            now = f"answers {error.status} to" if isinstance(error, Rejected) and error.status else "fails on"
            raise RunError(
                f"{self._client.name} is down: it now {now} queries that it answered before. {RESUME}"
            ) from None
        # Twice in a row, since a broken replica may get every other request.
        with contextlib.suppress(Rejected, QueryFailed):
            return self._send(batch, insist=False)
        return self._send(batch, insist=False)

    def _send(self, batch: RequestBatch, *, insist: bool) -> dict[str, NamedOutput]:
        def read(answer: Any) -> dict[str, NamedOutput]:
            outputs = self._codec.read(answer, len(batch.frame))
            if self._form not in (None, _form_of(outputs)):
                raise Garbled("has other outputs than the first")
            return {name: replace(each, values=each.values[: batch.wanted]) for name, each in outputs.items()}

        no_number = self._no_number
        body = self._codec.request(batch.frame, no_number)
        try:
            outputs = self._client.post(self._url, body, len(batch.frame), read, insist=insist)
        except NullNumberRejected:
            if no_number is not None:
                raise
            self._no_number = math.nan  # which is not JSON, but is how Triton takes a missing number
            return self._send(batch, insist=insist)
        except NullTextRejected as rejected:
            texts = batch.frame.select_dtypes(exclude="number")
            raise Rejected(
                f"{rejected} It was sent blanks in {listing(texts.columns[texts.isna().any()])}. "
                f"{FILLER_ADVICE}"
            ) from None
        if self._control is None or len(batch.frame) < len(self._control.frame):
            self._control = replace(batch, frame=batch.frame.copy())
        return outputs


def _form_of(outputs: dict[str, NamedOutput]) -> dict[str, object]:
    return {name: output.form for name, output in outputs.items()}


def open_endpoint(url: str, options: EndpointOptions) -> EndpointAdapter:
    """Connect to a served model. Open it once for each run, since the limits are the adapter's."""
    try:
        url = check_url(url)
    except ValueError as error:
        raise InputError(f"url: {error}") from None
    address, mark, query = url.partition("?")
    address = address.rstrip("/")
    is_model_path = bool(_OPEN_INFERENCE_PATH.search(address))
    protocol = options.protocol or (
        "open-inference" if is_model_path else "mlflow" if address.endswith("/invocations") else None
    )
    if protocol is None:
        raise InputError(
            f"{address}: the URL does not tell what the server speaks. End it with /v2/models/NAME/infer "
            "or /invocations, or set `protocol` to open-inference or mlflow."
        )
    client = Client(url, options)
    codec: Codec
    if protocol == "mlflow":
        codec = MLflow(client, options.output)
        address += "/invocations" if address.count("/") == 2 else ""
    else:
        model = address.removesuffix("/infer")
        codec = OpenInference(client, model + mark + query, options.output)
        address = f"{model}/infer" if is_model_path else address
    return EndpointAdapter(address + mark + query, client, codec, options.batch_size)
