"""Where a job's work units run."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from attrisk.errors import InputError
from attrisk.locations import Location
from attrisk.runtime.choosing import Kind, choose, open_executor
from attrisk.runtime.executor import Executor


@dataclass(frozen=True)
class Execution:
    """The user's choice of executor: `auto`, `local` or `ray`."""

    executor: str = "auto"
    workers: int | None = None
    address: str | None = None

    def __post_init__(self) -> None:
        if self.executor not in ("auto", "local", "ray"):
            raise InputError(f"There is no executor {self.executor!r}. Choose 'auto', 'local' or 'ray'.")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers must be 1 or more, not {self.workers}.")
        if self.address and self.executor == "local":
            raise InputError("The local executor cannot use a cluster's address. Leave one of the two out.")

    def kind(self, estimated_seconds: float) -> Kind:
        """The executor for work that would take this long in process."""
        if self.executor == "auto" and not self.address:
            return choose(estimated_seconds, self.workers)
        return "local" if self.executor == "local" else "ray"

    def open(self, estimated_seconds: float, storage: Location | None) -> AbstractContextManager[Executor]:
        return open_executor(self.kind(estimated_seconds), self.workers, self.address, storage)
