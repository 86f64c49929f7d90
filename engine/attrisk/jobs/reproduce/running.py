"""Lay out each experiment's inputs, run it unless it is done, and compare it with its paper."""

import contextlib
from collections.abc import Callable, Iterator, Sequence, Set
from pathlib import Path

from attrisk.errors import InputError, did_you_mean, listing
from attrisk.jobs.audit import run_audit
from attrisk.jobs.execution import Execution
from attrisk.jobs.fingerprint import fingerprint
from attrisk.jobs.proxies import run_proxies
from attrisk.jobs.ready import ready_spec
from attrisk.jobs.reproduce import attack_paper, proxy_paper
from attrisk.jobs.reproduce.comparison import Comparison
from attrisk.jobs.result import Result, load
from attrisk.locations import Location
from attrisk.report.progress import Progress
from attrisk.spec.loading import load_spec
from attrisk.store.folder import RunFolder

_AUDITS: dict[str, Callable[[Result], Comparison]] = {
    "adult": attack_paper.adult,
    "adult-partial": attack_paper.adult_partial,
    "gss": attack_paper.gss,
    "steak": attack_paper.steak,
}
EXPERIMENTS = (*_AUDITS, "proxies")
INPUTS = "paper-inputs"

_RECORDS = {
    "Adult_35222.csv": 35_222,
    "Adult_10000.csv": 10_000,
    "GSS_15235.csv": 15_235,
    "GSS_5079.csv": 5_079,
    "fte_full.csv": 331,
}


def reproduce(
    data: Path, out: Location, only: Sequence[str], execution: Execution, progress: Progress
) -> Iterator[Comparison]:
    """Run the experiments named in `only`, or else all whose files are in `data` or a folder inside it."""
    files = _files(data, only, progress)
    if not out.is_local:
        raise InputError("The experiments write to a disk. Give --out a path.")
    with _Folder(out).held():
        (out / INPUTS).make_folder()
        for name, paths in files.items():
            progress.say(f"Experiment: {name}")
            if name in _AUDITS:
                yield _AUDITS[name](_audit(name, paths, out, execution, progress))
                continue
            found = run_proxies(
                paths,
                proxy_paper.PRIVATE,
                read=proxy_paper.READ,
                options=proxy_paper.OPTIONS,
                out=out / name,
                execution=execution,
                progress=progress,
            )
            yield proxy_paper.compare(found.summary)


def _files(data: Path, only: Sequence[str], progress: Progress) -> dict[str, list[Path]]:
    """The tables of each experiment that will run."""
    for name in only:
        if name not in EXPERIMENTS:
            hint = did_you_mean(name, EXPERIMENTS) or f" Choose from {listing(EXPERIMENTS)}."
            raise InputError(f"There is no experiment {name!r}.{hint}")
    files, skipped = {}, {}
    for name in only or EXPERIMENTS:
        found = {table: [*data.glob(table), *sorted(data.glob(f"*/{table}"))] for table in _tables(name)}
        if absent := [table for table, paths in found.items() if not paths]:
            skipped[name] = absent[0]
        else:
            files[name] = [_as_published(paths[0]) for paths in found.values()]
    if skipped and (only or not files):
        table = next(iter(skipped.values()))
        raise InputError(f"There is no {table} in {data}. `attrisk reproduce --help` says where to get it.")
    for name, table in skipped.items():
        progress.say(f"Skipping {name}: there is no {table} in {data}.")
    return files


def _spec_file(name: str) -> Path:
    return ready_spec(f"papers/{name}.yaml")


def _tables(name: str) -> Sequence[str]:
    if name not in _AUDITS:
        return proxy_paper.FILES
    data = load_spec(_spec_file(name)).data
    return [Path(str(path)).name for path in (data.train, data.holdout) if path]


def _as_published(path: Path) -> Path:
    """A download that was cut short, or that saved a web page, could not be compared with the paper."""
    if (records := _RECORDS.get(path.name)) and len(path.read_bytes().strip().splitlines()) != records + 1:
        raise InputError(
            f"{path} does not hold the paper's {records:,} records. Download the raw file again."
        )
    return path


def _audit(
    name: str, tables: Sequence[Path], out: Location, execution: Execution, progress: Progress
) -> Result:
    inputs = out / INPUTS
    for file in (*tables, _spec_file(name)):
        copy, content = inputs / file.name, file.read_bytes()
        if not copy.is_file():
            copy.write_bytes(content)
        elif copy.read_bytes() != content:
            raise InputError(
                f"{out} was made from another {file.name}. Give a new folder, or delete this one."
            )
    spec = load_spec((inputs / _spec_file(name).name).path)
    for model in (Path(str(entry.path)) for entry in spec.models.values()):
        if not model.exists():
            from attrisk.jobs.reproduce.training import train

            with progress.stage(f"Training {model.stem}", 1) as advance:
                train(model, tables[0], spec.data.label)
                advance(1)
    done, mark = inputs / f"{name}.done", str(fingerprint(spec)).encode()
    if done.is_file() and done.read_bytes() == mark:
        with contextlib.suppress(InputError):  # the run folder has been removed or damaged since
            return load((out / name).path)
    result = run_audit(spec, out / name, execution, progress)
    done.write_bytes(mark)
    return result


class _Folder(RunFolder):
    def foreign(self, names: Set[str]) -> Set[str]:
        return names - {INPUTS, *EXPERIMENTS} if (self / INPUTS).is_folder() else names
