"""The changes of the manifest that take more than one of the usual kinds."""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tokenwire import _stats
from tokenwire._errors import Error
from tokenwire.sglang._attach._entries import Site
from tokenwire.sglang._attach._patches import clone
from tokenwire.sglang._http import _admission, _routes
from tokenwire.sglang._messages import _embeddings, _io_struct
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._scheduler import _pipeline
from tokenwire.sglang._scheduler._steps import keep_received

Join = Callable[[Transport, Any], None]


class AttachError(RuntimeError):
    """tokenwire cannot run this SGLang as the settings ask. The message says what to do."""


class Constructor:
    """Wraps the constructor of a process's main object, which tells the process which one it is.

    `join` is called once the object has been built.
    """

    def __init__(self, join: Join) -> None:
        self._join = join

    def __call__(self, site: Site) -> None:
        wrapper = functools.partial(self.construct, site.attachment.transport)
        site.patches.wrap_method(site.owner, site.name, wrapper)

    def construct(self, transport: Transport, stock: Any, /, *args: Any, **kwargs: Any) -> None:
        made = args[0]
        port_args = inspect.signature(stock).bind(*args, **kwargs).arguments["port_args"]
        self._step(made, transport.join_server, port_args)
        stock(*args, **kwargs)
        self._step(made, self._join, transport, made)
        _stats.publish()

    @staticmethod
    def _step(made: object, step: Callable[..., None], *args: object) -> None:
        try:
            step(*args)
        except (AttributeError, LookupError, TypeError) as error:
            raise AttachError(
                f"tokenwire cannot run this release of SGLang: its {type(made).__name__} has "
                f"changed ({type(error).__name__}: {error}). Set TOKENWIRE=off to use SGLang's own "
                "msgpack transport."
            ) from None


def turn_pickle_off(site: Site) -> None:
    site.patches.set(site.owner, site.name, False)


def share_transport(site: Site) -> None:
    for name, value in _io_struct.variables(site.attachment.transport).items():
        site.patches.set(site.owner, name, value)


def answer_errors(site: Site) -> None:
    handlers = site.stock.exception_handlers | {Error: _routes.answer_error}
    site.patches.set(site.stock, "exception_handlers", handlers)


def prepare_admission(site: Site) -> None:
    router = site.stock.router
    lifespan = functools.partial(_admission.lifespan, router.lifespan_context)
    site.patches.set(router, "lifespan_context", lifespan)


def encode_embeddings(site: Site) -> None:
    codec = SimpleNamespace(dumps=site.attachment.transport.encode)
    site.patches.redirect(inspect.unwrap(site.stock), "pickle", codec)


def decode_embeddings(site: Site) -> None:
    loads = functools.partial(_embeddings.load_embedding, site.attachment.transport, site.stock)
    site.patches.set(site.owner, site.name, loads)


def broadcast(site: Site) -> None:
    ranks = site.attachment.ranks
    ranks.with_pickle = clone(site.stock)
    _move_frames(site)
    ranks.by_gloo = site.patches.wrap_function(site.stock, ranks.broadcast_pyobj)


def relay(site: Site) -> None:
    _move_frames(site)
    wrapper = functools.partial(_pipeline.point_to_point_pyobj, site.attachment.ranks.codec)
    site.patches.wrap_function(site.stock, wrapper)


def _move_frames(site: Site) -> None:
    """Has a function that moves pickles by gloo move our frames."""
    site.patches.redirect(site.stock, "pickle", site.attachment.ranks.codec)
    site.patches.redirect(site.stock, "bytes", keep_received)


def keep_pickle(site: Site) -> None:
    site.patches.set(site.owner, site.name, site.attachment.ranks.with_pickle)
