"""`eval`: score a model on validation or retrieval data, and print one JSON object."""

from ..base.console import print_json
from ..evaluation.evaluating import evaluated
from ..settings.inference import EvalSettings


def run(settings: EvalSettings) -> None:
    with evaluated(settings) as evaluation:
        print_json(evaluation.scores)  # First, so that the scores are printed even if the files cannot be written.
        evaluation.save_files(settings)
