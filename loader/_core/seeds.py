"""Where the seed of a new iterator comes from."""

from __future__ import annotations

import secrets
import sys

from loader._core.mindspore_seed import own_or_mindspores

# Every JSON reader keeps so many bits exact.
_BITS = 53


class Seed:
    """An iterator's seed: the configured one, or else MindSpore's, a draw from torch's generator, or entropy.

    Attributes:
        configured: What `config.set_seed` was given.
        chosen: That, or what `mindspore.set_seed` was given.
    """

    def __init__(self, configured: int | None) -> None:
        self.configured, self.chosen = configured, own_or_mindspores(configured)
        self._value = self.chosen

    def value(self, may_draw: bool = True) -> int:
        """The seed. The first call draws it, unless torch's generator must stay as it is."""
        if self._value is None:
            torch = sys.modules.get("torch") if may_draw else None
            self._value = (
                int(torch.randint(1 << _BITS, (), device="cpu")) if torch else secrets.randbits(_BITS)
            )
        return self._value

    def lasting(self) -> int | None:
        """A seed that stays the same from one iterator to the next, if there is one."""
        torch = sys.modules.get("torch")
        return int(torch.initial_seed()) % (1 << _BITS) if self.chosen is None and torch else self.chosen
