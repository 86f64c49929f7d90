"""A function of the user's own, other than a model, that workers call."""

import operator
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from attrisk import seeds
from attrisk.targets.adapter import call_problem
from attrisk.targets.adapters.function import find_function
from attrisk.targets.model_source import UserCode
from attrisk.targets.state_digest import state_digest


@dataclass
class UserFunction:
    """One of the user's functions. One that is named in the spec is imported again by each worker."""

    given: str | Callable[..., Any]
    folder: str | None = None
    code: UserCode = field(default_factory=UserCode)

    def __post_init__(self) -> None:
        self._function: Callable[..., Any] | None = (
            find_function(self.given, self.code, self.folder) if isinstance(self.given, str) else self.given
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_function": None} if isinstance(self.given, str) else self.__dict__

    def __call__(self, *arguments: Any) -> Any:
        if self._function is None:
            self.code.restore()
            self._function = operator.attrgetter(str(self.given).rpartition(":")[2])(self.code.modules()[-1])
        return self._function(*arguments)

    def takes(self, arguments: int) -> bool:
        """Tell whether it can be called with so many arguments, as far as it says."""
        assert self._function is not None, "this is asked in the driver"
        return call_problem(self._function, arguments) is None

    def digest(self) -> str:
        """Hash the function's module, or in Python its code and all that it closes over."""
        if isinstance(self.given, str):
            return seeds.digest(self.given, [(text or b"").hex() for text in self.code.sources.values()])
        # A function of an importable module pickles as its name alone.
        code = getattr(self.given, "__code__", None)
        body = code and (code.co_code, code.co_names, state_digest(code.co_consts))
        return state_digest((self.given, body)) or uuid.uuid4().hex
