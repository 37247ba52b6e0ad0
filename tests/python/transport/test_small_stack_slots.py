"""A slot of shared memory can be claimed only once, even by a thread with a small stack."""

import numpy as np
import pytest

from tests.links import is_in_pool
from tests.stacks import with_stack


@pytest.mark.parametrize("depth", [1, 250])
def test_a_slot_arrives_before_a_value_of_any_depth(linked, depth):
    sender, receiver = linked()
    lists = []
    for _ in range(depth):
        lists = [lists]
    with_stack(128 << 10, sender.send, [np.full(1 << 20, 7, np.uint8), lists])
    block, got = with_stack(128 << 10, receiver.recv, 30)
    assert is_in_pool(block)
    assert (block == 7).all()
    assert got == lists
