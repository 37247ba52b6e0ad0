"""The ranks that take part in a broadcast, and the small collectives by which they agree.

A *rank* is one of the scheduler processes that share a model. A *collective* is a call that every
rank of a group must make, in the same order. These run on gloo, PyTorch's backend for CPUs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_Key = TypeVar("_Key")


class Group(NamedTuple):
    handle: Any  # PyTorch's ProcessGroup
    rank: int  # of this process. Like `leader`, it is counted over the whole server
    leader: int  # the rank that sends. The others are its followers
    broadcast_pyobj: Callable[..., Any]  # SGLang's, which moves our frames by gloo

    @property
    def leads(self) -> bool:
        return self.rank == self.leader

    def tell(self, value: Any, source: int) -> Any:
        """A collective that returns, on every rank, the `value` of the rank `source`."""
        return self.broadcast_pyobj([value], self.rank, self.handle, source)[0]

    def gather(self, own: dict[_Key, str]) -> dict[_Key, str]:
        """A collective that returns the same dict on every rank, with the keys of all of theirs.

        In each round, one rank that has something to add tells the others. So it takes a single
        reduction when all the dicts are empty.
        """
        import torch

        gathered: dict[_Key, str] = {}
        while True:
            speaker = torch.tensor([-1 if own.keys() <= gathered.keys() else self.rank])
            torch.distributed.all_reduce(speaker, torch.distributed.ReduceOp.MAX, self.handle)
            if (rank := int(speaker)) < 0:
                return gathered
            gathered |= self.tell(own, rank)
