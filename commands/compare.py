"""`compare`: a JSON line for each run. The tables and the verdicts are for people, and go to standard error."""

import os
from typing import Any

from ..base.console import aligned, print_json, say
from ..base.files import outputs
from ..base.files.tables import csv_bytes
from ..comparing import comparison, summary
from ..comparing.page import comparison_page
from ..settings.experiments import CompareSettings


def compare(settings: CompareSettings) -> list[dict[str, Any]]:
    page, table = (os.path.join(settings.output, name) for name in ("report.html", "photos.csv"))
    for path in (page, table):
        outputs.check(path, "output")
    contenders = comparison.compare(settings)
    names = [each.name for each in contenders]
    if contenders[0].settings:
        say(f"\n{aligned(summary.settings_table(contenders, names), most=40)}")
    say("\n".join(["", aligned(summary.score_table(contenders, names)), "", *summary.verdicts(contenders, names)]))
    outputs.write(page, comparison_page(contenders), "output")
    outputs.write(table, csv_bytes(summary.photos_table(contenders)), "output")
    say(f"Wrote {page} and {table}.")
    return [each.line() for each in contenders]


def run(settings: CompareSettings) -> None:
    for line in compare(settings):
        print_json(line)
