"""Whether a UBJSON document is whole. XGBoost's own parser reads on past the end of one that is not."""

_SIZES = {"i": 1, "U": 1, "C": 1, "I": 2, "l": 4, "d": 4, "L": 8, "D": 8, "T": 0, "F": 0, "Z": 0}


def is_whole(content: bytes) -> bool:
    try:
        return _Reader(content).skip_document()
    except (KeyError, IndexError, RecursionError):
        return False


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.at = content, 0

    def skip_document(self) -> bool:
        self._skip(self._marker())
        return self.at == len(self.content)

    def _skip(self, marker: str) -> None:
        if marker == "{":
            while not self._passes("}"):
                self._skip("S")
                self._skip(self._marker())
        elif marker == "[":
            self._skip_array()
        else:
            size = self._count() if marker == "S" else _SIZES[marker]
            self.at += size

    def _skip_array(self) -> None:
        size = _SIZES[self._marker()] if self._passes("$") else None
        if not self._passes("#"):
            while not self._passes("]"):
                self._skip(self._marker())
        elif size is None:
            for _ in range(self._count()):
                self._skip(self._marker())
        else:
            size *= self._count()
            self.at += size

    def _count(self) -> int:
        size = _SIZES[self._marker()]
        self.at += size
        return int.from_bytes(self.content[self.at - size : self.at])

    def _marker(self) -> str:
        self.at += 1
        return chr(self.content[self.at - 1])

    def _passes(self, marker: str) -> bool:
        is_next = self.content[self.at] == ord(marker)
        self.at += is_next
        return is_next
