"""`audit`: find copies, leaks and doubtful labels."""

import os
import shlex

from ..auditing import report
from ..auditing.findings import find_all
from ..auditing.photos import photos_to_audit
from ..auditing.survey import survey
from ..base.console import notice
from ..base.errors import UsageError
from ..base.files import storage
from ..base.files.paths import last_name
from ..lookalikes.descriptors import open_embedder
from ..settings.inspection import AuditSettings


def run(settings: AuditSettings) -> None:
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
    report.write_report(settings.output, findings, surveyed.photos, last_name(embedder.origin))
    summary = report.summary(findings, surveyed.photos)
    widths = [max(map(len, column)) for column in zip(*summary, strict=True)]
    for row in summary:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    if not findings:
        print(f"\nNothing was found. Wrote {page} and {table}.")
        return
    print(f"\nLook at {page}, and delete from {table} the rows that you disagree with.")
    print(f"Then add {shlex.quote(f'--exclude={table}')} to `build`, or to `train` with --source.")
