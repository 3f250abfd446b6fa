"""`check`: read all the data, and list its errors, classes and sizes."""

from ..base.console import counted
from ..base.errors import UserError
from ..settings.inspection import CheckSettings
from ..workflows.checking import check


def run(settings: CheckSettings) -> None:
    checked = check(settings)
    verdict = ["Faults", *(f"  {line}" for line in checked.errors)] if checked.errors else ["No faults."]
    print("\n\n".join("\n".join(lines) for lines in (*checked.sections, verdict) if lines), flush=True)
    if checked.contact_sheet:
        print(f"Contact sheet: {checked.contact_sheet}")
    if checked.errors:
        raise UserError(" ".join([f"The data has {counted(len(checked.errors), 'fault')}.", *checked.remedies]))
