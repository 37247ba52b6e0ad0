"""The items that an encoder-disaggregated deployment sends to its encoders."""

import enum
from typing import Any

import msgspec


class Modality(enum.Enum):
    """The kind of a multimodal input, with SGLang's values."""

    IMAGE = 1
    VIDEO = 2
    AUDIO = 3


class MooncakeMMUrlItem(msgspec.Struct, array_like=True):
    """Where one input is to be found. `url` arrives as the type that it was sent as.

    `options` has whatever else the request said of the input, such as `detail` or `content_hash`.
    """

    url: str | bytes | dict[str, Any] | None
    modality: Modality
    options: dict[str, Any] = {}
