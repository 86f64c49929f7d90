"""One entry of `models:`: where a model is, how to reach it, and what it cannot say about itself."""

import contextlib
import os
import re
from collections import Counter
from typing import Annotated, Any, Literal, Self, TypeAlias
from urllib.parse import parse_qsl, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    FiniteFloat,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from attrisk.core import limits
from attrisk.spec.sections import (
    FUNCTION_NAME,
    Encoder,
    FilePath,
    FunctionName,
    FunctionOrName,
    Section,
    Text,
    as_list,
)

Dialect: TypeAlias = Literal["open-inference", "mlflow"]

_CREDENTIAL = re.compile(r"token|key|secret|passw|pwd|auth|credential|signature|^(sig|code|jwt)$", re.I)

_SECRET_HEADER = re.compile(f"{_CREDENTIAL.pattern}|cookie|jwt", re.I)
_BODY_HEADERS = ("accept-encoding", "content-encoding", "content-length", "content-type", "transfer-encoding")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")

WaivableCheck: TypeAlias = Literal["accuracy", "batching", "categories", "overlap", "range", "version"]


def without_parameters(url: str) -> str:
    """Cut off an address's parameters, query and fragment, any of which may hold a token."""
    return re.split("[?#;]", url, maxsplit=1)[0]


def check_url(url: str) -> str:
    """Accept an HTTP address without credentials. The error never repeats the address."""
    try:
        parts = urlsplit(url)  # a slash in a password moves its "@" out of the host, so look everywhere
        named = [name for name, _ in parse_qsl(parts.query)]
        if "@" in url or any(map(_CREDENTIAL.search, named)):
            problem = "holds credentials. Put the token in an environment variable, and name it in token_env"
        elif parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.partition("#")[0]  # a fragment is never sent
        else:
            problem = "must start with http:// or https:// and a host"
    except ValueError:
        problem = "has a malformed host or port"
    raise ValueError(f"the URL {problem}.")


def _check_variable(name: str) -> str:
    # Capitals only: a token pasted here by mistake must not pass as a name and reach the manifest.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("give the name of an environment variable, such as MODEL_TOKEN, not the token.")
    return name


def _check_local(path: str) -> str:
    if "://" in path:
        raise ValueError("give the absolute path of a file on the machine that runs the audit.")
    return path


def _check_header_names(given: Any) -> Any:
    # It runs first, since other errors would quote the name, and a whole header may have been pasted there.
    for name in given if isinstance(given, dict) else ():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ValueError("a key is not a header's name, such as X-Tenant.")
        if name.lower() in _BODY_HEADERS:
            raise ValueError(f"attrisk sets {name} by itself. Leave it out.")
    return given


def _check_plain_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if _SECRET_HEADER.search(name) or value.lower().startswith(("bearer ", "basic ")):
            raise ValueError(
                f"{name} looks like a credential, and these values are written to the manifest. "
                "Put it in an environment variable, and name that under headers_env."
            )
        if not HEADER_VALUE.fullmatch(value):
            raise ValueError(f"the value of {name} must be one line of ASCII, with no space at either end.")
    return headers


Url = Annotated[str, AfterValidator(check_url)]
_Variable = Annotated[str, AfterValidator(_check_variable)]
_LocalPath = Annotated[FilePath, AfterValidator(_check_local)]
_HeaderNames = BeforeValidator(_check_header_names)


