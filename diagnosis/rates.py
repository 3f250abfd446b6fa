"""The speed of each stage of a run, and what a change to some of them would gain."""

import dataclasses
import math


@dataclasses.dataclass(frozen=True)
class Rates:
    """In images per second, for all hosts together. A stage that the run does not have is infinitely fast."""

    read: float
    decode: float
    augment_on_host: float
    augment_on_device: float
    model: float
    together: float
    shares_cores: bool  # The model runs on the same processor as the input.

    @property
    def by_stage(self) -> dict[str, float]:
        augment = _in_series(self.augment_on_host, self.augment_on_device)
        return {"read": self.read, "decode": self.decode, "augment": augment, "model": self.model}

    @property
    def bottleneck(self) -> str:
        return min(self.by_stage, key=self.by_stage.__getitem__)

    def gain_if(self, **speed_ups: float) -> float:
        """By how much the whole run would speed up if these stages did, by these factors."""
        changes = {name: getattr(self, name) * by for name, by in speed_ups.items()}
        return dataclasses.replace(self, **changes)._limit() / self._limit()

    def gain_if_preprocessing(self, by: float) -> float:
        on_device = {"augment_on_device": by} if self.shares_cores else {}
        return self.gain_if(decode=by, augment_on_host=by, **on_device)

    def _limit(self) -> float:
        """Reading mostly waits, so it overlaps with the rest. Stages on the same processor add up."""
        host, device = _in_series(self.decode, self.augment_on_host), _in_series(self.augment_on_device, self.model)
        return min(self.read, _in_series(host, device) if self.shares_cores else min(host, device))


def _in_series(*rates: float) -> float:
    seconds = sum(1 / rate for rate in rates)
    return 1 / seconds if seconds else math.inf
