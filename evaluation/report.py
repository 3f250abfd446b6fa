"""The scores of `eval`, and the files that it writes beside them."""

import dataclasses
import hashlib
import os
import re
from typing import Any

from ..base import pages
from ..base.console import say
from ..base.files import outputs, storage
from ..base.files.paths import last_name
from ..base.files.tables import csv_bytes
from ..scoring.retrieval import Searched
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

    def write(self) -> None:
        """The page is about the search if there was one, since that has no use for the classifier."""
        tables: dict[str, Table] = {}
        if self.answers:
            tables = self.answers.tables()
            parts = errors_page(self.answers, self.scores, last_name(self.settings.origin))
        if self.searched:
            tables["queries.csv"] = queries_table(self.searched)
            parts = queries_page(self.searched, self.scores, last_name(self.settings.origin))
        if not tables or not (self.settings.output or self.settings.logdir):
            return
        digest = self._digest()
        folder = self.settings.output or self._folder_in_logdir(digest)
        for name, rows in tables.items():
            outputs.write(os.path.join(folder, name), csv_bytes(rows), "output")
        page = pages.page("Errors of the model", [f"<!-- data: {digest} -->", *parts])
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
