"""index.json: how an index's descriptors are made, what it mirrors, and which parts it consists of."""

import dataclasses
import json
import math
import os
import uuid
from typing import Any

from ..base.errors import UserError, reason
from ..base.files import storage
from ..base.files.json_data import field, from_json

FORMAT_VERSION = 4
FILE, MODEL_FOLDER, PARTS = "index.json", "model", "parts"
_MEANT_IF_ABSENT = {"white_level": 0.0, "rounds_shapes": False, "sources": {}, "removed": {}, "parts": None}


@dataclasses.dataclass(frozen=True)
class Manifest:
    """Two are equal if their descriptors compare."""

    model: str  # For messages.
    model_digest: str
    scales: list[float]
    max_side: int
    white_level: float = dataclasses.field(default=0.0, compare=False)  # The first deep images may set it.
    rounds_shapes: bool = False
    # The flags that each source is read with, by its absolute path. A folder or pattern of --images has none.
    sources: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict, compare=False)
    # For each path that stays out: the photo's digest, and the source whose --exclude named it. Either may be empty.
    removed: dict[str, list[str]] = dataclasses.field(default_factory=dict, compare=False)
    # The checksum of each part, in order. Formats 1 to 3 list none.
    parts: dict[str, int] | None = dataclasses.field(default_factory=dict, compare=False)


def write_manifest(folder: str, manifest: Manifest) -> None:
    document: dict[str, Any] = {"change": uuid.uuid4().hex, "format_version": FORMAT_VERSION, **vars(manifest)}
    storage.write_atomically(os.path.join(folder, FILE), json.dumps(document, indent=2).encode())


def last_change(folder: str) -> bytes:
    """Differs after every write, and is cheap enough to ask before each search."""
    try:
        return storage.read_bytes(os.path.join(folder, FILE), 64)
    except storage.ABSENT:
        return b""


def read_manifest(folder: str) -> Manifest | None:
    """None if there is no index. The model is put in place last, so a start that was cut short is none either."""
    path = os.path.join(folder, FILE)
    with storage.failing_as(f"Cannot read {path} now", "Check --index_path and your access to it."):
        if not storage.exists(path):
            return None
        content, names = storage.read_bytes(path), storage.list_names(folder)
    try:
        document = json.loads(content)
        manifest = from_json(Manifest, _MEANT_IF_ABSENT | document if isinstance(document, dict) else document)
        if (version := field(document, "format_version", int)) > FORMAT_VERSION:
            raise UserError(f"{path} has format {version}, from a later evenstep. Upgrade to use it.")
        if not manifest.scales or not all(0 < scale <= 4 for scale in manifest.scales) or manifest.max_side < 0:
            raise ValueError("its scales or its max_side are out of range")
        if not 0 <= manifest.white_level < math.inf:
            raise ValueError("its white_level is out of range")
    except ValueError as error:
        raise UserError(f"{path} is damaged or not evenstep's: {reason(error)}. Choose another --index_path.") from None
    return manifest if MODEL_FOLDER in names or PARTS in names else None


def require_manifest(folder: str) -> Manifest:
    if (manifest := read_manifest(folder)) is None:
        raise UserError(f"{folder} holds no index. Make one with `index --images=FOLDER --index_path=...`.")
    return manifest
