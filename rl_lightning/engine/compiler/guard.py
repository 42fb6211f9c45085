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
        self.objects = _Column(operator.is_, functools.partial(itertools.starmap, getattr))
        self.numbers = _Column(operator.eq, functools.partial(map, operator.call))
        self.columns = (self.lengths, self.items, self.entries, self.objects, self.numbers)

    def __len__(self) -> int:
        return len(self.keys) + len(self.items.values)

    def same_entry(self, key: Hashable, name: str, mapping: Mapping[Any, Any]) -> None:
        """`mapping[name]` must stay the same object, or an equal number or text."""
        if self._is_new(key):
            self.entries.add(name, (mapping, name), [mapping[name]])

    def same_attribute(self, holder: Any, attribute: str, name: str, absent: Any = None) -> None:
        """So must an attribute that lies in no dict."""
        if self._is_new((id(holder), attribute, getattr)):
            source = holder, attribute, absent
            self.objects.add(name, source, [getattr(*source)])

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

    def same_items(self, name: str, collection: Collection[Any]) -> None:
        self.same_length(id(collection), name, collection)
        if collection and self._is_new((id(collection), iter)):
            for items in parts_of(collection):
                self.items.add(name, items, list(items))

    def _is_new(self, key: Hashable) -> bool:
        before = len(self.keys)
        self.keys.add(key)
        return len(self.keys) > before

    def changed(self) -> str | None:
        """The name of something that is no longer what it was."""
        if any(self.empties):
            return next(itertools.compress(self.names_of_empties, self.empties))
        return next(filter(None, map(_Column.changed, self.columns)), None)


def parts_of(collection: Collection[Any]) -> list[Collection[Any]]:
    return [collection, collection.values()] if isinstance(collection, dict) else [collection]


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
        except (KeyError, ValueError) as deleted:  # an entry, or a closure's variable
            return str(deleted.args[0])
        for name, new, old in zip(self.names, now, self.values):
            if not (self.same(new, old) or type(new) is type(old) in PLAIN and new == old):
                return name
        self.values = now
        return None
