"""How to ask a model that is served over HTTP."""

import re
from typing import Annotated, Literal, TypeAlias
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from attrisk.spec.base import Section

Dialect: TypeAlias = Literal["open-inference", "mlflow"]

_CREDENTIAL = re.compile(r"token|key|secret|passw|pwd|auth|credential|signature|^(sig|code|jwt)$", re.I)


def check_url(url: str) -> str:
    """Accept an HTTP address that may be written to a manifest. The error never repeats the address."""
    try:
        parts = urlsplit(url)  # a slash in a password moves its "@" out of the host, so look everywhere
        named = [name for name, _ in parse_qsl(parts.query)]
        if "@" in url or any(map(_CREDENTIAL.search, named)):
            problem = "holds credentials. Put the token in an environment variable, and name it in token_env"
        elif parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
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


Url = Annotated[str, AfterValidator(check_url)]


class EndpointOptions(Section):
    """The keys of a model that apply to endpoints alone."""

    protocol: Dialect | None = None
    """What the server speaks. By default the URL tells: `/v2/models/NAME` or `/invocations`."""
    output: str | None = None
    """The output that holds the answers. By default the one with probabilities, else the one with labels."""
    token_env: Annotated[str, AfterValidator(_check_variable)] | None = None
    """The environment variable that holds a bearer token."""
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
