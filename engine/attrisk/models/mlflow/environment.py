"""Pin a folder's requirements to the environment in which its new model was saved."""

import functools
import platform
import re
from collections.abc import Collection, Mapping, Sequence
from importlib import metadata

import yaml

from attrisk.formats.manifest import installed_versions

_REQUIREMENTS, _CONDA, _PYTHON = "requirements.txt", "conda.yaml", "python_env.yaml"
_REQUIREMENT = re.compile(
    r"(?P<name>\w[\w.-]*)(?P<extras>\[.*])?(?P<versions>\s*[<>=!~][^;]*|)(?P<marker>;.*)?"
)


def renewed_environment(files: Mapping[str, bytes], packages: Collection[str]) -> dict[str, bytes]:
    """Rewrite the files that name a folder's environment, for the one in which the new model was saved."""
    known, python = distributions(), platform.python_version()
    needed = {name for package in packages for name in known.get(package, ())}
    renewed = {}
    if _REQUIREMENTS in files:
        renewed[_REQUIREMENTS] = "\n".join(_pinned(files[_REQUIREMENTS].decode().splitlines(), needed))
    if _PYTHON in files:
        renewed[_PYTHON] = yaml.safe_dump(yaml.safe_load(files[_PYTHON]) | {"python": python})
    if _CONDA in files:
        conda = yaml.safe_load(files[_CONDA])
        conda["dependencies"] = [
            {"pip": _pinned(one.get("pip", ()), needed)}
            if isinstance(one, dict)
            else re.sub(r"^python=.*", f"python={python}", one)
            for one in conda["dependencies"]
        ]
        renewed[_CONDA] = yaml.safe_dump(conda)
    return {name: text.encode() for name, text in renewed.items()}


def _pinned(requirements: Sequence[str], needed: Collection[str]) -> list[str]:
    """Move each pinned version to the one that is installed, and pin what is `needed` besides."""
    unlisted, lines = {_normalised(name) for name in needed}, list(requirements)
    for place, line in enumerate(lines):
        if found := _REQUIREMENT.fullmatch(line.strip()):
            name = _normalised(found["name"])
            if (name in unlisted or "==" in found["versions"]) and installed_versions(name):
                lines[place] = found.expand(rf"\g<name>\g<extras>=={metadata.version(name)}\g<marker>")
            unlisted.discard(name)
    return [*lines, *(f"{name}=={metadata.version(name)}" for name in sorted(unlisted))]


@functools.cache
def distributions() -> Mapping[str, list[str]]:
    """Name what installed each package."""
    return metadata.packages_distributions()


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
