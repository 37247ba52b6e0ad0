"""When the plugin runs the native detokenizer, and when it keeps SGLang's."""

import contextlib
import copy
import functools
import logging
from types import SimpleNamespace
from unittest import mock

import pytest
import tokenizers

import tokenwire.sglang
from tokenwire import _stats
from tokenwire.sglang._attach._scenarios import _stand_ins

from . import vocabularies

KEEPS = "keeps SGLang's Python detokenizer: "


class StopError(Exception):
    pass


@pytest.fixture
def serve(sglang, module, wiring, steps, caplog):
    """Runs `event_loop` until it has answered a batch and fed its watchdog. Returns the log."""
    caplog.set_level(logging.INFO, "tokenwire")

    def feed():
        if wiring.sinks["tokenizer"].poll(0 if "natively" in caplog.text else 30_000):
            raise StopError

    def serve(tokenizer, cls=None, **attributes):
        sender, receiver = wiring.pipe("steps")
        manager = _stand_ins.detokenizer(
            tokenizer,
            recv_from_scheduler=receiver,
            send_to_tokenizer=wiring.target("tokenizer"),
            soft_watchdog=SimpleNamespace(feed=feed, disable=contextlib.nullcontext),
            **attributes,
        )
        manager.__class__ = cls or type(manager)
        ids = tokenizer.encode("red fox", add_special_tokens=False)
        sglang.io.sock_send(sender, steps.batch([steps.Row(steps.Request("a"), ids)]))
        with pytest.raises(StopError):
            manager.event_loop()
        output = sglang.io.sock_recv(wiring.sinks["tokenizer"])
        assert output.output_strs == [tokenizer.decode(ids)]
        return caplog.text

    return serve


@pytest.fixture
def tokenizer():
    return copy.deepcopy(vocabularies.load("llama-2"))


@pytest.mark.parametrize("one_by_one", [False, True])
def test_the_native_loop_answers_and_feeds_the_watchdog(serve, tokenizer, one_by_one):
    log = serve(tokenizer, disable_tokenizer_batch_decode=one_by_one)

    assert "DetokenizerManager detokenizes natively" in log


def test_a_word_piece_tokenizer_keeps_sglangs_loop(serve):
    log = serve(vocabularies.load("google-bert/bert-base-uncased"))

    assert f"{KEEPS}its tokenizer is a BertTokenizer, and its decoder (WordPiece) is not" in log


def test_a_decoder_in_python_keeps_sglangs_loop(serve, tokenizer):
    custom = SimpleNamespace(decode_chain=lambda tokens: tokens)
    tokenizer.backend_tokenizer.decoder = tokenizers.decoders.Decoder.custom(custom)

    assert "its decoder is not one of Hugging Face's own" in serve(tokenizer)


def test_a_tokenizer_with_code_of_its_own_keeps_sglangs_loop(serve, tokenizer):
    class Censoring(type(tokenizer)):
        def _decode(self, *args, **kwargs):
            return super()._decode(*args, **kwargs).replace("red fox", "***")

    tokenizer.__class__ = Censoring

    assert "it has a _decode of its own" in serve(tokenizer)


def test_a_tokenizer_that_differs_from_its_table_keeps_sglangs_loop(serve):
    tokenizer = vocabularies.tiktoken()
    tokenizer.decode = lambda ids: tokenizer.tokenizer.decode(ids).replace("~", "-")

    assert "and it decodes [" in serve(tokenizer)


@pytest.mark.parametrize("method", ["trim_matched_stop", "_b64_encode_per_request"])
def test_a_hook_on_a_rule_keeps_sglangs_loop(module, serve, tokenizer, monkeypatch, method):
    original = vars(module.DetokenizerManager)[method]
    function = getattr(original, "__func__", original)

    @functools.wraps(function)
    def hooked(*args):
        return function(*args)

    is_static = isinstance(original, staticmethod)
    monkeypatch.setattr(
        module.DetokenizerManager, method, staticmethod(hooked) if is_static else hooked
    )

    assert f"{KEEPS}a plugin or a subclass has replaced DetokenizerManager.{method}" in serve(
        tokenizer
    )


def test_a_subclass_may_load_its_own_tokenizer(module, serve, tokenizer):
    class Loader(module.DetokenizerManager):
        def init_tokenizer(self, server_args):
            pass

    assert "detokenizes natively" in serve(tokenizer, Loader)


def test_the_canary_keeps_sglangs_loop(module, serve, steps, tokenizer, monkeypatch):
    if not steps.HAS_HEADERS:
        pytest.skip("this release's canary leaves the detokenizer alone")
    monkeypatch.setattr(module, "get_observability", lambda: SimpleNamespace(kv_canary="log"))

    assert f"{KEEPS}--kv-canary is on" in serve(tokenizer)


def test_no_detokenizer_is_needed_without_a_tokenizer(module, caplog):
    manager = _stand_ins.detokenizer([], recv_from_scheduler=None)
    manager.tokenizer = None
    with mock.patch.object(module, "sock_recv", side_effect=StopError), pytest.raises(StopError):
        manager.event_loop()

    assert (_stats.own().parts["detokenizer"], caplog.text) == (_stats.NOT_NEEDED, "")


@pytest.mark.parametrize("setting", [("TOKENWIRE_DETOKENIZER", "0"), ("TOKENWIRE", "compat")])
def test_a_setting_keeps_sglangs_loop(module, setting):
    def file_of_the_loop():
        return module.DetokenizerManager.event_loop.__code__.co_filename

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(*setting)
        tokenwire.sglang.install()
        file = file_of_the_loop()
    tokenwire.sglang.install()

    assert file == module.__file__ != file_of_the_loop()
