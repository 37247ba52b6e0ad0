"""The installed release of SGLang, for what differs between them."""

import importlib.metadata

RELEASE = tuple(map(int, importlib.metadata.version("sglang").split(".")[:3]))
# In between, stock msgpack declares multimodal inputs as structs, and cannot carry all they hold.
STOCK_PICKLES_MEDIA = not (0, 5, 19) <= RELEASE < (1, 0)
