"""Annotations to type tables. Each annotation is read once; after that only C walks the tables."""

import array
import collections
import contextlib
import enum
import types
import typing
from collections import abc
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from tokenwire._adapters import _models
from tokenwire._codec import _constraints, _hints, _model_hints, _records
from tokenwire._core import Binding, CodecCore
from tokenwire._names import qualified_name


class Node(NamedTuple):
    """One type, as src/schema/type.h describes it. Members are indexes of other nodes."""

    kind: str
    members: tuple[int, ...] = ()
    name: str = ""
    user: Any = None  # a Binding, a literal's values, a class, or the constraints' check
    fields: tuple[tuple[str, bool], ...] = ()  # each one's name, and whether it is optional
    as_map: bool = False
    tag: str = ""
    tag_field: str = ""
    forbids_unknown: bool = False
    choices: tuple[tuple[str, int | str | bytes, enum.Enum], ...] = ()
    is_flag: bool = False
    has_own_state: bool = False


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
# The containers that travel as objects, and how many types they take.
_HOLDERS: dict[object, int] = {
    collections.deque: 1,
    collections.Counter: 2,
    collections.OrderedDict: 2,
    collections.defaultdict: 2,
}
_QUALIFIERS = ("Final", "ReadOnly", "Required", "NotRequired")  # of typing or typing_extensions


