"""The code that a cluster's nodes are sent: attrisk itself, and the user's own modules. Never other files."""

import ast
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
"""With this, nodes need attrisk's dependencies but not attrisk, and all of them run one version."""


def in_a_job() -> bool:
    """Whether the Ray Jobs API started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def copy_package(destination: Path) -> None:
    shutil.copytree(PACKAGE, destination / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__", ".*"))


def copy_module(given: str, folder: Path, destination: Path) -> str:
    """Copy a module's source if it lies in `folder`, with whatever beside it that imports in turn.

    It is given by its name or as a `.py` file. Returns what it goes by in `destination`.
    """
    if given.endswith(".py"):
        file = folder / given
        if not file.is_file():
            return given
        shutil.copyfile(file, destination / file.name)
        folder, given, waiting = file.parent, file.name, list(_imported_by(file))
    else:
        waiting = [given]
    seen = {PACKAGE.name}
    while waiting:
        name = waiting.pop().partition(".")[0]
        if name in seen or not name.isidentifier():
            continue
        seen.add(name)
        for source in _sources(folder, name):
            copy = destination / source.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
            waiting.extend(_imported_by(source))
    return given


def _sources(folder: Path, name: str) -> Iterator[Path]:
    for source in (folder / f"{name}.py", *(folder / name).rglob("*.py")):
        importable = all(part.isidentifier() for part in source.relative_to(folder).with_suffix("").parts)
        if importable and source.is_file():
            yield source


def _imported_by(source: Path) -> Iterator[str]:
    try:
        tree = ast.parse(source.read_bytes())
    except (SyntaxError, ValueError):
        return  # the audit reports it, if it is ever imported
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
