"""Where the seed of a new iterator comes from."""

from __future__ import annotations

import secrets
import sys

from loader._core.mindspore_seed import own_or_mindspores

# Every JSON reader keeps so many bits exact.
_BITS = 53


class Seed:
    """The configured seed, or else MindSpore's, or a draw from torch's generator, or entropy.

    Attributes:
        configured: What `config.set_seed` was given.
        chosen: That, or what `mindspore.set_seed` was given.
    """

    def __init__(self, configured: int | None) -> None:
        self.configured, self.chosen = configured, own_or_mindspores(configured)
        self._torchs = _torchs_seed()
        self._value = _drawn() if self.chosen is None else self.chosen

    def value(self) -> int:
        """The seed. As for a `DataLoader`, torch may be seeded after the loader is made."""
        if self.chosen is None and self._torchs != _torchs_seed():
            self._torchs, self._value = _torchs_seed(), _drawn()
        return self._value

    def lasting(self) -> int | None:
        """A seed that stays the same from one iterator to the next, if there is one."""
        return _torchs_seed() if self.chosen is None else self.chosen


def _torchs_seed() -> int | None:
    torch = sys.modules.get("torch")
    return None if torch is None else int(torch.initial_seed()) % (1 << _BITS)


def _drawn() -> int:
    if (torch := sys.modules.get("torch")) is None:
        return secrets.randbits(_BITS)
    return int(torch.randint(1 << _BITS, (), device="cpu"))
