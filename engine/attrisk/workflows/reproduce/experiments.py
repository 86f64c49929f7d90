"""Run each experiment: lay out its inputs, train its models, and audit them unless that is done."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from attrisk.core.errors import InputError, did_you_mean, listing
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.data.column import find
from attrisk.pipeline.run import run_audit
from attrisk.result import Result, load
from attrisk.runtime.executor import Execution
from attrisk.spec.loading import load_spec, ready_spec
from attrisk.store.folder import Folder
from attrisk.workflows.fingerprint import fingerprint
from attrisk.workflows.proxies import run_proxies
from attrisk.workflows.reproduce import paper_comparison

_AUDITS: dict[str, Callable[[Result], paper_comparison.PaperComparison]] = {
    "adult": paper_comparison.adult,
    "adult-partial": paper_comparison.adult_partial,
    "gss": paper_comparison.gss,
    "steak": paper_comparison.steak,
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

_NOT_INPUTS = ["response_id", "steak"]  # the steak survey's identifier, and an answer that never varies


def reproduce(
    data: Path, out: Location, only: Sequence[str], execution: Execution, progress: Progress
) -> Iterator[paper_comparison.PaperComparison]:
    """Run the experiments named in `only`, or else all whose files are in `data` or a folder inside it."""
    files = _files(data, only, progress)
    if not out.is_local:
        raise InputError("The experiments write to a disk. Give --out a path.")
    with _ExperimentsFolder(out).claimed():
        (out / INPUTS).make_folder()
        for name, paths in files.items():
            progress.say(f"Experiment: {name}")
            if name in _AUDITS:
                yield _AUDITS[name](_audit(name, paths, out, execution, progress))
                continue
            found = run_proxies(
                paths,
                paper_comparison.PROXY_PRIVATE,
                read=paper_comparison.PROXY_READING,
                options=paper_comparison.PROXY_OPTIONS,
                out=out / name,
                execution=execution,
                progress=progress,
            )
            yield paper_comparison.proxy_search(found.summary)


def _files(data: Path, only: Sequence[str], progress: Progress) -> dict[str, list[Path]]:
    """Find the tables of each experiment that will run."""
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
        return paper_comparison.PROXY_FILES
    data = load_spec(_spec_file(name)).data
    return [Path(str(path)).name for path in (data.train, data.holdout) if path]


def _as_published(path: Path) -> Path:
    """Refuse a file that lacks the paper's number of records, such as a download that was cut short."""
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


class _ExperimentsFolder(Folder):
    TITLE = "the folder of the papers' experiments"
    ENTRIES = frozenset({INPUTS, *EXPERIMENTS})

    def is_marked(self) -> bool:
        return (self / INPUTS).is_folder()


def _tree(leaf: int = 20) -> Any:
    return DecisionTreeClassifier(min_samples_leaf=leaf, random_state=0)


def _mlp() -> Any:
    return MLPClassifier((64, 32, 16), learning_rate_init=0.005, early_stopping=True, random_state=0)


_ESTIMATORS: dict[str, Callable[[], Any]] = {
    "adult-tree": _tree,
    "adult-mlp": _mlp,
    "gss-tree": _tree,
    "gss-mlp": _mlp,
    "steak-tree": lambda: _tree(leaf=5),
}


def train(model: Path, table: Path, label: str) -> None:
    """Fit the estimator that the file's name stands for, behind one-hot encoding and scaling, and save it."""
    inputs = pd.read_csv(table).drop(columns=_NOT_INPUTS, errors="ignore")
    labels = inputs.pop(find(label, inputs, table.name))
    numbers = list(inputs.select_dtypes("number"))
    texts = [name for name in inputs if name not in numbers]
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), texts), (StandardScaler(), numbers)
    )
    pipeline = make_pipeline(encode, _ESTIMATORS[model.stem]()).fit(inputs, labels)
    Location.of(model).write_bytes(skops.io.dumps(pipeline))
