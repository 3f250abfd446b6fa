"""`eval`: score a model on validation or retrieval data, and print one JSON object."""

from ..base.console import print_json
from ..settings.inference import EvalSettings
from ..workflows.evaluation import evaluate


def run(settings: EvalSettings) -> None:
    evaluation = evaluate(settings)
    print_json(evaluation.scores)  # First, so that the scores are printed even if the tables cannot be written.
    evaluation.save_class_tables(settings)
