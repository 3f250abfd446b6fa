"""Reads WebDataset shards, as tar files or unpacked: files whose names agree up to the first dot form one sample."""

import functools
import itertools
import json
import lzma
import os
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...base.errors import UserError, reason
from ...base.files.tables import plain_name
from ...settings.build import BuildSettings
from ..images.headers import MAX_RECORD_BYTES
from ..images.origins import ArchivedImage, Origin, Spool, SpooledImage
from .image_paths import IMAGE_NAME
from .listing import SAMPLE_ROWS, Entry, Listing, NoLabels, cells_of, columns_of, flattened

_MEMBER = re.compile(r"((?:.*/)?[^./][^./]*)\.([^/]+)")  # Hidden files, such as macOS's ._a.jpg, do not match.
_LARGEST_FIELD_BYTES = 2**20
_FIELD_SUFFIXES = ("json", "cls", "cls2", "class", "label", "index", "id", "txt", "text")
_is_image = IMAGE_NAME.fullmatch


class _Sample(NamedTuple):
    key: str
    images: dict[str, tuple[str, Origin]]  # Their names and origins, by suffix.
    fields: dict[str, Any]
    faults: list[str]


def read_tar(path: str, settings: BuildSettings, spool: Spool | None) -> Listing:
    """The images of a compressed file can be reached only in order, so they need a spool."""
    shard, numbers = functools.partial(_contents, path), itertools.count()

    def origin_of(member: tarfile.TarInfo) -> Origin:
        if spool:
            return SpooledImage(f"{path}/{member.name}", spool, shard, next(numbers))
        return ArchivedImage(f"{path}/{member.name}", path, member.offset_data, member.size)

    members = _files_in(path, reads_images=False)
    files = ((each.name, origin_of(each) if _is_image(each.name) else content) for each, content in members)
    return _list_samples(path, _samples(files), settings)


def read_unpacked(folder: str, settings: BuildSettings) -> Listing:
    paths = [each for each in sorted(Path(folder).iterdir()) if each.is_file()]
    wanted = (each for each in paths if _is_image(each.name) or _holds_fields(each.name, each.stat().st_size))
    files = ((each.name, str(each) if _is_image(each.name) else each.read_bytes()) for each in wanted)
    return _list_samples(folder, _samples(files), settings)


def _list_samples(path: str, samples: list[_Sample], settings: BuildSettings) -> Listing:
    first = samples[:SAMPLE_ROWS]
    suffixes = list(dict.fromkeys(suffix for sample in first for suffix in sample.images))
    if not suffixes:
        raise UserError(f"{path} holds no images. If it is an archive of other files, unpack it first.")
    if not (columns := columns_of([sample.fields for sample in samples])):
        raise NoLabels(
            f"{path} holds images such as {next(iter(first[0].images.values()))[0]}, but no .cls or .json file "
            "of the same name, as a WebDataset would. If it is an archive of folders, unpack it and give the folder."
        )
    asked = plain_name(settings.path_column)
    chosen = [suffix for suffix in suffixes if plain_name(suffix) == asked]
    if not chosen and (asked or any(len(sample.images) > 1 for sample in first)):
        flags = " or ".join(f"--path_column={suffix}" for suffix in suffixes)
        raise UserError(f"{path}: it is not clear which file of a sample is its image. Choose with {flags}.")

    def entry(number: int, sample: _Sample) -> Entry:
        images = [image for suffix, image in sample.images.items() if not chosen or suffix in chosen]
        if faults := sample.faults or [f"has {len(images)} images, not one"] * (len(images) != 1):
            return Entry(number, (), fault=f"({sample.key}) {faults[0]}")
        [(name, origin)] = images
        name = f"{os.path.basename(path)}/{os.path.normpath(name)}"
        return Entry(number, cells_of(sample.fields, columns), name, origin)

    entries = (entry(number, sample) for number, sample in enumerate(samples, start=1))
    return Listing(path, columns, entries, f"images are the .{', .'.join(chosen or suffixes)} files", unit="sample")


def _samples(files: Iterable[tuple[str, Origin]]) -> list[_Sample]:
    """Takes each image's origin, and the bytes of each file of fields. A plain `tar` does not sort them by sample."""
    samples: dict[str, _Sample] = {}
    for name, content in files:
        if not (match := _MEMBER.fullmatch(name)):
            continue
        # An image's name may hold dots of its own, as photo.rf.123.jpg does.
        key, suffix = (match[1], match[2].lower()) if ".rf." not in name else name.rsplit(".", 1)
        sample = samples.setdefault(key, _Sample(key, {}, {}, []))
        if isinstance(content, bytes):
            _add_fields(sample, suffix, content)
        elif suffix in sample.images:
            sample.faults.append(f"has two files called {name}")
        else:
            sample.images[suffix] = name, content
    return [sample for sample in samples.values() if sample.images or "cls" in sample.fields]


def _add_fields(sample: _Sample, suffix: str, content: bytes) -> None:
    try:
        value = json.loads(content) if suffix.endswith("json") else content.decode("utf-8-sig")
    except (ValueError, RecursionError) as error:
        sample.faults.append(f"has a .{suffix} file that cannot be read: {reason(error)}")
    else:
        sample.fields.update(flattened(value) if isinstance(value, dict) else {suffix: value})


def _holds_fields(name: str, size: int) -> bool:
    return name.rpartition(".")[2].lower() in _FIELD_SUFFIXES and size <= _LARGEST_FIELD_BYTES


def _contents(path: str) -> Iterator[bytes]:
    return (content for member, content in _files_in(path, reads_images=True) if _is_image(member.name))


def _files_in(path: str, reads_images: bool) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """The images and the files of fields, with their contents."""
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                is_image = _is_image(member.name) and not member.isdir()
                if is_image and not member.isfile():
                    raise UserError(f"{path} holds {member.name} only as a link. Pack it again with `tar -h`.")
                if is_image or (member.isfile() and _holds_fields(member.name, member.size)):
                    file = archive.extractfile(member) if reads_images or not is_image else None
                    yield member, file.read(MAX_RECORD_BYTES + 1) if file else b""
            # tarfile takes a cut or a damaged header for the end, which in a whole file is a block of zeros.
            assert archive.fileobj
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it is cut short")
            while archive.fileobj.read(2**20):  # A compressed file's checksum lies at its end.
                pass
    except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path} is a damaged tar file ({reason(error)}). Download it again.") from None
