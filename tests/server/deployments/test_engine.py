"""`sglang.Engine` with weight updates. trainer.py is the program."""

import json
import sys

import pytest

from ..answers import assert_same
from . import trainer
from .checks import assert_on_tokenwire, unpickled_messages

pytestmark = pytest.mark.slow

PROGRAM = (sys.executable, trainer.__file__)
LORA = ("--enable-lora", "--lora-backend=torch_native", "--lora-target-modules=o_proj")
LORA += (f"--max-lora-rank={trainer.LORA_RANK}",)


@pytest.fixture(scope="module")
def engines(deploy, llama):
    def start(mode):
        return deploy(f"engine-{mode}", llama, mode, *LORA, program=PROGRAM, wait=False)

    with start("pickle") as stock, start("native") as native:
        stock.wait_for(trainer.MARK)
        native.wait_for(trainer.MARK)
        yield {"pickle": stock, "native": native}


def answers(engine):
    return json.JSONDecoder().raw_decode(engine.log().partition(trainer.MARK)[2])[0]


def test_each_update_takes_effect(engines):
    tokens = {step: answer["output_ids"] for step, answer in answers(engines["native"]).items()}

    assert tokens["from_tensors"] != tokens["at_first"]
    assert tokens["from_disk"] == tokens["at_first"]
    assert tokens["with_lora"] != tokens["at_first"]


def test_answers_are_the_same_as_in_pickle_mode(engines):
    assert_same(answers(engines["native"]), answers(engines["pickle"]))


def test_only_pickle_mode_unpickles_messages(engines):
    request = "sglang.srt.managers.io_struct.LoadLoRAAdapterFromTensorsReqInput"
    assert request in unpickled_messages(engines["pickle"])
    assert_on_tokenwire(engines["native"], ["main", "scheduler", "detokenizer"])
