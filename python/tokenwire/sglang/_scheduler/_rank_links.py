"""Links between the leader of a group and its followers, once they have been made.

They fail as gloo does. A wait for another rank lasts at most the group's timeout, and a rank that
has died or has not answered by then causes a RuntimeError. The links are closed after that, so
that the other ranks fail too, and none of them takes a late frame for that of another step.
"""

import datetime
import functools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from tokenwire import _core
from tokenwire._transport._links import AnyFrame

# Nearly every wait ends within this time. Only a longer one asks the group for its timeout, which
# a program may change at any time.
_FIRST_WAIT_MS = 100


class RankLinks:
    """The leader has a link to and a link from each follower. A follower has one of each."""

    def __init__(self, process_group: Any, followers: int) -> None:
        self._process_group = weakref.ref(process_group)  # the links last only as long as it does
        self.followers = followers
        self.outgoing: list[_core.Link] = []
        self.incoming: list[_core.Link] = []

    def send(self, frame: AnyFrame) -> None:
        try:
            for link in self.outgoing:
                if not link.send(frame, _FIRST_WAIT_MS):
                    self._wait_longer(functools.partial(link.send, frame))
        except (ConnectionError, ValueError) as error:  # the latter is from a closed link
            self._fail(error)

    def receive(self, peer: int = 0) -> AnyFrame:
        try:
            link = self.incoming[peer]
            frame = link.receive(_FIRST_WAIT_MS)
            return self._wait_longer(link.receive) if frame is None else frame
        except (ConnectionError, ValueError) as error:
            self._fail(error)

    def close(self) -> None:
        for link in (*self.outgoing, *self.incoming):
            link.close()

    def _wait_longer(self, call: Callable[[int], Any]) -> Any:
        """`call` takes a time in milliseconds, and returns None or False once that has passed."""
        import torch

        group: Any = self._process_group()
        timeout = group._get_backend(torch.device("cpu")).options._timeout
        left = timeout // datetime.timedelta(milliseconds=1) - _FIRST_WAIT_MS
        result = call(max(left, 0))
        if result is None or result is False:
            self._fail(f"timed out after {timeout.total_seconds():g} s, the group's timeout")
        return result

    def _fail(self, cause: object) -> NoReturn:
        self.close()
        raise RuntimeError(f"tokenwire: the broadcast between the ranks has failed: {cause}")
