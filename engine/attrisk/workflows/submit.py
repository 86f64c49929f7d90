"""`attrisk submit`: run an audit or a hardening as a job on a Ray cluster."""

import ast
import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from attrisk.core import seeds
from attrisk.core.errors import ExitStatus, InputError
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.runtime.jobs_api import JobIdentity, JobsApi
from attrisk.runtime.ray_executor import PACKAGE
from attrisk.spec.audit import AuditSpec
from attrisk.spec.loading import dump_yaml
from attrisk.spec.sections import FUNCTION_NAME, is_address

_SPEC = "audit.yaml"


def submit(
    spec: AuditSpec,
    out: str | None,
    workers: int | None,
    address: str,
    progress: Progress,
    *,
    hardens: bool = False,
) -> str:
    """Start the audit or the hardening, or rejoin the job that is running it, and return the job's id.

    Data and models are read where they lie, never uploaded.
    """
    command, work, prefix = ("harden", "hardening", "hardened") if hardens else ("run", "audit", "attrisk")
    folder = _default_folder(spec, prefix) if out is None else Location.of(out)
    options = ["--out", folder.uri, "--executor", "ray", "--address", "auto"]
    if workers is not None:
        options += ["--workers", str(workers)]
    api = JobsApi(address)
    with tempfile.TemporaryDirectory(prefix="attrisk-job-") as staging:
        stage(spec, Path(staging))
        identity = JobIdentity(command, seeds.digest(folder.uri), _digest(Path(staging)))
        job, is_new = api.submit(Path(staging, _SPEC), options, identity)
    if not is_new:
        progress.say(f"Rejoined {job} on {api.address}, which is already writing this {work} to {folder}.")
        return job
    progress.say(f"Submitted {job} to {api.address}. It writes to {folder}.")
    if local := [path for path in _inputs(spec) if "://" not in path and not is_address(path)]:
        progress.say(f"Files are not uploaded: the cluster must see {local[0]} under that same path.")
    return job


def stage(spec: AuditSpec, staging: Path) -> None:
    """Fill an empty folder with all that is uploaded: the spec, with its paths made absolute, and code."""
    copy_package(staging)
    given = spec.model_dump(mode="json", exclude_unset=True)
    if spec.folder and Location(spec.folder).is_local:
        beside = Path(spec.folder)
        given["imports"] = [copy_module(module, beside, staging) for module in spec.imports]
        harden = given.get("harden", {})
        for entry in (
            *given["models"].values(),
            *given.get("sensitive", ()),
            harden,
            *harden.get("candidates", ()),
        ):
            for key in ("function", "preprocess", "trainer", "recompute", "scorer"):
                if FUNCTION_NAME.fullmatch(entry.get(key) or ""):
                    module, _, function = entry[key].rpartition(":")
                    entry[key] = f"{copy_module(module, beside, staging)}:{function}"
    (staging / _SPEC).write_text(dump_yaml(given), encoding="utf-8")


def follow(job: str, address: str, progress: Progress) -> ExitStatus:
    """Show the job's output until it ends, and return its command's own exit status."""
    api = JobsApi(address)
    try:
        for line in api.follow(job):
            progress.say(line.replace("\t", " "))  # Ray's own log lines hold a tab
    except KeyboardInterrupt:
        progress.say(f"The job goes on. To end it: attrisk submit --address {api.address} --stop {job}")
        raise
    state = api.state(job)
    progress.say(f"{job} {state.words}.")
    return ExitStatus.FAILED if state.exit_status is None else state.exit_status


def status(job: str, address: str) -> str:
    """Say in one line where the job stands."""
    return f"{job} {JobsApi(address).state(job).words}."


def stop(job: str, address: str) -> str:
    """Stop the job, wait until it has let go of its run folder, and say how it ended."""
    api = JobsApi(address)
    api.stop(job)
    for _ in api.follow(job):
        pass
    return f"{job} {api.state(job).words}."


def _digest(staging: Path) -> str:
    """Hash all that is uploaded."""
    return seeds.digest(
        {
            file.relative_to(staging).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
            for file in staging.rglob("*")
            if file.is_file()
        }
    )


def _inputs(spec: AuditSpec) -> list[str]:
    given = [spec.data.train, spec.data.holdout, *(model.path for model in spec.models.values())]
    return [path for one in given if one for path in ([one] if isinstance(one, str) else one)]


def _default_folder(spec: AuditSpec, prefix: str) -> Location:
    """Choose a run folder beside the spec. A cluster that reads a remote table may not see this disk."""
    if spec.folder is None or (Location(spec.folder).is_local and "://" in _inputs(spec)[0]):
        raise InputError("Say where the results go, such as --out s3://bucket/runs/name.")
    return Location(spec.folder) / (f"{prefix}-" + re.sub(r"[^\w.-]", "-", spec.name))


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
