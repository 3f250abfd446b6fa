"""`audit`: find copies, leaks and doubtful labels."""

import os
import shlex

from ..auditing import report
from ..auditing.findings import find_all
from ..auditing.photos import photos_to_audit
from ..auditing.survey import survey
from ..base.console import aligned, notice
from ..base.errors import UsageError
from ..base.files import storage
from ..base.files.paths import last_name
from ..lookalikes.descriptors import open_embedder
from ..settings.inspection import AuditSettings


def audit(settings: AuditSettings) -> tuple[list[dict[str, object]], str]:
    """The rows of findings.csv, and what there is to say about them."""
    table, page = (os.path.join(settings.output, name) for name in (report.TABLE, report.PAGE))
    if (exclude := settings.request.flags.exclude) and os.path.realpath(exclude) == os.path.realpath(table):
        raise UsageError(f"The new findings would replace --exclude={exclude}. Choose another --output.")
    report.check_folder(settings.output)
    collection, training_set = photos_to_audit(settings.request)
    embedder = open_embedder(settings.init_from, settings.image_size, settings.plugin, settings.num_devices)
    with storage.failing_as("Cannot read the data", "Check your access to it."):
        surveyed = survey(collection, embedder)
    if any(len(photo.classes) > 1 for photo in surveyed.photos):
        notice("some images have several labels, so labels are doubted only where copies disagree.")
    findings = find_all(surveyed, training_set)
    rows = report.write_report(settings.output, findings, surveyed.photos, last_name(embedder.origin))
    advice = (
        f"Look at {page}, and delete from {table} the rows that you disagree with.\n"
        f"Then add {shlex.quote(f'--exclude={table}')} to `build`, or to `train` with --source."
    )
    ending = advice if findings else f"Nothing was found. Wrote {page} and {table}."
    return rows, f"{aligned(report.summary(findings, surveyed.photos))}\n\n{ending}"


def run(settings: AuditSettings) -> None:
    print(audit(settings)[1])
