"""The C half of tokenwire. Private."""

from array import array
from collections.abc import Callable, Container, Iterable
from typing import Any, Literal, Protocol, TypeAlias, final, overload

from typing_extensions import Buffer

__version__: str

_Shape: TypeAlias = tuple[int, ...]
_Source: TypeAlias = Buffer | Callable[[memoryview], Buffer | None]  # see ext/transport/assemble.h
_Data: TypeAlias = Buffer | tuple[int, _Source]

LARGE_BUFFER: int
MAX_SLOTS: int
PART_ALIGNMENT: int

@final
class Binding:
    """How the instances of one class travel.

    A record has `fields` (attribute names), `defaults` (for each a factory, a value in a tuple, or
    None) and perhaps `post_init`. It is a `root` if it may be a whole frame. Any other class has
    `to_state` and `from_state`. A tensor or an ndarray also has `to_buffer`, which gives shape,
    dtype, device and bytes, or None for a value that must travel by its state. If its second
    argument is true, it gives a large buffer's size and source in place of the bytes. With `empty`,
    an ndarray that has one of `plain_dtypes` needs neither.

    A dataclass is a record that has a state too, for an object that holds more than its fields, and
    `other_slots`, in which it might. A Struct has a state only if its class chooses one.
    """

    def __new__(
        cls_,
        cls: type,
        name: str,
        /,
        *,
        root: bool = ...,
        fields: tuple[str, ...] = ...,
        defaults: tuple[Callable[[], object] | tuple[object] | None, ...] = ...,
        post_init: Callable[[Any], object] | None = ...,
        to_state: Callable[[Any], object] = ...,
        from_state: Callable[[Any], object] = ...,
        to_buffer: Callable[[Any, bool], tuple[_Shape, str, str, _Data] | None] = ...,
        from_buffer: Callable[[_Shape, str, str, Any], object] = ...,
        buffer_kind: int = ...,
        empty: Callable[[Any, Any], object] = ...,
        plain_dtypes: dict[str, Any] = ...,
        has_number_tag: bool = ...,
        other_slots: tuple[str, ...] = ...,
    ) -> Binding: ...
    @property
    def cls(self) -> type: ...
    @property
    def name(self) -> str: ...
    @property
    def from_state(self) -> Callable[[Any], object]: ...
    @property
    def fingerprint(self) -> int: ...

class _Callbacks(Protocol):
    """What a codec core asks. An exception that an answer raises is given the value's path."""

    def bind_class(self, cls: type, /) -> Binding: ...
    def bind_name(self, name: str, fingerprint: int, /) -> Binding: ...
    def compile(self, annotation: Any, /) -> int: ...
    def members_of(self, binding: Binding, /) -> int | None:
        """The type that names the members of an enum, or the items of a named tuple."""

    def spell(self, value: object, /) -> object:
        """The bytes that a layout has for an enum's value that is no int and no str."""

    def counts_as(self, kind: str, value: object, /) -> bool: ...
    def remote_error_for(self, error: BaseException, reason: BaseException, /) -> BaseException:
        """What to send in place of an exception that has failed to encode."""

    def remote_error_from(
        self, name: str, state: dict[str, Any], reason: BaseException, /
    ) -> BaseException:
        """What to deliver in place of one that has failed to decode."""

    def pickle_of(self, wrapper: Any, path: str, /) -> Buffer: ...
    def open_pickle(self, data: bytes, path: str, /) -> object: ...
    def check_stock_keys(
        self, type_index: int, is_map: bool, count: int, content: bytes, /
    ) -> None:
        """Raise if msgspec could make colliding keys of a container within a value of this type."""

    def from_stock(self, type_index: int, is_key: bool, data: bytes, /) -> object:
        """A value as msgspec reads it, or NotImplemented."""

    def open_extension(self, code: int, data: bytes, /) -> object: ...
    def finish_extensions(self, message: Any, /) -> object: ...
    def place_buffers(
        self, destination: object, draft: bytes, buffers: list[tuple[int, _Source]], limit: int, /
    ) -> Frame: ...

