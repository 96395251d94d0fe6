"""What a worker keeps from one task to the next."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any


class SharedCache:
    """The most recently used values up to a size. Threads that want the same one make it once."""

    def __init__(self, capacity: float, size_of: Callable[[Any], float]) -> None:
        self._capacity, self._size_of = capacity, size_of
        self._lock = threading.Lock()
        self._making: dict[Hashable, threading.Lock] = {}
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._size = 0.0

    def get(self, key: Hashable, make: Callable[[], Any], expected_size: float = 0) -> Any:
        with self._lock:
            making = self._making.setdefault(key, threading.Lock())
        with making:
            with self._lock:
                if key in self._values:
                    self._values.move_to_end(key)
                    return self._values[key]
                self._shrink_to(self._capacity - expected_size)
            value = make()
            with self._lock:
                self._values[key] = value
                self._size += self._size_of(value)
                self._shrink_to(self._capacity)
            return value

    def _shrink_to(self, size: float) -> None:
        while self._values and self._size > size:
            self._size -= self._size_of(self._values.popitem(last=False)[1])
