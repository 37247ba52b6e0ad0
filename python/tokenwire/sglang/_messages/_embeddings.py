"""The embeddings that an encoder sends, which do not pass through `sock_send`.

An *encoder* is a server that only turns images into embeddings. It sends each one as an
`EmbeddingData`, which it pickles by itself, and the language server reads that with
`safe_pickle_loads`. In native mode the manifest gives the encoder our codec as its `pickle`.
"""

import pickle
from collections.abc import Callable
from typing import Any

from tokenwire.sglang._messages._transport import Transport


def load_embedding(transport: Transport, stock: Callable[[Any], Any], frame: Any) -> Any:
    """Stands in for `safe_pickle_loads`. The encoder is a server of its own, in any mode."""
    if bytes(memoryview(frame)[:1]) != pickle.PROTO:
        return transport.decode(frame)
    if transport.native:
        return transport.callbacks.open_pickle(bytes(frame), "EmbeddingData")
    return stock(frame)
