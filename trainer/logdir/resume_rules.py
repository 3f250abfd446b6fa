"""What a resumed run may change, and what it says when it does."""

import dataclasses
import shlex
from collections.abc import Iterator
from typing import Any

from ...base.console import notice
from ...base.errors import UsageError, UserError, listing
from ...classes.matching import without_numbers
from ...settings.options import OnResume, options_of
from ...settings.train import TrainFlags, TrainSettings
from ..step.optimizers import Schedule
from .config import RunConfig

START_ANEW = "For that, use a new --logdir; --init_from starts it from these weights."


def refuse_fixed_changes(old: TrainSettings, new: TrainFlags) -> None:
    if old.fake_data != new.fake_data:
        kind, flag = ("fake", "add") if old.fake_data else ("real", "drop")
        raise UsageError(
            f"{new.logdir} holds a run on {kind} data. Use a new --logdir, or {flag} --fake_data to resume."
        )
    changes = [
        f"--{name}: {_shown(a)} in the run, {_shown(b)} now" for name, a, b in _changes(old, new, OnResume.FIXED)
    ]
    if changes:
        raise UsageError(
            f"{new.logdir} holds a run that cannot resume with these changes. {START_ANEW}{listing(changes)}"
        )


def refuse_idle_steps(old: TrainSettings, new: TrainSettings) -> None:
    if old.is_head_alone and new.max_iters > 1 and not new.initial_lr:
        raise UsageError(f"More steps would change nothing in {new.logdir}. {fine_tuning_advice(new)}")


def fine_tuning_advice(settings: TrainSettings) -> str:
    flags = shlex.join(["--recipe=finetune", f"--init_from={settings.logdir}"])
    return f"It is a head on a frozen backbone. To fine-tune it, give a new --logdir, the same data, and\n  {flags}"


def refuse_other_data(old: RunConfig, new: RunConfig) -> None:
    logdir = new.settings.logdir
    if old.training_digest != new.training_digest:
        raise UserError(
            f"The training data differs from that of the run in {logdir}: {_describe_data(old)} in the run, "
            f"{_describe_data(new)} now. Name the same records with the data flags, or train anew. {START_ANEW}"
        )
    names = (without_numbers(config.class_names) for config in (old, new))  # Earlier releases kept TF-Slim's numbers.
    for number, (before, now) in enumerate(zip(*names, strict=True)):
        if before != now and str(number) not in (before, now):  # A bare number is no name.
            raise UserError(
                f"Class {number} is '{before}' in the run in {logdir}, but '{now}' in the data's class names now. "
                f"Restore them (labels.txt), or train anew. {START_ANEW}"
            )


def refuse_other_teacher(old: RunConfig, new: RunConfig) -> None:
    if old.teacher_digest != new.teacher_digest:
        before, now = (
            f"{each.settings.teacher} (digest {each.teacher_digest[:12]}{each.teacher_revision and ', commit '}"
            f"{each.teacher_revision})"
            if each.teacher_digest
            else "none"
            for each in (old, new)
        )
        raise UserError(
            f"The teacher differs from that of the run in {new.settings.logdir}: {before} in the run, {now} now. "
            f"Name the same weights with --teacher, if need be as an earlier checkpoint, or train anew. {START_ANEW}"
        )


def announce_changes(old: RunConfig, new: RunConfig, step: int) -> RunConfig:
    """Tells the user of changes that alter the steps to come, and returns `new` with them on record."""
    # After a lost checkpoint, the steps that are taken again get the later settings.
    changes: list[Any] = [{**each, "step": min(each["step"], step)} for each in old.changes]
    for name, before, now in _changes(old.settings, new.settings, OnResume.ANNOUNCED):
        notice(f"--{name} changes from {_shown(before)} to {_shown(now)} after step {step}.")
        changes.append({"step": step, "setting": name, "old": before, "new": now})
    before, now = (float(Schedule(config.settings)(step)) for config in (old, new))
    if before != now or old.settings.max_iters != new.settings.max_iters:
        notice(f"the learning rate after step {step} was {before:.6g} and becomes {now:.6g}.")
    return dataclasses.replace(new, changes=changes, class_names=old.class_names)


def has_announced_changes(old: TrainSettings, new: TrainSettings) -> bool:
    return any(_changes(old, new, OnResume.ANNOUNCED))


def _changes(old: TrainSettings, new: TrainFlags, rule: OnResume) -> Iterator[tuple[str, Any, Any]]:
    for name, each in options_of(TrainSettings).items():
        if each.on_resume is rule and getattr(old, name) != getattr(new, name):
            yield name, getattr(old, name), getattr(new, name)


def _shown(value: Any) -> Any:
    return "unset" if value in ("", ()) else value


def _describe_data(config: RunConfig) -> str:
    return f"{config.training_examples:,} records (digest {config.training_digest[:12]})"
