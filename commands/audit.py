"""`audit`: find copies, leaks and doubtful labels."""

import dataclasses
import os
import shlex

from ..auditing import photos, report
from ..auditing.findings import find_all
from ..auditing.survey import survey
from ..base.console import notice
from ..base.errors import UsageError
from ..base.files import storage
from ..base.files.paths import last_name
from ..datasets.building.exclusion import open_source
from ..datasets.photos.photo import Photo
from ..datasets.photos.white_level import levelled, white_level_of
from ..datasets.records.indexer import Indexer
from ..datasets.sets.opening import open_run_data
from ..lookalikes.descriptors import Embedder
from ..planning.plan import earlier_run, given_flags
from ..planning.source_records import with_unused_splits
from ..settings.build import BuildSettings
from ..settings.inspection import AuditSettings


@dataclasses.dataclass(frozen=True)
class Audited:
    summary: list[list[str]]
    findings: int
    table: str
    page: str


def audit(settings: AuditSettings) -> Audited:
    table, page = (os.path.join(settings.output, name) for name in (report.TABLE, report.PAGE))
    if (exclude := settings.request.flags.exclude) and os.path.realpath(exclude) == os.path.realpath(table):
        raise UsageError(f"The new findings would replace --exclude={exclude}. Choose another --output.")
    report.check_folder(settings.output)
    collection, training_set = _collection(settings)
    embedder = Embedder(settings.init_from, settings.image_size, settings.plugin, settings.num_devices)
    with storage.failing_as("Cannot read the data", "Check your access to it."):
        surveyed = survey(collection, embedder)
    if any(len(photo.classes) > 1 for photo in surveyed.photos):
        notice("some images have several labels, so labels are doubted only where copies disagree.")
    findings = find_all(surveyed, training_set)
    report.write_report(settings.output, findings, surveyed.photos, last_name(embedder.origin))
    return Audited(report.summary(findings, surveyed.photos), len(findings), table, page)


def _collection(settings: AuditSettings) -> tuple[list[Photo], str]:
    request = settings.request
    if request.flags.source:
        found, name = photos.of_source(
            open_source(BuildSettings.sharing(request.flags, output_directory=settings.output))
        )
        return levelled(found, request.flags.white_level or white_level_of(found)), name
    flags = with_unused_splits(given_flags(request, earlier_run(request, trains=False)))
    data = open_run_data(flags, Indexer(flags.cache_records))
    data.require_whole_shards()
    return photos.of_records(data)


def run(settings: AuditSettings) -> None:
    audited = audit(settings)
    widths = [max(map(len, column)) for column in zip(*audited.summary, strict=True)]
    for row in audited.summary:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    if not audited.findings:
        print(f"\nNothing was found. Wrote {audited.page} and {audited.table}.")
        return
    print(f"\nLook at {audited.page}, and delete from {audited.table} the rows that you disagree with.")
    print(f"Then add {shlex.quote(f'--exclude={audited.table}')} to `build`, or to `train` with --source.")
