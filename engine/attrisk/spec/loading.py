"""Read a spec file."""

import os
from pathlib import PurePosixPath
from typing import get_args

from attrisk import limits
from attrisk.errors import InputError
from attrisk.locations import Location
from attrisk.spec import yaml_text
from attrisk.spec.audit import AuditSpec
from attrisk.spec.policy import LimitName
from attrisk.spec.validation import validate


def load_spec(path: str | os.PathLike[str]) -> AuditSpec:
    """The spec in a YAML file, with its paths made absolute. Its name defaults to the file's."""
    file = Location.of(path)
    if not file.is_file():
        raise InputError(f"There is no spec file {os.fspath(path)}. `attrisk init` writes one.")
    try:
        with file.open() as opened:
            content = bytes(opened.read(limits.SPEC_BYTES + 1))
    except OSError:
        raise InputError(f"{os.fspath(path)} cannot be read. Check its permissions.") from None
    if len(content) > limits.SPEC_BYTES:
        raise InputError(f"{file.name} is over the limit of {limits.SPEC_BYTES:,} bytes. Is it a spec?")
    given = yaml_text.parse(content, file.name)
    if not isinstance(given, dict):
        raise InputError(f"{file.name} is not a spec: it has no keys such as `data:`. Try `attrisk init`.")
    _refuse_empty_limits(given.get("policy"), file.name)
    name = PurePosixPath(file.name).stem if given.get("name") is None else given["name"]
    named = {**given, "name": name}
    return validate(AuditSpec, named, file.name, str(file.parent)).placed(file.name, str(file.parent))


def _refuse_empty_limits(policy: object, origin: str) -> None:
    """A limit that a template left blank would otherwise switch the gate off, and every model would pass."""
    for limit in get_args(LimitName):
        if isinstance(policy, dict) and limit in policy and policy[limit] is None:
            raise InputError(f"{origin}, policy.{limit}: it has no value. Give a number, or remove the key.")
