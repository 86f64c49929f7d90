"""A model file or folder, with what the spec allows when it is loaded."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

from attrisk import seeds
from attrisk.errors import InputError, did_you_mean
from attrisk.locations import Location
from attrisk.targets.failures import Doubts, UntrustedError
from attrisk.targets.usercode import UserCode


@dataclass(frozen=True)
class Stored:
    """What a kind's `load` is given."""

    location: Location
    is_trusted: bool = False
    code: UserCode = field(default_factory=UserCode)
    doubts: Doubts = field(default_factory=Doubts)

    def __str__(self) -> str:
        return str(self.location)

    def __truediv__(self, name: str) -> "Stored":
        return replace(self, location=self.location / name)

    @cached_property
    def is_folder(self) -> bool:
        return self.location.is_folder()

    @cached_property
    def content(self) -> bytes:
        try:
            if not self.location.is_file():
                hint = did_you_mean(self.location.name, self.location.parent.names())
                raise InputError(f"There is no file {self}.{hint}")
            return self.location.read_bytes()
        except OSError as error:
            raise InputError(f"{self} cannot be read: {error.strerror or error}") from None

    def files(self) -> list[str]:
        """A folder's files, without the bytecode that loading it leaves behind."""
        return [name for name in self.location.files() if "__pycache__" not in name]

    def digest(self) -> str:
        if self.is_folder:
            return seeds.digest({name: (self / name).digest() for name in self.files()})
        return hashlib.sha256(self.content).hexdigest()

    def need_trust(self, reason: str) -> None:
        if not self.is_trusted:
            raise UntrustedError(
                f"{self} {reason}, so loading it can run any code.\n"
                "If you trust whoever made it, set `trust_pickle: true` in the spec."
            )