class _PickleBuilder(Protocol):
    """What the nodes of a pickle that are no plain values come to. See src/pickle/node.h."""

    def name(self, name: str, /) -> object: ...
    def buffer(self, kind: int, dtype: str, storage: Any, /, *view: Any) -> object:
        """`view` is the device, the offset, the shape, the strides and `requires_grad`."""

    def instance(self, cls: Any, state: Any, /) -> object: ...
    def struct(self, cls: Any, fields: dict[str, Any], /) -> object: ...
    def member(self, cls: Any, name: str, /) -> object: ...
    def call(self, callee: Any, /, *parts: Any) -> object: ...
    def new(self, callee: Any, /, *parts: Any) -> object: ...

@final
class CodecCore:
    def __new__(
        cls,
        callbacks: _Callbacks,
        wrapper_class: type,
        strict: bool,
        describes: bool,
        write_stock: bool,
        ext_dialect: bool,
        max_frame: int,
        max_depth: int,
    ) -> CodecCore: ...
    @property
    def describes(self) -> bool: ...
    def define(self, nodes: tuple[tuple[Any, ...], ...], /) -> None:
        """Add types, which are `_compile.Node`s. They are numbered from 0 across all calls."""

    def set_roots(self, native: int, stock: int, /) -> None:
        """Set the type of what a frame may hold besides a root record."""

    def forget(self) -> None:
        """Ask the callbacks afresh about each class and name."""

    @overload
    def encode(self, value: object, /) -> bytes: ...
    @overload
    def encode(self, value: object, destination: object, /) -> bytes | Frame:
        """Unless `destination` is None, the callback `place_buffers` gets the large buffers."""

    def decode(self, data: Buffer, /, *, type: Any = None) -> Any:
        """With `type`, the frame must hold a value that fits that annotation."""

    def unpickle(self, data: Buffer, builder: _PickleBuilder, count: int, /) -> list[Any]:
        """The values of `count` pickles that share a memo."""

@final
class TimeStatsCodec:
    """As a binding's `to_state`, it writes and reads the states that it covers in C."""

    def __new__(cls, *parts: object) -> TimeStatsCodec: ...
    def __call__(self, obj: Any, /) -> Any:
        """The state, by the class's own method."""

    def dumps(self, obj: Any, /) -> bytes | None:
        """The state as msgpack, if the state codec covers it."""

    def loads(self, state: bytes, /) -> Any | None: ...

def use_libzmq(path: str, /) -> bool:
    """Find libzmq through pyzmq's loaded module. Without it, what takes a handle raises OSError.

    A handle is a pyzmq socket's `underlying`.
    """

def try_receive(handle: int, flags: int, /) -> bytes | Frame | Literal[False] | None:
    """A frame; False if none came in the time that the socket allows; None after another error."""

def try_send(handle: int, flags: int, /, *parts: Buffer) -> bool:
    """Sends the parts of a message, if that takes no waiting."""

def checked_key_folder() -> bytes:
    """The folder of TOKENWIRE_CURVE, with which a program can reach itself. Or ValueError."""

def secure(folder: bytes, context: int, handle: int, binds: bool, endpoint: str, /) -> None:
    """Gives a socket its keys, before it binds or connects to `endpoint`. Or ValueError."""

def judge_clients(
    folder: bytes, context: int, judge: Callable[[bytes, str, bool], bool], /
) -> None:
    """Starts the context's ZAP handler, unless an earlier call has. Or ValueError.

    `judge` gets the socket's domain, the client's address, and whether the folder allows its key.
    """

@final
class _Monitor:
    """A capsule. See src/transport/zmq/monitor.h."""

def open_monitor(context: int, handle: int, /) -> _Monitor: ...
def close_monitor(monitor: _Monitor, handle: int, /) -> None: ...
def refusal(monitor: _Monitor, /) -> str | None:
    """The error to show, if the events so far prove that the server refuses the socket."""