class Compiler:
    """The type table of one codec core.

    `bind` gives the binding of an enum, a tensor or an ndarray, and `is_message` says whether a
    record may be a whole frame.

    Constraints, type arguments and the items of named tuples and TypedDicts change what fits, and
    never how a value travels. They make "checked" types, but not inside SGLang.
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
        self.known: Any = {}  # a mapping of the classes that a forward reference may name
        self._core = core
        self._wrapper_class = wrapper_class
        self._bind = bind
        self.is_message = is_message
        self._indexes: dict[object, int] = {}  # by node, or for a record by class
        self._open_aliases: list[object] = []
        self._in_reach = collections.ChainMap(self.known)  # and the records of this annotation

    def compile(self, annotation: Any) -> int:
        """Define whatever types `annotation` needs, and return the index of its own."""
        return self._define(lambda: self._add(annotation))

    def compile_members(self, binding: Binding) -> int | None:
        """The type that names the members of an enum or a named tuple. This allows no class."""
        cls: Any = binding.cls
        if issubclass(cls, enum.Enum):
            return self._define(lambda: self._enum(cls, binding))
        if not is_matched_by_name(cls):
            return None
        hints = dict.fromkeys(cls._fields, Any)
        return self._define(lambda: self._fields(binding, cls, cls, hints, cls._field_defaults))

    def compile_union(self, annotations: Iterable[Any]) -> int:
        choices = tuple(annotations)
        whole = typing.Union[choices] if choices else typing.NoReturn  # noqa: UP007
        return self._define(lambda: self._union(map(self._add, choices), whole))

    def record(self, cls: type) -> Binding | None:
        """The binding of `cls`, if it has been compiled as a record."""
        index = self._indexes.get(cls)
        return None if index is None else typing.cast(Binding, self.nodes[index].user)

    def _define(self, add: Callable[[], int]) -> int:
        first = len(self.nodes)
        self._in_reach = collections.ChainMap({}, self.known)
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
        if origin is typing.Annotated:
            inner = self._add(args[0])
            return self._checked(annotation, inner, inner, _constraints.check_for(args[1:]))
        if getattr(origin, "_name", None) in _QUALIFIERS:
            return self._add(args[0])
        if origin in (typing.Union, types.UnionType):
            return self._union(map(self._add, args), annotation)
        if origin is typing.Literal:
            return self._literal(annotation, args)

        cls = type(None) if annotation is None else origin or annotation
        if isinstance(cls, typing.NewType):
            return self._add(cls.__supertype__)
        if type(cls).__name__ == "TypeAliasType":
            return self._alias(annotation, cls, args)
        if isinstance(cls, typing.TypeVar) and (choices := _hints.bounds_of(cls)):
            return self._narrowed(
                cls, self._add(Any), lambda: self._union(map(self._add, choices), cls)
            )
        # A forward reference is left only where an alias refers to itself.
        if cls is Any or isinstance(cls, typing.TypeVar | typing.ForwardRef | str):
            return self._node(Any, "any")
        if not isinstance(cls, type):
            raise _NotAType(f"{annotation!r} is not a type")
        if meant := _model_hints.STANDS_FOR.get(qualified_name(cls)):
            wire = self._node(cls, "class", name=cls.__name__, user=meant[0])
            return self._checked(cls, wire, wire, _constraints.check_for(meant[1:]))
        if cls in _LEAVES:
            return self._node(annotation, _LEAVES[cls])
        if cls is tuple or cls in _COLLECTIONS or cls in _MAPPINGS:
            return self._container(annotation, cls, args)
        wire = self._class(cls)
        return self._narrowed(annotation, wire, lambda: self._contents(annotation, wire, cls, args))

    def _wire(self, index: int) -> int:
        node = self.nodes[index]
        return node.members[0] if node.kind == "checked" else index

    def _checked(self, annotation: Any, wire: int, narrow: int, check: object = None) -> int:
        """A type that travels as `wire`, and whose values fit `narrow` and pass `check`."""
        if not self._core.describes or (narrow == wire and not check):
            return wire
        return self._node(annotation, "checked", self._wire(wire), narrow, user=check)

    def _narrowed(self, annotation: Any, wire: int, narrow: Callable[[], int]) -> int:
        return self._checked(annotation, wire, narrow()) if self._core.describes else wire

    def _alias(self, annotation: Any, alias: Any, args: tuple[Any, ...]) -> int:
        if alias in self._open_aliases:
            return self._add(Any)
        self._open_aliases.append(alias)
        try:
            value = _hints.value_of(alias)
            filled = _hints.substitute(value, _hints.arguments_of(alias, args))
            return self._narrowed(annotation, self._add(value), lambda: self._add(filled))
        finally:
            self._open_aliases.pop()

    def _union(self, indexes: Iterable[int], annotation: Any) -> int:
        indexes = list(indexes)
        wire = self._flat_union(map(self._wire, indexes), annotation)
        return self._checked(annotation, wire, self._flat_union(indexes, annotation))

    def _flat_union(self, indexes: Iterable[int], annotation: Any) -> int:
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
            return self._enum(cls, self._bind(cls))
        if _records.is_record(cls):
            return self._record(cls)
        if is_typed_dict(cls):
            return self._add(dict[str, Any])
        if getattr(cls, "_is_protocol", False):
            return self._add(Any)
        if is_named_tuple(cls) or _models.is_model(cls) or issubclass(cls, BaseException):
            self._bind(cls)  # to annotate with one of these is to allow it
        return self._node(cls, "class", name=cls.__name__, user=cls)

    def _enum(self, cls: type[enum.Enum], binding: Binding) -> int:
        members = cls.__members__
        node = Node(
            "enum",
            tuple(self._scalars((member._value_ for member in members.values()), (int, str))),
            cls.__name__,
            binding,
            choices=tuple((name, enum_key(m._value_), m) for name, m in members.items()),
            is_flag=issubclass(cls, enum.Flag),
        )
        return self._intern(("enum", binding), node, cls)

    def _contents(self, annotation: Any, wire: int, cls: Any, args: tuple[Any, ...]) -> int:
        """What an object of `cls` must hold, or `wire` if the annotation says no more than that."""
        key = cls, *map(self._declare, args if cls not in (type, abc.Callable) else ())
        if key in self._indexes:
            return self._indexes[key]
        if cls in _HOLDERS and args:
            members = (*key[1:], self._add(Any))[: _HOLDERS[cls]]
            return self._node(annotation, "contents", *members, name=cls.__name__, user=cls)
        if _records.is_record(cls):
            fields = _records.layout_of(cls, self._in_reach).fields if args else []
            declared = {field.attribute: field.annotation for field in fields}
            filled = _hints.specialize(declared, cls, args)
            hints = {name: hint for name, hint in filled.items() if hint != declared[name]}
            return self._fields(key, annotation, cls, hints, ()) if hints else wire
        if _models.is_pydantic(cls):
            return self._fields(key, annotation, cls, _model_hints.of_pydantic(cls), ())
        if not (is_named_tuple(cls) or is_typed_dict(cls) or _models.is_model(cls)):
            return wire
        self._in_reach.setdefault(cls.__name__, cls)
        hints = _hints.specialize(_hints.resolve(cls, self._in_reach), cls, args)
        if _models.is_model(cls):
            return self._fields(key, annotation, cls, _model_hints.of_attrs(cls, hints), ())
        if is_typed_dict(cls):
            optional = [name for name, hint in hints.items() if is_optional_key(cls, name, hint)]
            return self._fields(key, annotation, cls, hints, optional)
        hints = {name: hints[name] for name in cls._fields if name in hints}
        return self._fields(key, annotation, cls, hints, ()) if hints else wire

    def _declare(self, argument: Any) -> int:
        """An annotation that need not be a type. The classes that it names may travel.

        A class's argument is one. So is that of a field which its class may leave out of its state:
        before Python 3.13, `threading.Lock` is a function.
        """
        with contextlib.suppress(_NotAType):
            return self._add(argument)
        return self._add(Any)

    def _fields(
        self, key: object, annotation: Any, cls: type, hints: dict[str, Any], optional: Any
    ) -> int:
        if key in self._indexes:
            return self._indexes[key]
        index = self._intern(key, Node("contents"), annotation)  # so that a field can refer to it
        own_state = self._has_own_state(cls)
        self.nodes[index] = Node(
            "contents",
            tuple(map(self._declare if own_state else self._add, hints.values())),
            cls.__name__,
            dict if is_typed_dict(cls) else cls,
            tuple((name, name in optional) for name in hints),
            has_own_state=own_state,
        )
        return index

    def _has_own_state(self, cls: type) -> bool:
        if is_named_tuple(cls):
            return not is_matched_by_name(cls)
        if issubclass(cls, BaseException) or is_typed_dict(cls):  # by rules of their own
            return False
        # SGLang's routers read its Structs in place, and a __reduce__ there only saves time.
        if issubclass(cls, msgspec.Struct) and not self._core.describes:
            return False
        return _records.has_own_state(cls)

    def _record(self, cls: type) -> int:
        if cls in self._indexes:
            return self._indexes[cls]
        index = self._intern(cls, Node("record"), cls)  # so that its fields can refer to it
        self._in_reach.setdefault(cls.__name__, cls)
        layout = _records.layout_of(cls, self._in_reach)
        root, own_state = self.is_message(cls), self._has_own_state(cls)
        binding = Binding(
            cls,
            layout.tag or cls.__name__ if root else qualified_name(cls),
            root=root,
            fields=tuple(field.attribute for field in layout.fields),
            defaults=tuple(_for_binding(field.default) for field in layout.fields),
            post_init=layout.post_init,
            has_number_tag=layout.has_number_tag,
            **_records.whole_object(cls, own_state),
        )
        declared = {field.attribute: field.annotation for field in layout.fields}
        filled = _hints.specialize(declared, cls)
        add = self._declare if own_state else self._add
        self.nodes[index] = Node(
            "record",
            tuple(self._field(add, declared[name], filled[name]) for name in declared),
            cls.__name__,
            binding,
            tuple((field.wire_name, field.default is not None) for field in layout.fields),
            layout.as_map,
            layout.tag,
            layout.tag_field,
            layout.forbids_unknown,
            has_own_state=own_state,
        )
        return index

    def _field(self, add: Callable[[Any], int], declared: Any, filled: Any) -> int:
        """`filled` has the arguments that the record gives to a generic base."""
        wire = add(declared)
        return wire if filled is declared else self._narrowed(filled, wire, lambda: add(filled))


class _NotAType(TypeError):
    pass


def _for_binding(default: Any) -> Any:
    return (default.value,) if isinstance(default, _records.Constant) else default


def enum_key(value: object) -> int | str | bytes:
    """What a layout has for the value of an enum's member: that, or else text that tells it."""
    if type(value) is int and -(2**63) <= value < 2**64:
        return value
    if type(value) is str and value.encode(errors="replace").decode() == value:
        return value
    if isinstance(value, set | frozenset):  # whose order differs from process to process
        value = sorted(map(repr, value))
    return repr(value).encode(errors="backslashreplace")


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_matched_by_name(cls: Any) -> bool:
    """Whether `cls` is a named tuple whose state is its items."""
    maker = getattr(cls, "__getnewargs__", None)
    is_usual = getattr(maker, "__module__", None) == "collections"
    reducers = cls.__reduce__, cls.__reduce_ex__, getattr(cls, "__getnewargs_ex__", None)
    return (
        is_named_tuple(cls)
        and is_usual
        and reducers == (object.__reduce__, object.__reduce_ex__, None)
    )


def is_typed_dict(cls: type) -> bool:
    return issubclass(cls, dict) and hasattr(cls, "__total__")


def is_optional_key(cls: Any, name: str, hint: Any) -> bool:
    """The class itself cannot tell, if its annotations were strings."""
    while (origin := typing.get_origin(hint)) is typing.Annotated or (
        getattr(origin, "_name", None) in _QUALIFIERS
    ):
        if getattr(origin, "_name", None) in ("Required", "NotRequired"):
            return bool(getattr(origin, "_name", None) == "NotRequired")
        hint = typing.get_args(hint)[0]
    return name in cls.__optional_keys__
