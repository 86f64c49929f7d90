"""`attrisk proxies`: find the potentially private columns of a table, without a model."""

from collections.abc import Sequence

from pydantic import ValidationError

from attrisk.analyses.proxies.search import resolve_columns, search
from attrisk.core.errors import InputError, raise_if_passing
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.data.sources import Source, as_source, describe
from attrisk.data.staging import header, stage
from attrisk.data.table import Table
from attrisk.formats.proxies import Proxies
from attrisk.report.proxies_page import proxies_page
from attrisk.result import ProxyResult
from attrisk.runtime.executor import Execution, Workers
from attrisk.spec.sections import ProxySpec, ReadOptions
from attrisk.store.folder import Folder
from attrisk.store.run_folder import PROXIES, REPORT

_SECONDS_PER_COUNT = 4e-10  # for one record and one pair of columns
_SHARE_OF_AN_AUDIT = 0.2  # the time of a search over that of an audit of the same table


def run_proxies(
    source: Source,
    private: Sequence[str],
    *,
    read: ReadOptions,
    options: ProxySpec,
    out: Location | None,
    execution: Execution,
    progress: Progress,
    seed: int = 0,
) -> ProxyResult:
    """Read a table, search it and write the results. Bad input is refused before the folder is made."""
    if options.attack:
        raise InputError("`attack` needs a model. Set it under `proxies:` in an audit's spec.")
    folder = None if out is None else _ProxiesFolder(out)
    if folder:
        folder.check()
    source = as_source(source)
    columns = header(source, read)
    private, options = resolve_columns(columns, private, options, describe(source))
    with Workers(execution) as workers:
        with progress.stage("Reading", 1):
            table = stage(
                {"train": source},
                read,
                private,
                others=True,
                workers=lambda audit: workers.for_reading(audit * _SHARE_OF_AN_AUDIT),
            )
        executor = workers.for_reading(_estimate_seconds(table))
        proxies = search(table, private, options, executor, progress.stage, seed)
    if folder:
        with folder.claimed() as claimed:
            claimed.write(folder / PROXIES, proxies.model_dump_json(indent=1).encode())
            claimed.write(folder / REPORT, proxies_page(proxies).encode())
    return ProxyResult(proxies)


def _estimate_seconds(table: Table) -> float:
    """Estimate how long the part of the search that workers can share would take in process."""
    return sum(table.sizes.values()) * len(table.columns) ** 2 / 2 * _SECONDS_PER_COUNT


class _ProxiesFolder(Folder):
    TITLE = "the folder of a search for proxies"
    ENTRIES = frozenset({PROXIES, REPORT})

    def is_marked(self) -> bool:
        try:
            Proxies.model_validate_json((self / PROXIES).read_bytes())
        except (OSError, ValidationError) as error:
            raise_if_passing(error, self)
            return False
        return True
