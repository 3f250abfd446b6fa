"""What the user sees of a run: a bar or one line per report, and a warning if the input is too slow."""

import dataclasses
import math

from tqdm import tqdm

from ..base.console import in_terminal, progress_bar, say
from ..settings.train import TrainSettings
from .protocols import TOTAL_LOSS

_HIGH_SHARE = 0.25
_SPELL_SECONDS, _SPELLS = 3.0, 3  # Records arrive in bursts, so one long wait means nothing.


@dataclasses.dataclass
class Throughput:
    """Time spent on training steps since the last report."""

    steps: int = 0
    seconds: float = 0.0
    seconds_waited: float = 0.0

    def add(self, steps: int, seconds: float, seconds_waited: float) -> None:
        self.steps += steps
        self.seconds += seconds
        self.seconds_waited += seconds_waited

    def scalars(self, batch_size: int) -> dict[str, float]:
        rate = self.steps / self.seconds
        scalars = {"global_steps_per_sec": rate, "images_per_sec": rate * batch_size}
        if not math.isnan(self.seconds_waited):
            scalars["input_wait_fraction"] = min(1.0, max(0.0, self.seconds_waited / self.seconds))
        return scalars


class Progress:
    def __init__(self, settings: TrainSettings, first_step: int, end: int, silent: bool) -> None:
        self._settings = settings
        self._end = end
        self._silent = silent
        self._descriptor_loss = ""  # As of the last report.
        layout = "{desc} {percentage:3.0f}%|{bar}| {n:,}/{total:,}{postfix}"
        self._bar = progress_bar(
            "Training", end, hidden=silent or not in_terminal(), initial=first_step, bar_format=layout, miniters=1
        )
        self._bar.set_postfix_str("compiling")

    def announce_compilation(self) -> None:
        if not self._silent:
            say("Compiling the step with XLA for each device. For a large model that takes minutes.")

    def saved(self, step: int, digest: str) -> None:
        if not self._silent:
            say(f"Saved step {step}, state_digest {digest}")

    def advance(self, step: int, loss: float, throughput: Throughput) -> None:
        self._bar.set_postfix_str(self._status(step, loss, throughput.steps / throughput.seconds), refresh=False)
        self._bar.update(step - self._bar.n)

    def validating(self, batches: int) -> tqdm:
        return progress_bar("Validating", batches, hidden=self._silent, unit=" batches")

    def show(self, step: int, scalars: dict[str, float], scores: dict[str, float]) -> None:
        parts = []
        # DELF's total is mostly that of its local features, which says nothing about the global descriptor.
        if of_descriptor := [value for tag, value in scalars.items() if tag.startswith("loss/desc/")]:
            self._descriptor_loss = f" (descriptor {of_descriptor[0]:.4f})"
        if scalars and not in_terminal():
            parts.append(self._status(step, scalars[TOTAL_LOSS], scalars["global_steps_per_sec"]))
        if scores:
            parts.append(describe_scores(scores))
        if parts and not self._silent:
            say(f"step {step}/{self._settings.max_iters}: {'; '.join(parts)}")

    def close(self) -> None:
        self._bar.close()

    def _status(self, step: int, loss: float, steps_per_second: float) -> str:
        left = tqdm.format_interval((self._end - step) / steps_per_second)
        rate = steps_per_second * self._settings.batch_size
        return f"loss {loss:.4f}{self._descriptor_loss}, {rate:,.1f} images/s, {left} left"


def describe_scores(scores: dict[str, float]) -> str:
    sets = [tag.removesuffix("/top1") for tag in scores if tag.startswith("validation/") and tag.endswith("/top1")]
    parts = [
        f"{name} top-1 {scores[f'{name}/top1']:.2%}, loss {scores[f'{name}/loss']:.4f} "
        f"on {scores[f'{name}/examples']:,} examples"
        for name in sets
    ]
    parts += [
        f"{name} mAP {scores[f'{name}/map']:.2%}, F1 {scores[f'{name}/f1']:.2%}, loss {scores[f'{name}/loss']:.4f} "
        f"on {scores[f'{name}/examples']:,} examples"
        for name in (tag.removesuffix("/macro_f1") for tag in scores if tag.endswith("/macro_f1"))
    ]
    parts += [
        f"{name} mAP@100 {scores[f'{name}/map@100']:.2%} on {scores[f'{name}/queries']:,} queries"
        for name in (tag.removesuffix("/map@100") for tag in scores if tag.endswith("/map@100"))
    ]
    return "; ".join(parts)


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
