"""Annotations to type tables. Each annotation is read once; after that only C walks the tables."""

import array
import enum
import types
import typing
from collections import abc
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tokenwire._codec import _records
from tokenwire._core import Binding, CodecCore
from tokenwire._names import qualified_name


class Node(NamedTuple):
    """One type, as src/schema/type.h describes it. Members are indexes of other nodes."""

    kind: str
    members: tuple[int, ...] = ()
    name: str = ""
    field_names: tuple[str, ...] = ()
    as_map: bool = False
    tag: str = ""
    tag_field: str = ""
    user: Any = None  # a Binding, a literal's values, or the class of a "class" node


_LEAVES: dict[object, str] = {
    type(None): "nil",
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
    bytes: "bytes",
    array.array: "array",
    object: "any",
}
_BUFFERS = {"torch.Tensor": "tensor", "numpy.ndarray": "ndarray"}
_COLLECTIONS: dict[object, tuple[str, ...]] = {
    list: ("list",),
    set: ("set",),
    frozenset: ("frozenset",),
    abc.MutableSequence: ("list",),
    abc.MutableSet: ("set",),
    abc.Sequence: ("list", "tuple"),
    abc.Set: ("set", "frozenset"),
    abc.Collection: ("list", "tuple", "set", "frozenset"),
    abc.Iterable: ("list", "tuple", "set", "frozenset"),
}
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)