def await_verdict(monitor: _Monitor, /) -> bool:
    """After a connect. True if a server has admitted the socket."""

def await_events(monitor: _Monitor, /) -> bool:
    """False once the socket has closed or its context ends. The monitor is then closed."""

@final
class Recorder:
    """A new recording. Both calls raise OSError, after which it is over."""

    def __new__(cls, path: str, process: str, schema: str, cap: int, /) -> Recorder: ...
    def add(self, sent: bool, time_ns: int, endpoint: bytes, frame: bytes, /) -> None: ...

@final
class Slot:
    """A file of shared memory, mapped copy-on-write. See src/shm/slot.h."""

    @property
    def token(self) -> int: ...

def is_in_slot(address: int, /) -> bool: ...

@final
class Frame:
    """A frame that is large, or has slots. See python/ext/transport/frame.h."""

    def __new__(cls, memory: Buffer, /) -> Frame:
        """One that was received into `memory`, which nothing else may use from now on."""

    @property
    def slots(self) -> tuple[Slot, ...]: ...
    def lend(self, offset: int, size: int, /) -> Buffer | None:
        """Some of its bytes, for a tensor or an array to keep."""

    def claim(self, token: int, offset: int, size: int, /) -> Buffer | None:
        """The same for some bytes of one of its slots."""

    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> int: ...

def assemble(
    draft: bytes,
    places: tuple[_Source | tuple[int, int], ...],
    slots: tuple[Slot, ...],
    inlined: int,
    max_frame: int,
    /,
) -> Frame:
    """A place is a buffer's token and offset, or its source. Those have `inlined` bytes in all."""

def trim_blocks(milliseconds: int, /) -> bool:
    """Free the memory of frames that were sent this long ago. Returns whether any is left."""

def inline_slots(frame: bytes | Frame, /) -> bytes:
    """The frame, with the bytes of its slots in it."""

@final
class Pool:
    def __new__(cls, capacity: int, /) -> Pool: ...
    def open(self, size: int, may_spill: bool, /) -> Slot | None:
        """A slot that is yet to be filled, or None if there is no room."""

    def fill(self, slot: Slot, offset: int, size: int, source: _Source, total: int, /) -> None: ...
    def trim(self, milliseconds: int, /) -> bool:
        """Give back one file that is free, and was last used this long ago."""

    def clear(self) -> None: ...
    def held(self) -> int: ...
    def is_empty(self) -> bool: ...

@final
class Link:
    """See src/transport/link/link.h. A timeout is in milliseconds, and -1 is none."""

    def send(self, frame: Buffer, timeout: int = -1, more: int = 0, /) -> bool: ...
    def receive(self, timeout: int = -1, /) -> bytes | Frame | None: ...
    def poll(self) -> bool: ...
    def fileno(self) -> int: ...
    def attach(self, binds: bool, endpoint: bytes, /) -> None: ...
    def limit(self, messages: int, /) -> None: ...
    def linger(self, milliseconds: int, /) -> None: ...
    def stop_on(self, descriptor: int, /) -> None: ...
    def dismiss(self) -> None: ...
    def count(self) -> tuple[int, int, int, int]:
        """The messages, their bytes, those that wait, and those that went by a pipe."""

    def lend(self) -> int:
        """The address by which a stage uses it."""

    def drain_for_exit(self) -> None:
        """Raises as `close` does. No other thread may close the link meanwhile."""

    def close(self) -> None:
        """Drains it first. If that times out, it closes and raises TimeoutError."""

    @property
    def last_endpoint(self) -> str | None: ...
    @property
    def takes_slots(self) -> bool | None:
        """None while it has no receiver, and may yet get one that does."""

    @property
    def unread(self) -> tuple[int, int]:
        """The pid of the receiver, and the bytes that wait for it in shared memory."""

    @property
    def has_more(self) -> bool:
        """Whether another part follows the one that was received last."""

