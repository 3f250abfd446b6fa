"""`eval`: score a model on photos that it has not learnt, and print one JSON object."""

from ..base.console import print_json
from ..evaluation.evaluating import evaluate
from ..settings.inference import EvalSettings


def run(settings: EvalSettings) -> None:
    report = evaluate(settings)
    print_json(report.scores)  # First, so that the scores are printed even if the files cannot be written.
    report.write()