class Compiler:
    """The type table of one codec core.

    `bind` gives the binding of an enum, a tensor or an ndarray, and `is_message` says whether a
    record may be a whole frame.
    """

    def __init__(
        self,
        core: CodecCore,
        wrapper_class: type,
        bind: Callable[[type], Binding],
        is_message: Callable[[type], bool],
    ) -> None:
        self.nodes: list[Node] = []
        self.annotations: list[Any] = []  # the first that each node was made of
        self.known: dict[str, type] = {}
        self._core = core
        self._wrapper_class = wrapper_class
        self._bind = bind
        self._is_message = is_message
        self._indexes: dict[object, int] = {}  # by node, or for a record by class
        self._open_aliases: list[object] = []

    def compile(self, annotation: Any) -> int:
        """Define whatever types `annotation` needs, and return the index of its own."""
        return self._define(lambda: self._add(annotation))

    def compile_union(self, annotations: Iterable[Any]) -> int:
        return self._define(lambda: self._union(map(self._add, annotations), Any))

    def record(self, cls: type) -> Binding | None:
        """The binding of `cls`, if it has been compiled as a record."""
        index = self._indexes.get(cls)
        return None if index is None else typing.cast(Binding, self.nodes[index].user)

    def _define(self, add: Callable[[], int]) -> int:
        first = len(self.nodes)
        try:
            index = add()
            self._core.define(tuple(self.nodes[first:]))
        except BaseException:
            del self.nodes[first:], self.annotations[first:]
            self._indexes = {key: i for key, i in self._indexes.items() if i < first}
            raise
        return index

    def _intern(self, key: object, node: Node, annotation: Any) -> int:
        if key not in self._indexes:
            self._indexes[key] = len(self.nodes)
            self.nodes.append(node)
            self.annotations.append(annotation)
        return self._indexes[key]

    def _node(self, annotation: Any, kind: str, *members: int, **details: Any) -> int:
        node = Node(kind, members, **details)
        return self._intern(node, node, annotation)

    def _add(self, annotation: Any) -> int:
        origin, args = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in (typing.Annotated, typing.Final):
            return self._add(args[0])
        if origin in (typing.Union, types.UnionType):
            return self._union(map(self._add, args), annotation)
        if origin is typing.Literal:
            return self._literal(annotation, args)

        cls = type(None) if annotation is None else origin or annotation
        if isinstance(cls, typing.NewType):
            return self._add(cls.__supertype__)
        if type(cls).__name__ == "TypeAliasType":
            return self._alias(cls)
        # A forward reference is left only where an alias refers to itself.
        if cls is Any or isinstance(cls, typing.TypeVar | typing.ForwardRef | str):
            return self._node(Any, "any")
        if not isinstance(cls, type):
            raise TypeError(f"{annotation!r} is not a type")
        if cls in _LEAVES:
            return self._node(annotation, _LEAVES[cls])
        if cls is tuple or cls in _COLLECTIONS or cls in _MAPPINGS:
            return self._container(annotation, cls, args)
        return self._class(cls)

    def _alias(self, alias: Any) -> int:
        if alias in self._open_aliases:
            return self._add(Any)
        self._open_aliases.append(alias)
        try:
            return self._add(alias.__value__)
        finally:
            self._open_aliases.pop()

    def _union(self, indexes: Iterable[int], annotation: Any) -> int:
        choices: dict[int, None] = {}
        for index in indexes:
            node = self.nodes[index]
            choices |= dict.fromkeys(node.members if node.kind == "union" else (index,))
        if any(self.nodes[index].kind == "any" for index in choices):
            return self._add(Any)
        return (
            next(iter(choices)) if len(choices) == 1 else self._node(annotation, "union", *choices)
        )

    def _scalars(self, values: Iterable[object], kinds: Iterable[object]) -> list[int]:
        present = {type(value) for value in values}
        return [self._add(kind) for kind in kinds if kind in present]

    def _literal(self, annotation: Any, values: tuple[object, ...]) -> int:
        name = f"Literal[{', '.join(sorted(map(repr, values)))}]"
        members = self._scalars(values, (type(None), bool, int, str, bytes))
        return self._node(annotation, "literal", *members, name=name, user=values)

    def _container(self, annotation: Any, cls: type, args: tuple[Any, ...]) -> int:
        if cls in _MAPPINGS:
            return self._node(annotation, "dict", *map(self._add, args or (Any, Any)))
        if cls is not tuple:
            item = self._add(args[0] if args else Any)
            choices = [self._node(annotation, kind, item) for kind in _COLLECTIONS[cls]]
            return self._union(choices, annotation)
        if annotation in (tuple, typing.Tuple) or args[1:] == (...,):  # noqa: UP006
            return self._node(annotation, "tuple", self._add(args[0] if args else Any))
        return self._node(annotation, "fixed_tuple", *(self._add(a) for a in args if a != ()))

    def _class(self, cls: type) -> int:
        if cls is self._wrapper_class:
            return self._node(cls, "wrapped")
        if kind := _BUFFERS.get(qualified_name(cls)):
            return self._node(cls, kind, user=self._bind(cls))
        if issubclass(cls, enum.Enum):
            members = self._scalars((m.value for m in cls.__members__.values()), (int, str))
            return self._node(cls, "enum", *members, name=cls.__name__, user=self._bind(cls))
        if _records.is_record(cls):
            return self._record(cls)
        if issubclass(cls, dict) and hasattr(cls, "__total__"):  # a TypedDict
            return self._add(dict[str, Any])
        if getattr(cls, "_is_protocol", False):
            return self._add(Any)
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            self._bind(cls)  # to annotate with a named tuple is to allow it
        return self._node(cls, "class", name=cls.__name__, user=cls)

    def _record(self, cls: type) -> int:
        if cls in self._indexes:
            return self._indexes[cls]
        index = self._intern(cls, Node("record"), cls)  # so that its fields can refer to it
        self.known.setdefault(cls.__name__, cls)
        layout = _records.layout_of(cls, self.known)
        root = self._is_message(cls)
        binding = Binding(
            cls,
            layout.tag or cls.__name__ if root else qualified_name(cls),
            root=root,
            fields=tuple(field.attribute for field in layout.fields),
            defaults=tuple(field.default for field in layout.fields),
            post_init=layout.post_init,
            forbids_unknown=layout.forbids_unknown,
        )
        self.nodes[index] = Node(
            "record",
            tuple(self._add(field.annotation) for field in layout.fields),
            cls.__name__,
            tuple(field.wire_name for field in layout.fields),
            layout.as_map,
            layout.tag,
            layout.tag_field,
            binding,
        )
        return index
