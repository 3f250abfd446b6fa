"""Warns, once, of devices that keep waiting for their input."""

from base.console import say
from trainer.progress import Throughput

_HIGH_SHARE = 0.25
_SPELL_SECONDS, _SPELLS = 3.0, 3  # Records arrive in bursts, so one long wait means nothing.


class InputWatch:
    def __init__(self) -> None:
        self._spell = Throughput()
        self._high_shares: list[float] = []
        self._has_warned = False

    def add(self, steps: int, seconds: float, seconds_waited: float) -> None:
        self._spell.add(steps, seconds, seconds_waited)
        if self._has_warned or self._spell.seconds < _SPELL_SECONDS:
            return
        share, self._spell = self._spell.seconds_waited / self._spell.seconds, Throughput()
        self._high_shares = [*self._high_shares, share] if share > _HIGH_SHARE else []
        if len(self._high_shares) == _SPELLS:
            self._has_warned = True
            say(
                f"Warning: training waits for its input {sum(self._high_shares) / _SPELLS:.0%} of the time. "
                "`diagnose`, with the same flags, says why and what would help."
            )
