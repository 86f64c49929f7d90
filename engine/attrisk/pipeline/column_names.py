"""Match the columns that a spec names to the table's header."""

from collections.abc import Sequence

from attrisk.data.names import find, match
from attrisk.errors import InputError
from attrisk.spec.audit import AuditSpec
from attrisk.spec.sensitive import SensitiveSpec


class ColumnNames:
    """Gives each column one spelling for the whole run: the first by which it is asked for."""

    def __init__(self, spec: AuditSpec, header: Sequence[str], table_name: str) -> None:
        self._spec, self.header, self._table_name = spec, tuple(header), table_name
        self._spellings: dict[str, str] = {}

    @property
    def wanted(self) -> list[str]:
        """Every column asked for so far."""
        return list(self._spellings.values())

    def find(self, name: str, key: str) -> str:
        """Find the run's spelling of a column that the spec names under `key`."""
        return self._spellings.setdefault(self.in_header(name, key), name)

    def in_header(self, name: str, key: str) -> str:
        """Find the header's spelling of a column, without asking for it to be read."""
        try:
            return find(name, self.header, self._table_name)
        except InputError as error:
            raise self._spec.error(key, str(error)) from None

    def find_all(self, names: Sequence[str], key: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.find(name, f"{key}[{index}]") for index, name in enumerate(names)))

    def require(self, names: Sequence[str], key: str) -> None:
        for name in names:
            self.find(name, key)

    def one_hot_group(self, entry: SensitiveSpec, key: str) -> tuple[str, ...]:
        """Find the columns that encode a one-hot secret, its own `column` too if the table has it."""
        if entry.one_hot is True:
            members = [
                name for name in self.header if name.casefold().startswith(f"{entry.column}_".casefold())
            ]
            if not members:
                raise self._spec.error(
                    key, f"no column's name starts with '{entry.column}_'. List the columns."
                )
            return self.find_all(members, key)
        members = list(entry.one_hot or ())
        is_their_stem = all(name.casefold().startswith(entry.column.casefold()) for name in members)
        if match(entry.column, self.header) and not is_their_stem:
            members.append(entry.column)
        return self.find_all(members, key)
