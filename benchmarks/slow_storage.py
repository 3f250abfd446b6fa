"""Models slow storage by preloading slow_reads.c into a process. Needs Linux and cc."""

import ctypes
import subprocess
from pathlib import Path


def environment(slow_folder: Path, milliseconds: int, is_bucket: bool) -> dict[str, str]:
    """The variables for a process to which the files in that folder are slow."""
    library = slow_folder.parent / "slow_reads.so"
    if not library.exists():
        source = Path(__file__).with_name("slow_reads.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    variables = {"LD_PRELOAD": str(library), "SLOW_PATH": f"{slow_folder}/", "SLOW_MICROSECONDS": f"{milliseconds}000"}
    return variables | ({"SLOW_BUCKET": "1"} if is_bucket else {})


def charges() -> tuple[int, int]:
    """Within such a process, the requests and bytes so far."""
    process = ctypes.CDLL(None)
    return ctypes.c_long.in_dll(process, "slow_requests").value, ctypes.c_long.in_dll(process, "slow_bytes").value
