"""One server on two hosts: network namespaces of the test's own, joined by a cable."""

import contextlib

import pytest

from dev.server import LAUNCH
from tests.network.keys import keygen

from .. import network
from ..answers import ROUNDING, assert_same
from ..client import generate
from ..images import REQUESTS, ask
from ..scenarios import SCENARIOS
from .checks import WITHOUT_HIDDEN_STATES, assert_on_tokenwire

pytestmark = pytest.mark.slow

ADDRESSES = ("192.0.2.1", "192.0.2.2")  # reserved for examples, and routed nowhere
# SGLang takes ranks that share /dev/shm to be on one host.
ON_A_HOST = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs shm /dev/shm && exec "$@"', "sh")


@contextlib.contextmanager
def two_nodes(deploy, name, model, *args, env=None):
    """Start a rank on each node. Meanwhile the caller is on the first node's host."""
    args += ("--tp-size=2", "--nnodes=2", f"--dist-init-addr={ADDRESSES[0]}:20000")

    def start(rank):
        network.ip("address", "add", f"{ADDRESSES[rank]}/24", "dev", "cable")
        network.ip("link", "set", "cable", "up")
        own = {"SGLANG_HOST_IP": ADDRESSES[rank], "GLOO_SOCKET_IFNAME": "cable", **(env or {})}
        flags = (*args, f"--node-rank={rank}")
        options = {"env": own, "program": ON_A_HOST + LAUNCH, "wait": False}
        return deploy(f"{name}-node{rank}-", model, "native", *flags, **options)

    with network.private() as first_host, contextlib.ExitStack() as running:
        with network.private():
            network.ip("link", "add", "cable", "type", "veth", "peer", "cable", "netns", first_host)
            second = running.enter_context(start(1))
        first = running.enter_context(start(0))
        second.wait_for("Dummy health check server")
        first.wait_for()
        yield first, second


class TestTensorParallel:
    """Requests, pixels included, reach the second node in the ranks' broadcast."""

    @pytest.fixture(scope="class")
    @staticmethod
    def nodes(deploy, qwen2_vl):
        with two_nodes(deploy, "tp", qwen2_vl) as nodes:
            yield nodes

    @pytest.mark.parametrize("name", REQUESTS)
    def test_answer_is_the_same_as_in_pickle_mode(self, reference, nodes, name):
        assert_same(ask(nodes[0], name), reference[name], ROUNDING)

    def test_both_nodes_use_tokenwire(self, nodes):
        ask(nodes[0], "image")
        assert_on_tokenwire(nodes[0], ["main", "scheduler_TP0", "detokenizer"])
        assert_on_tokenwire(nodes[1], ["scheduler_TP1"], idle=["main"])


class TestDataParallelAttentionWithKeys:
    """The handshake, requests and outputs cross the cable on ZeroMQ."""

    @pytest.fixture(scope="class")
    @staticmethod
    def nodes(deploy, qwen3, tmp_path_factory):
        env = {"TOKENWIRE_CURVE": str(keygen(tmp_path_factory.mktemp("nodes") / "keys"))}
        with two_nodes(deploy, "dp", qwen3, "--attn-dp-size=2", env=env) as nodes:
            yield nodes

    @pytest.mark.parametrize("name", WITHOUT_HIDDEN_STATES)
    def test_answer_is_the_same_as_in_pickle_mode(self, text_reference, nodes, name):
        assert_same(SCENARIOS[name].run(nodes[0]), text_reference[name], ROUNDING)

    def test_both_nodes_use_tokenwire(self, nodes):
        for rank in (0, 1):
            assert generate(nodes[0], routed_dp_rank=rank)["meta_info"]["dp_rank"] == rank

        controller = "data_parallel_controller"
        assert_on_tokenwire(nodes[0], ["main", controller, "scheduler_DP0_TP0", "detokenizer"])
        assert_on_tokenwire(nodes[1], [controller, "scheduler_DP1_TP1"], idle=["main"])
