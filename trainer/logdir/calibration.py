"""Which temperature goes with which weights of a run. Each validation logs one, and it holds for that step alone."""

import dataclasses

from ..validation import AVERAGED, PREFIX
from .best import gives_best, read_best
from .config import RunConfig, write_config
from .history import MetricsFile

TAG = "calibration"


def logged_calibration(logdir: str, step: int, is_averaged: bool) -> float | None:
    return (MetricsFile(logdir).row_at(step) or {}).get(PREFIX + f"{AVERAGED}/" * is_averaged + TAG)


def store_calibration(logdir: str, config: RunConfig, last_step: int) -> None:
    """Puts that of the weights that other commands take into config.json, which then suffices beside them."""
    best = read_best(logdir) if gives_best(logdir, config) else None
    if temperature := logged_calibration(logdir, *((best.step, best.is_averaged) if best else (last_step, False))):
        write_config(logdir, dataclasses.replace(config, calibration=temperature))
