"""SGLang's detokenizer, built without its process, and the native one in its place."""

import copy
import inspect

from tests.routers.wiring import Driver
from tokenwire.sglang._detokenizer import _native_detokenizer


def manager(module, tokenizer, **attributes):
    self = object.__new__(module.DetokenizerManager)
    capacity = module.DETOKENIZER_MAX_STATES
    if hasattr(module, "DetokenizeStateTable"):
        self.detokenize_state_table = module.DetokenizeStateTable(capacity)
    else:
        self.decode_status = module.LimitedCapacityDict(capacity)
    defaults = {
        "tokenizer": tokenizer,
        "vocab_size": len(tokenizer) if hasattr(tokenizer, "__len__") else tokenizer.vocab_size,
        "disable_tokenizer_batch_decode": False,
        "is_tool_call_parser_gpt_oss": False,
    }
    if "tool_close_token_ids" in inspect.getsource(module):
        defaults["tool_close_token_ids"] = frozenset()
    vars(self).update(defaults | attributes)
    self.init_request_dispatcher()
    return self


class Stage:
    """With one tokenizer, it sends to the sink of that name."""

    def __init__(self, sglang, module, wiring, tokenizer, *, workers=False, **attributes):
        self.sender, receiver = wiring.pipe("steps")
        attributes.setdefault("recv_from_scheduler", receiver)
        if workers:
            sglang.transport.failures.endpoint = wiring.sink("back")
        else:
            attributes["send_to_tokenizer"] = wiring.target("tokenizer")
        self.manager = manager(module, tokenizer, **attributes)
        native = _native_detokenizer.stage_for(sglang.transport, self.manager)
        self.driver = Driver(native, wiring, sglang.transport)

    def sent(self, message):
        """What reaches each sink for a message or a frame."""
        if isinstance(message, bytes):
            return self.driver.decoded(self.driver.frames(self.sender, message))
        return self.driver.messages(self.sender, message)

    def native(self, batch):
        (output,) = self.sent(batch)["tokenizer"]
        return output

    def python(self, batch):
        return self.manager._request_dispatcher(copy.deepcopy(batch))