def raise_if_empty(socket: Any, flags: int, cls: type, error: type[BaseException], /) -> None:
    """If `socket` is a `cls`, `flags` say not to wait, and a receive from its `link` would."""

def open_link(sends: bool, *, keeps_track: bool = False, drains_at_exit: bool = False) -> Link: ...
def link_over(handle: int, sends: bool, /) -> Link:
    """On a socket of pyzmq's, which must be open whenever the link is used."""

def direct_link(connection: int, sends: bool, limit: int, /) -> Link: ...

class _RouterHost(Protocol):
    """What a router asks of Python, which is never for a well-formed frame to a known peer."""

    def connect(self, endpoint: str, /) -> int: ...
    def disconnect(self, handle: int, /) -> None: ...
    def to_native(self, frame: bytes, /) -> bytes: ...
    def log(self, level: int, message: str, /) -> None: ...

@final
class _Vocabulary:
    """A capsule. See include/tokenwire/text.h."""

def vocabulary(
    tokens: tuple[str | bytes | None, ...],
    special: Container[int],
    spelling: int,
    opening: int,
    cleans_up_spaces: bool,
    /,
) -> _Vocabulary: ...
def decode_tokens(vocabulary: _Vocabulary, ids: Buffer, skips_special: bool, /) -> str:
    """`ids` is an array of typecode `q`."""

# What both kinds of stage are given: the host, the codec, the messages, the release's name, the way
# back, the seconds to wait for an absent peer, and whether workers get their rows one by one. A
# socket is given as the address of its Link, or as 0 for none.
_StageSetup: TypeAlias = tuple[
    _RouterHost, CodecCore, tuple[Binding, ...], str | None, int, float, bool
]

class _DetokenizerHost(Protocol):
    """See src/sglang/detokenizer/host.h."""

    def control(self, frame: bytes, /) -> None: ...
    def decode_beams(self, frame: bytes, rows: bytes, /) -> bytes: ...
    def make_plain(self, use: int, frame: bytes, /) -> bytes: ...

@final
class Detokenizer:
    """See src/sglang/detokenizer/detokenizer.h. Its methods are those of Router."""

    def __new__(
        cls,
        setup: _StageSetup,
        input: int,
        callbacks: _DetokenizerHost,
        has_one_tokenizer: bool,
        vocabulary: _Vocabulary,
        max_states: int,
        kept_stop_tokens: array[int],
        ignores_empty_stop: bool,
    ) -> Detokenizer: ...
    def run(self, milliseconds: int, /) -> None: ...
    def counters(self) -> tuple[int, ...]: ...
    def held_bytes(self) -> int: ...

@final
class Router:
    """See src/sglang/routers/routing.h."""

    def __new__(
        cls,
        setup: _StageSetup,
        inputs: tuple[int, ...],
        targets: tuple[int, ...],
        *,
        method: str = ...,
        launched: int = ...,
        control_step: int = ...,
        elastic: bool = ...,
        loads_path: str | None = ...,
        relayed: Buffer = ...,
    ) -> Router: ...
    def run(self, milliseconds: int, /) -> None: ...
    def route_output(self, frame: bytes, /) -> None: ...
    def counters(self) -> tuple[int, ...]:
        """The totals of a `tw_counters`, in its order."""

    def held_bytes(self) -> int: ...

# The process's record: see _stats.py.

def own_stats() -> memoryview: ...
def create_stats_file() -> int:
    """The descriptor of an empty file in memory, which has the name that readers look for."""

def map_stats(file: int, /) -> None:
    """Move the record into a file; or with -1, put an empty private page in its place."""

def stats_of_process(pid: int, /) -> bytes | None: ...
def count(index: int, amount: int, /) -> None: ...
def call_at_first_frame(callback: Callable[[], object], /) -> None: ...
def meter_encode(encode: Callable[..., bytes], /) -> Callable[..., bytes]:
    """The same function, with its frames, bytes and time counted."""

