"""The scores of `eval`, and the files that it writes beside them."""

import dataclasses
import hashlib
import itertools
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base import pages
from ..base.console import say
from ..base.errors import UserError
from ..base.files import outputs, storage
from ..base.files.paths import last_name
from ..base.files.tables import csv_bytes
from ..datasets.photos.photo import Photo
from ..inference.model import TrainedModel
from ..scoring.retrieval import Searched, average_precision_at_100
from ..settings.inference import EvalSettings
from .errors_page import errors_page
from .predictions import Predictions, Table
from .queries import queries_page, queries_table

_PAGE = "report.html"


@dataclasses.dataclass(frozen=True)
class Report:
    scores: dict[str, Any]
    answers: Predictions | None  # Of the main validation set, if the model names a class.
    searched: Searched | None
    settings: EvalSettings
    model: TrainedModel

    @property
    def main_score(self) -> str:
        return self.answers.SCORE if self.answers and not self.searched else "map@100"

    @property
    def data_name(self) -> str:
        own = f"the validation data of {last_name(self.settings.origin)}"
        named = [value for value in self.settings.request.typed.values() if isinstance(value, tuple)]
        places = [os.path.abspath(self.settings.source)] if self.settings.source else [*itertools.chain(*named)]
        return ", ".join(map(last_name, places)) or self.settings.request.typed.get("validation_split", own)

    def by_photo(self) -> tuple[Sequence[Photo], np.ndarray]:
        """The main score is the mean of these."""
        if self.searched:
            return self.searched.queries.photos, self.searched.by_query()[self.main_score]
        if not self.answers:
            raise UserError(f"{self.model.origin} names no class for each photo. Its task must give `predicted`.")
        return self.answers.photos, self.answers.is_right.astype(float)

    def answer_at(self, row: int) -> str:
        """What the model made of one of those photos."""
        if found := self.searched:
            precision = average_precision_at_100(found.hits[row], found.relevant[row])
            return f"average precision {precision:.0%}, first {found.gallery.photos[found.rankings[row][0]].label}"
        return self.answers.answer(row) if self.answers else ""

    def write(self) -> None:
        """The page is about the search if there was one, since that has no use for the classifier."""
        tables: dict[str, Table] = {}
        if self.answers:
            tables = self.answers.tables()
            parts = errors_page(self.answers, self.scores, self.model)
        if self.searched:
            tables["queries.csv"] = queries_table(self.searched)
            parts = queries_page(self.searched, self.scores, last_name(self.settings.origin))
        if not tables or not (self.settings.output or self.settings.logdir):
            return
        digest = self._digest()
        folder = self.settings.output or self._folder_in_logdir(digest)
        for name, rows in tables.items():
            outputs.write(os.path.join(folder, name), csv_bytes(rows), "output")
        page = pages.page(
            "Errors of the model", [f"<!-- data: {digest} -->", pages.text("p", f"On {self.data_name}."), *parts]
        )
        outputs.write(path := os.path.join(folder, _PAGE), page, "output")
        say(f"Wrote {path}, and beside it {', '.join(tables)}.")

    def _digest(self) -> str:
        """Of what was scored, whatever the weights and wherever the files lie."""
        sets = [self.answers.photos] if self.answers else []
        sets += [self.searched.queries.photos, self.searched.gallery.photos] if self.searched else []
        facts = [sorted((each.label, each.identities[:1]) for each in photos) for photos in sets]
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:8]

    def _folder_in_logdir(self, digest: str) -> str:
        """The first report lies in eval/, and one on other data in a folder below it."""
        folder = os.path.join(self.settings.logdir, "eval")
        page = os.path.join(folder, _PAGE)
        with storage.failing_as(f"Cannot read {folder}", "Choose an --output."):
            if not storage.exists(page) or f"data: {digest}".encode() in storage.read_bytes(page):
                return folder
        name = os.path.basename(os.path.abspath(self.settings.source or "records"))
        return os.path.join(folder, re.sub(r"[^\w.-]", "", name) + f"-{digest}")
