"""The Python state on which a trace depends, in a form that is quick to check."""

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any

PLAIN = (int, float, complex, str, bytes)


class Guard:
    """Every entry has a name: the attribute or variable through which it was reached.

    It is checked before every block, so entries of a kind are read together, by loops in C.
    """

    def __init__(self) -> None:
        self.keys: set[Hashable] = set()
        self.names_of_empties: list[str] = []
        self.empties: list[Collection[Any]] = []
        self.lengths = _Column(operator.eq, functools.partial(map, len))
        self.items = _Column(operator.is_, itertools.chain.from_iterable)
        self.entries = _Column(operator.is_, functools.partial(itertools.starmap, operator.getitem))
        self.objects = _Column(operator.is_, functools.partial(map, operator.call))
        self.numbers = _Column(operator.eq, functools.partial(map, operator.call))
        self.columns = (self.lengths, self.items, self.entries, self.objects, self.numbers)

    def __len__(self) -> int:
        return len(self.keys) + len(self.items.values)

    def same_entry(self, key: Hashable, name: str, mapping: Mapping[Any, Any]) -> None:
        """`mapping[name]` must stay the same object, or an equal number or text."""
        if self._is_new(key):
            self.entries.add(name, (mapping, name), [mapping[name]])

    def same_object(self, key: Hashable, name: str, read: Callable[[], Any]) -> None:
        """So must `read()`."""
        if self._is_new(key):
            self.objects.add(name, read, [read()])

    def same_number(self, key: Hashable, name: str, read: Callable[[], Any]) -> None:
        """`read()` works something out anew, which must stay equal."""
        if self._is_new(key):
            self.numbers.add(name, read, [read()])

    def same_length(self, key: Hashable, name: str, collection: Collection[Any]) -> None:
        if not self._is_new((key, len)):
            return
        if collection:
            self.lengths.add(name, collection, [len(collection)])
        else:  # as nearly all of a module's dicts of hooks are
            self.empties.append(collection)
            self.names_of_empties.append(name)

    def same_items(self, key: Hashable, name: str, collection: Collection[Any]) -> None:
        self.same_length(key, name, collection)
        if collection and self._is_new((key, iter)):
            self.items.add(name, collection, list(collection))

    def _is_new(self, key: Hashable) -> bool:
        before = len(self.keys)
        self.keys.add(key)
        return len(self.keys) > before

    def changed(self) -> str | None:
        """The name of something that is no longer what it was."""
        if any(self.empties):
            return next(itertools.compress(self.names_of_empties, self.empties))
        return next(filter(None, map(_Column.changed, self.columns)), None)


class _Column:
    def __init__(
        self, same: Callable[[Any, Any], bool], read: Callable[[list[Any]], Iterator[Any]]
    ) -> None:
        self.same, self.read = same, read
        self.sources: list[Any] = []
        self.names: list[str] = []
        self.values: list[Any] = []

    def add(self, name: str, source: Any, values: list[Any]) -> None:
        self.sources.append(source)
        self.names += [name] * len(values)
        self.values += values

    def changed(self) -> str | None:
        try:
            if all(map(self.same, self.read(self.sources), self.values)):
                return None
            now = list(self.read(self.sources))
        except KeyError as deleted:
            return str(deleted.args[0])
        for name, new, old in zip(self.names, now, self.values):
            if not (self.same(new, old) or type(new) is type(old) in PLAIN and new == old):
                return name
        self.values = now
        return None