def meter_decode(decode: Callable[[Any], Any], /) -> Callable[[Any], Any]: ...
def format_of(frame: Buffer, /) -> int:
    """The kind of a frame by its first bytes, as a `tw_format`: 0 pickle, 1 stock, 2 native."""

def check_keys(keys: tuple[Any, ...], of_dict: bool, /) -> None:
    """Raise `DecodeError` if these keys collide too much in a set, or in a dict."""

def after_fork() -> None: ...
def setting(name: str, default: object = ..., /) -> Any:
    """An environment variable, or `default` or else its own default. Raises ValueError."""

def requests_in(frame: Buffer, /) -> tuple[str | None, list[tuple[str, str | None]]]:
    """The message's name (None for junk), and each request's rid and route, however damaged."""

NOTICE_ERROR_TYPE: str
NOTICE_PREFIX: str

def notice_reason(lost: bytes, cause: bytes, /) -> bytes:
    """The `finished_reason` of a failure notice, in msgpack."""

class LogLimiter:
    def admit(self, line: bytes, now_ns: int, /) -> list[str]:
        """What to log now: this line, unless there have been too many, and any count of those."""

# Streams

# A step's text in UTF-8, its tokens as 64-bit integers, and its two counts.
_Step: TypeAlias = tuple[bytes, bytes, int, int]

class EventTemplate:
    """src/stream/template.h. A key is its name, its `tw_hole_kind` and the index of its count."""

    @classmethod
    def learn(
        cls,
        keys: tuple[tuple[bytes, int, int], ...],
        is_cumulative: bool,
        chunk: bytes,
        step: _Step,
        /,
    ) -> EventTemplate | None: ...
    def render(self, step: _Step, /) -> bytes:
        """The HTTP chunk for `step`, as the one step since the event that was learned."""

class TokenIntervals:
    def __init__(
        self,
        upper_bounds: tuple[float, ...],
        add_seconds: Callable[[float], object],
        add_tokens: tuple[Callable[[int], object], ...],
        /,
    ) -> None: ...

class TakenStream:
    def __init__(
        self,
        template: EventTemplate,
        state: object,
        transport: object,
        socket: int,
        *,
        triggers: str,
        writes_empty: bool,
        weight_version: object,
        dp_rank: object,
        metrics: tuple[TokenIntervals, float, int] | None,
    ) -> None:
        """`socket` stays the caller's, and is -1 if all must go through the transport. `metrics`
        also has the time and the count of the request's last observation."""

    def hand_back(self) -> tuple[int, int, int, int, int]:
        """Returns the rows, characters and tokens that it took, and the last row's two counts."""

class StreamWriter:
    def __init__(
        self, streams: dict[str, TakenStream], fields: tuple[str, ...], skipped_id: str, /
    ) -> None:
        """`fields` names a batch's ids, texts, two counts, token offsets, tokens and data-parallel
        ranks, and then each column in which a steady row has None."""

    def take(self, batch: object, states: dict[str, Any], weight_version: object, /) -> int:
        """Writes the steady rows of taken streams, gives them `skipped_id`, and counts them."""

class RowFiller:
    def __init__(
        self,
        req_class: type,
        new_run: Callable[[RowFiller], list[Any]],
        receiver: str,
        copied: dict[str, str],
        nones: tuple[str, ...],
        empties: tuple[str, ...],
        /,
    ) -> None:
        """`receiver` names a member of SGLang's `OutputSink`. The rest name the columns in which a
        steady row has an attribute of its request, None, or an empty list."""

    def group(self, reqs: Iterable[Any], skipped: object, /) -> list[Any]:
        """The requests, with one run in the place of each stretch of those that `fill` can take."""

    def fill(self, accumulator: object, run: list[Any], accept: Callable[..., object], /) -> None:
        """Adds the rows of a run to a batch, and calls `accept` for those that are not steady."""