class EndpointOptions(Section):
    """The keys of a model that apply to endpoints alone."""

    protocol: Dialect | None = None
    """What the server speaks. By default the URL tells: `/v2/models/NAME` or `/invocations`."""
    output: str | None = None
    """The output that holds the answers. By default the one with probabilities, else the one with labels."""
    token_env: _Variable | None = None
    """The environment variable that holds a bearer token."""
    token_file: _LocalPath | None = None
    """A file that holds a bearer token. It is read for every request, so the token may be rotated."""
    headers: Annotated[dict[str, Text], _HeaderNames, AfterValidator(_check_plain_headers)] = Field(
        default_factory=dict
    )
    """Further headers, with values that are not secret."""
    headers_env: Annotated[dict[str, _Variable], _HeaderNames] = Field(default_factory=dict)
    """Further headers, each with the environment variable that holds its value."""
    ca_file: _LocalPath | None = None
    """A PEM file with the certificate authorities to trust for this endpoint, in place of the usual ones."""
    batch_size: PositiveInt = 1_000
    """The most queries in one request."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 4
    """The most requests in flight."""
    requests_per_second: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The rate limit for the whole run, retries included."""
    max_queries: PositiveInt | None = None
    """The most queries that the whole run may send to this endpoint."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 60.0
    """Seconds to wait for the whole answer to one request."""
    retries: NonNegativeInt = 5
    """How often to repeat a request that failed before the run stops."""

    @model_validator(mode="after")
    def _sets_each_header_once(self) -> Self:
        tokens = ["Authorization" for source in (self.token_env, self.token_file) if source is not None]
        names = Counter(name.title() for name in (*tokens, *self.headers, *self.headers_env))
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(
                f"the header {twice[0]} is set twice. Give it by one of token_env, token_file, headers and "
                "headers_env."
            )
        return self


def _distinct(values: tuple[str, ...]) -> tuple[str, ...]:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value!r} is listed twice.")
    return values


Distinct = Annotated[tuple[Text, ...], Field(min_length=1), AfterValidator(_distinct)]


def _with_a_unit(given: Any, parse: ValidatorFunctionWrapHandler) -> ByteSize:
    """Read a size. A dumped spec has it in bytes, but so small a number was meant as something else."""
    with contextlib.suppress(ValueError, OverflowError):
        if (size := ByteSize(parse(given))) >= 1 << 20:
            return size
    raise ValueError("give at least 1MiB, with its unit, such as 8GiB or 500MB.")


def _shareable(gpus: float) -> float:
    if 0 < gpus < 0.01 or (gpus > 1 and gpus % 1):
        raise ValueError("give a whole number, or a share of one GPU from 0.01, such as 0.5.")
    return gpus


class Resources(Section):
    """What one fit or one query worker of a model reserves. The plan estimates whatever is left out."""

    cpus: Annotated[int, Field(ge=1, strict=True)] | None = None
    """How many CPUs, and so how many threads its library is given."""
    memory: Annotated[ByteSize, WrapValidator(_with_a_unit)] | None = None
    """How much memory, such as `8GiB` or `500MB`."""
    gpus: (
        Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False), AfterValidator(_shareable)] | None
    ) = None
    """How many GPUs, or a share of one, such as 0.5. A worker without any sees none."""


class ModelSpec(EndpointOptions):
    """A model to audit. A plain string stands for its path, URL or `module:function`."""

    path: FilePath | None = None
    """A model file, an MLflow model folder, or a `models:/` or `runs:/` address in MLflow."""
    url: Url | None = None
    """An endpoint that serves the model."""
    function: FunctionName | None = None
    """`module:function`. It takes a DataFrame, and returns probabilities, labels or a regressor's numbers."""
    preprocess: Encoder | None = None
    """What encodes the records for a bare network: a fitted transformer's file, or `module:function`."""
    task: Literal["classification", "regression"] | None = None
    """Needed only when a function's or an endpoint's answers could be either classes or amounts."""
    inputs: Distinct | None = None
    """The table's columns that the model takes, in its order. Needed only when it cannot name them."""
    classes: Annotated[Distinct, Field(min_length=2, max_length=limits.CLASSES)] | None = None
    """The labels that the model's classes 0, 1, 2 ... stand for. Needed only when it cannot name them."""
    categories: dict[Text, Distinct] = Field(default_factory=dict)
    """For a column, the values that the model was trained on, in the order of their codes."""
    missing: FiniteFloat | None = None
    """A number that this model took for a missing value, such as 0 if it was trained on a sparse matrix."""
    trees: Literal["best", "all"] | None = None
    """Whether an early-stopped XGBoost booster answers with its trees up to the best iteration, or all."""
    saved_answers: (
        Annotated[Distinct, BeforeValidator(as_list, json_schema_input_type=Text | Distinct)] | None
    ) = None
    """A column with the model's own answers, saved when it was trained or served; or one for each class."""
    trainer: FunctionOrName | None = None
    """`module:function`. `fit(X, y, seed)` returns a new model, trained as this one was."""
    weight: Text | None = None
    """The column that was passed as `sample_weight`."""
    offset: Text | None = None
    """The column that was passed as `base_margin`, `init_score` or `baseline`, in fitting and in serving."""
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """Training settings that the model's file does not keep, or that its `trainer` is to be given."""
    shifted_by: tuple[Annotated[float, Field(gt=0, lt=1)], ...] | None = None
    """The thresholds, one for each class, that `harden` has put into this model by shifting its scores."""
    resources: Resources = Resources()
    """What one fit or one query worker reserves."""
    waive: tuple[WaivableCheck, ...] = ()
    """Checks that should only warn, because you know that this model is fed rightly."""

    _asked: str | None = PrivateAttr(None)

    @property
    def asked(self) -> str | None:
        """The MLflow address as the user gave it, once `path` is pinned to a version."""
        return self._asked

    def pinned_to(self, address: str) -> Self:
        copy = self.model_copy(update={"path": address})
        copy._asked = self._asked or self.path
        return copy

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str | os.PathLike):
            return given
        text = os.fspath(given)
        if text.lower().startswith(("http://", "https://")):
            return {"url": text}
        return {"function" if FUNCTION_NAME.fullmatch(text) else "path": text}

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.path, self.url, self.function)) > 1:
            raise ValueError("give only one of path, url and function.")
        if self.preprocess is not None and self.url is not None:
            raise ValueError(
                "preprocess does not apply to an endpoint. Give a function that encodes and calls it."
            )
        for key, field in EndpointOptions.model_fields.items():
            if self.url is None and getattr(self, key) != field.get_default(call_default_factory=True):
                raise ValueError(f"{key} applies only to an endpoint, and this model has no url.")
        if self.ca_file is not None and urlsplit(self.url or "").scheme != "https":
            raise ValueError("ca_file applies only to a URL that starts with https://.")
        return self
