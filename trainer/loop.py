"""The training loop: take some steps, then report, validate and save as they fall due."""

import contextlib
import dataclasses
import math
import shlex
import time
from collections.abc import Callable
from typing import NoReturn

import tensorflow as tf

from ..base.console import notice, say
from ..base.errors import Diverged, UserError
from ..base.files.locking import Lease
from ..base.signals import StopRequest
from ..settings.train import TrainSettings
from .bad_records import BadRecords, explained
from .chance import ChanceWatch
from .distribute.cluster import Cluster
from .logdir.best import Best
from .logdir.checkpoints import Checkpoints
from .logdir.history import History
from .profiling import Profiler
from .progress import InputWatch, Progress, Throughput
from .protocols import TOTAL_LOSS, TrainingFeed
from .saving import Saver
from .step.accumulation import sums_integers
from .step.state import TrainState
from .step.steps import StepOutputs, Steps
from .summaries import Report, describe_step
from .validation import Validator

_SECONDS_PER_CALL = 1.0
_MOST_GROWTH = 8


@dataclasses.dataclass(frozen=True)
class Cadence:
    settings: TrainSettings
    has_validation: bool

    @property
    def end(self) -> int:
        """The step at which this process stops."""
        return min(self.settings.stop_at or self.settings.max_iters, self.settings.max_iters)

    def validates(self, step: int) -> bool:
        return self.has_validation and self._is_due(step, self.settings.eval_interval)

    def reports(self, step: int) -> bool:
        logs_digest = self.settings.deterministic and self.always_saves(step)
        return self._is_due(step, self.settings.report_interval) or self.validates(step) or logs_digest

    def always_saves(self, step: int) -> bool:
        return self._is_due(step, self.settings.save_interval)

    def is_out_of_patience(self, validations_without_gain: int) -> bool:
        return 0 < self.settings.patience <= validations_without_gain

    def steps_until_due(self, step: int) -> int:
        intervals = (self.settings.report_interval, self.settings.eval_interval, self.settings.save_interval)
        return min(self.end - step, *(interval - step % interval for interval in intervals))

    def _is_due(self, step: int, interval: int) -> bool:
        return step % interval == 0 or step == self.settings.max_iters


def steps_for_next_call(steps: int, seconds: float) -> int:
    """Calls of about a second hide Python's overhead, and still answer Ctrl-C promptly."""
    return max(1, min(_MOST_GROWTH * steps, int(_SECONDS_PER_CALL * steps / max(seconds, 1e-6))))


