"""Objects that keep their state in C: buffers, iterators, locks and the like."""

from __future__ import annotations

from binascii import crc32
from gc import get_referents
from io import BytesIO, StringIO
from itertools import count
from typing import Any

from isolation_suite.model.state import Harm
from isolation_suite.probe.state import memory
from isolation_suite.probe.state.contrast import Contrast, contrasts
from isolation_suite.probe.state.part import WHOLE, Entries, Guard, Part
from isolation_suite.probe.state.plain import (
    BUILTINS,
    ancestor,
    class_name,
    is_a,
    is_atom,
)
from isolation_suite.probe.state.text import describe

__builtins__ = BUILTINS

_LARGEST_BUFFER = 1 << 24


def checksum(data: bytes) -> str:
    """Short enough to tell nothing about the data."""
    return f"#{crc32(data) & 0xFFFF:04x}"


class Value(Part):
    by_value = True
    restless = False

    def show(self, key: Any, value: Any) -> str:
        return value if type(value) is str else describe(value)


class Buffer(Value):
    """A `bytearray`, an `array` or a NumPy array. Of a large one, the start is watched."""

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._numpy = ancestor(type(target), "numpy.ndarray")

    def _array(self) -> Any:
        return self._numpy.view(self.target, self._numpy)

    def read(self) -> Entries:
        if not self._numpy:
            with memoryview(self.target) as view:
                self.partial = view.nbytes > _LARGEST_BUFFER
                return {WHOLE: (view.shape, view[: _LARGEST_BUFFER // view.itemsize].tobytes())}
        array = self._array()
        self.partial = array.nbytes > _LARGEST_BUFFER
        if self.partial:
            return {WHOLE: (array.shape, array.flat[: 4096 // array.itemsize].tobytes())}
        return {WHOLE: (array.shape, array.tobytes())}

    def weight(self) -> int:
        return 40 + len(self.saved[WHOLE][1]) // 1024

    def show(self, key: Any, value: Any) -> str:
        shape, data = value
        if is_a(self.target, bytearray):
            return f"bytearray({describe(data)})"
        return f"<array of shape {shape}, contents {checksum(data)}>"

    def differing(self, key: Any, before: Any, after: Any) -> list[Contrast]:
        if not self._numpy:
            return contrasts(before[1], after[1])
        if before[0] != after[0] or not self.restorable(key, before, after):
            return super().differing(key, before, after)
        dtype = self._array().dtype
        old, new = (self._numpy(shape, dtype, data).ravel() for shape, data in (before, after))
        moved = (i for i in range(len(old)) if old[i : i + 1].tobytes() != new[i : i + 1].tobytes())
        index = next(moved)
        return [(f".flat[{index}]", describe(old[index].item()), describe(new[index].item()))]

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        if not self._numpy:
            return len(before[1]) < _LARGEST_BUFFER
        array = self._array()
        return array.nbytes == len(before[1]) and not array.dtype.hasobject

    def write(self, key: Any, before: Any, after: Any) -> None:
        shape, data = before
        if self._numpy:
            self.target.shape = shape
            self._array()[...] = self._numpy(shape, self.target.dtype, data)
        elif is_a(self.target, bytearray):
            self.target[:] = data
        else:
            del self.target[:]
            self.target.frombytes(data)


class Stream(Value):
    """The contents and position of a `StringIO` or `BytesIO`."""

    def read(self) -> Entries:
        base: Any = StringIO if is_a(self.target, StringIO) else BytesIO
        if base.closed.__get__(self.target):
            return {".getvalue()": None}
        return {".getvalue()": (base.getvalue(self.target), base.tell(self.target))}

    def weight(self) -> int:
        return 40 + len((self.saved[".getvalue()"] or [""])[0]) // 256

    def show(self, key: Any, value: Any) -> str:
        return f"{describe(value[0])}, at {value[1]}" if value else "closed"

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        return bool(before and after)

    def write(self, key: Any, before: Any, after: Any) -> None:
        self.target.seek(0)
        self.target.truncate()
        self.target.write(before[0])
        self.target.seek(before[1])


class OpenFile(Value):
    def read(self) -> Entries:
        return {".closed": self.target.closed}

    def weight(self) -> int:
        return 20


class Counter(Value):
    """An `itertools.count` of whole numbers, which has no way back but its memory."""

    def read(self) -> Entries:
        if not all(is_atom(each) or is_a(each, type) for each in get_referents(self.target)):
            return {}
        fields = memory.body(self.target, count.__basicsize__).tobytes()
        return {WHOLE: (count.__repr__(self.target), fields)}

    def guard(self) -> Guard:
        return [memory.body(self.target, count.__basicsize__)], []

    def show(self, key: Any, value: Any) -> str:
        return str(value[0])

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.LOW

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        # The first field is the count while it is a machine integer. The others are pointers.
        return bool(before[1][memory.WORD :] == after[1][memory.WORD :] and "," not in before[0])

    def write(self, key: Any, before: Any, after: Any) -> None:
        memory.body(self.target, count.__basicsize__)[: memory.WORD] = before[1][: memory.WORD]


class Cursor(Value):
    """How far an iterator over a sequence has got."""

    def read(self) -> Entries:
        return {WHOLE: self.target.__length_hint__()}

    def weight(self) -> int:
        return 20

    def show(self, key: Any, value: Any) -> str:
        return f"<iterator with {value} left>"

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        return len(self.target.__reduce__()) == 3 and "range" not in class_name(type(self.target))

    def can_pin(self, key: Any, before: Any, after: Any) -> bool:
        return False

    def write(self, key: Any, before: Any, after: Any) -> None:
        position = self.target.__reduce__()[2] + self.target.__length_hint__()
        self.target.__setstate__(position - before)


class Progress(Value):
    """A generator or `itertools.cycle`: that it moved can be seen, but not undone."""

    def read(self) -> Entries:
        held = [each for each in get_referents(self.target) if is_atom(each)]
        if class_name(type(self.target)) == "cycle":
            lists = [each for each in get_referents(self.target) if type(each) is list]
            index = memory.body(self.target, type(self.target).__basicsize__)[2 * memory.WORD]
            return {WHOLE: f"<cycle at {index or sum(map(len, lists))}>"}
        state = "suspended" if self.target.gi_suspended else "not running"
        return {WHOLE: f"<generator {state}, holding {describe(held)}>"}

    def guard(self) -> Guard:
        return [memory.body(self.target, type(self.target).__basicsize__)], [self.target]


class Lock(Value):
    def read(self) -> Entries:
        return {".locked()": repr(self.target).startswith("<locked")}

    def guard(self) -> Guard:
        return [memory.body(self.target, type(self.target).__basicsize__)], []

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        return bool(after)

    def write(self, key: Any, before: Any, after: Any) -> None:
        self.target.release()


class SimpleQueue(Value):
    def read(self) -> Entries:
        return {".qsize()": self.target.qsize()}

    def weight(self) -> int:
        return 20

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        return bool(before == 0)

    def write(self, key: Any, before: Any, after: Any) -> None:
        while not self.target.empty():
            self.target.get_nowait()