@dataclasses.dataclass
class Loop:
    cluster: Cluster
    state: TrainState
    cadence: Cadence
    feed: TrainingFeed
    # By the step, and whether large sets are taken whole. None if a signal came while it was made.
    validator_at: Callable[[int, bool], Validator | None]
    bad_records: BadRecords
    checkpoints: Checkpoints
    lease: Lease | None  # Only the chief writes.
    history: History | None
    best: Best | None
    chance_watch: ChanceWatch | None
    progress: Progress
    profiler: Profiler
    stop_request: StopRequest
    step: int
    validations_without_gain: int
    plugin_writer: tf.summary.SummaryWriter | None = None  # For the summaries of a plugin's model.

    def __post_init__(self) -> None:
        self.stop_signal = 0  # The signal that all processes have agreed to stop for.
        self._settings = self.cadence.settings
        self._steps = Steps(self.cluster, self.state, self.feed, self._settings, self.plugin_writer)
        self._first_step = self.step
        self._saver = Saver(self.cluster, self.checkpoints, self.best, self.progress, self.step)
        self._steps_per_call = 1
        self._throughput = Throughput()
        self._input_watch = InputWatch()

    @property
    def is_out_of_patience(self) -> bool:
        return self.cadence.is_out_of_patience(self.validations_without_gain)

    @property
    def _must_stop(self) -> bool:
        return self.step >= self.cadence.end or self.is_out_of_patience or bool(self.stop_signal)

    def run(self, validation_pending: bool) -> None:
        """Trains until the end, the end of --patience or a signal, and leaves the last step saved."""
        self._sync_hosts()
        if validation_pending and not self.stop_signal:
            (self._validate_late if self.step else self._validate_starting_weights)()
        if self._must_stop:
            return
        distribute = self.cluster.strategy.distribute_datasets_from_function
        batches = self.cluster.iterate(distribute(lambda host: self.feed.batches(self._first_step, host)))
        if self.cluster.compiles(self._settings) or self.cluster.device_type == "TPU":
            self.progress.announce_compilation()
        try:
            while not self._must_stop:
                outputs = self._take_steps(batches)
                self._sync_hosts()
                self._do_what_is_due(outputs)
            self._saver.finish()
        finally:
            self._saver.finish_alone()

    def _take_steps(self, batches: tf.distribute.DistributedIterator) -> StepOutputs:
        count = self.profiler.limit(self.step, min(self._steps_per_call, self.cadence.steps_until_due(self.step)))
        with explained(self.feed, self.step, count), self.profiler.watching(self.step + 1):
            started = time.perf_counter()
            outputs, finite_steps, waited, bad = self._steps.run(
                batches, count, self.cadence.reports(self.step + count)
            )
            if int(finite_steps) < count:
                is_summed = sums_integers(self.cluster, self._settings)
                self._diverge(self.step + int(finite_steps) + 1, "the loss or its gradient", is_summed)
            seconds = time.perf_counter() - started
        self.bad_records.add(self.feed, list(enumerate(bad.numpy(), start=self.step + 1)))
        if self.step > self._first_step:
            self._input_watch.add(count, seconds, float(waited))
        if self.step == self._first_step + 1:
            self._throughput = Throughput()  # The first step was mostly compilation.
        self.step += count
        self._throughput.add(count, seconds, float(waited))
        self._steps_per_call = steps_for_next_call(count, seconds)
        self.progress.advance(self.step, float(outputs.scalars[TOTAL_LOSS]), self._throughput)
        return outputs

    def _sync_hosts(self) -> None:
        """All processes must group steps alike and stop together, whichever of them got a signal."""
        signals, groupings = self.cluster.exchange([self.stop_request.signal_number, self._steps_per_call]).T
        self.stop_signal, self._steps_per_call = int(signals.max()), int(groupings.min())

    def _do_what_is_due(self, outputs: StepOutputs) -> None:
        digest = ""
        if self.cadence.reports(self.step):
            with self.plugin_writer.as_default(self.step) if self.plugin_writer else contextlib.nullcontext():
                report = describe_step(outputs, self.cluster, self.state.task, self.feed.value_range)
            report.scalars.update(self._throughput.scalars(self._settings.batch_size) | self.bad_records.scalars())
            self._throughput = Throughput()
            digest = self._log(report, self._validate_or_keep_progress(report))
        if self.cadence.always_saves(self.step) or self._must_stop:
            self._save(digest)
        self._saver.finish_if_written()

    def _validate_or_keep_progress(self, report: Report) -> dict[str, float]:
        try:
            return self._validate() if self.cadence.validates(self.step) and not self.stop_signal else {}
        except Diverged:
            raise
        except UserError:  # A bad validation record must not cost the steps since the last save.
            self._saver.finish_alone()
            self._begin_save(self._log(report, {}))
            raise

    def _validate(self) -> dict[str, float]:
        self._check_weights()
        validator = self.validator_at(self.step, False)
        scores, has_gained = self._score(validator), False
        if not all(map(math.isfinite, scores.values())):
            self._diverge(self.step, "the validation loss")
        self._saver.finish()  # It settles the best weights as of its own step.
        with self.cluster.together("save the best weights"):
            self._confirm_lease()
            if self.best:
                has_gained = self.best.consider(self.step, scores)
        if scores:
            has_gained = bool(self.cluster.exchange([has_gained]).any())
            self.validations_without_gain = 0 if has_gained else self.validations_without_gain + 1
        # Only scores on the same examples compare, so the whole of a large set comes after the choice of the best.
        is_last = scores and self.step == self._settings.max_iters and not self._settings.debug
        return self._score(whole) if is_last and (whole := self.validator_at(self.step, True)) != validator else scores

    def _score(self, validator: Validator | None) -> dict[str, float]:
        """Nothing if a signal came first."""
        if validator is None:
            self._sync_hosts()
            return {}
        with self.progress.validating(validator.steps) as bar:

            def should_continue() -> bool:
                bar.update()
                self._sync_hosts()
                return not self.stop_signal

            step = max(1, self.step)  # The step 0 marks what indexing found, and resuming would forget the rest.
            scores = validator.run(should_continue, lambda feed, bad: self.bad_records.add(feed, [(step, bad)])) or {}
        if scores and self.history:
            self.history.scores_pictures = validator.pictures()
        return scores

    def _validate_starting_weights(self) -> None:
        """They compete for `best` only if they need no trained head, and never count for --patience."""
        scores = self._score(self.validator_at(0, False))
        if not all(map(math.isfinite, scores.values())):
            notice("the validation loss of the starting weights is not finite, so step 0 has no scores.")
        elif scores:
            self._log_scores(scores, "")
            with self.cluster.together("save the best weights"):
                if self.best and self.best.takes_start:
                    self.best.consider(0, scores)
                    self.best.settle()

    def _validate_late(self) -> None:
        if scores := self._validate():
            self._log_scores(scores, self.state.digest() if self.history and self.is_out_of_patience else "")
            if self.best:
                self.best.settle()

    def _log_scores(self, scores: dict[str, float], digest: str) -> None:
        self._confirm_lease()
        if self.history:
            self.history.add_scores(self.step, self.cluster.replicas, scores, digest)
        self._show({}, scores)

    def _log(self, report: Report, scores: dict[str, float]) -> str:
        """Returns the state's digest, if it has logged one."""
        self._confirm_lease()
        saves = self.cadence.always_saves(self.step) or self.is_out_of_patience
        digest = self.state.digest() if self.history and saves else ""
        if self.history:
            self.history.add(self.step, self.cluster.replicas, report, scores, digest)
        self._show(report.scalars, scores)
        return digest

    def _show(self, scalars: dict[str, float], scores: dict[str, float]) -> None:
        self.progress.show(self.step, scalars, scores)
        if self.chance_watch:
            is_last = self.step == self._settings.max_iters or self.is_out_of_patience
            self.chance_watch.add(self.step, scalars | scores, is_last)

    def _save(self, logged_digest: str) -> None:
        self._check_weights()
        self._saver.finish()
        with self.cluster.together(f"save step {self.step}"):
            self._confirm_lease()
            self._begin_save(logged_digest)

    def _begin_save(self, digest: str) -> None:
        """`digest` is empty if this step has logged none."""
        if self.history and not digest:
            digest = self.state.digest()
            if self._settings.deterministic:
                self.history.add_digest_of_stop(self.step, digest)
        self._saver.begin(self.step, digest)

    def _confirm_lease(self) -> None:
        if self.lease:
            self.lease.confirm()

    def _check_weights(self) -> None:
        if name := self.state.first_non_finite():
            self._diverge(self.step, f"the weight {name}")

    def _diverge(self, step: int, culprit: str, is_summed: bool = False) -> NoReturn:
        try:
            self._saver.finish()
        except UserError as error:  # If it were raised, the diverged weights would be saved as progress.
            say(str(error))
        saved = self._saver.saved_step
        kept = f"The checkpoint of step {saved} is untouched" if saved else "Nothing was saved"
        limit = " or too large for the sums of --deterministic" if is_summed else ""
        replay = shlex.join(["evenstep", "replay", f"--logdir={self._settings.logdir}", f"--step={step}"])
        raise Diverged(
            f"Training diverged at step {step}: {culprit} is not finite{limit}. {kept}. "
            "Run again with a lower --initial_lr or --clip_norm, or with --warmup_steps. To see which example or "
            f"layer it was, first run:\n  {replay}"
        )
