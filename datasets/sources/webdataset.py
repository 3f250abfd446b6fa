"""Reads WebDataset shards, as tar files or unpacked: files whose names agree up to the first dot form one sample."""

import functools
import json
import lzma
import os
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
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
_TAR_ERRORS = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError)
_TEXT_SUFFIXES = ("cls", "cls2", "class", "label", "index", "id", "txt", "text")


class _Member(NamedTuple):
    name: str
    origin: Origin | None  # If it is an image.
    size: int
    read: Callable[[], bytes]  # Valid only until the next member.


class _Sample(NamedTuple):
    key: str
    images: dict[str, _Member]  # By suffix.
    fields: dict[str, Any]
    faults: list[str]


def read_tar(path: str, settings: BuildSettings, spool: Spool, is_packed: bool) -> Listing:
    return _list_samples(path, _tar_members(path, spool if is_packed else None), settings)


def read_unpacked(folder: str, settings: BuildSettings) -> Listing:
    members = (
        _Member(each.name, str(each) if IMAGE_NAME.fullmatch(each.name) else None, each.stat().st_size, each.read_bytes)
        for each in sorted(Path(folder).iterdir())
        if each.is_file()
    )
    return _list_samples(folder, members, settings)


def _list_samples(path: str, members: Iterable[_Member], settings: BuildSettings) -> Listing:
    first = (samples := _samples(members))[:SAMPLE_ROWS]
    suffixes = list(dict.fromkeys(suffix for sample in first for suffix in sample.images))
    if not suffixes:
        raise UserError(f"{path} holds no images. If it is an archive of other files, unpack it first.")
    if not (columns := columns_of([sample.fields for sample in samples])):
        raise NoLabels(
            f"{path} holds images such as {next(iter(first[0].images.values())).name}, but no .cls or .json file "
            "of the same name, as a WebDataset would. If it is an archive of folders, unpack it and give the folder."
        )
    asked = plain_name(settings.path_column)
    chosen = [suffix for suffix in suffixes if plain_name(suffix) == asked]
    if not chosen and (asked or any(len(sample.images) > 1 for sample in first)):
        flags = " or ".join(f"--path_column={suffix}" for suffix in suffixes)
        raise UserError(f"{path}: it is not clear which file of a sample is its image. Choose with {flags}.")

    def entry(number: int, sample: _Sample) -> Entry:
        images = [member for suffix, member in sample.images.items() if not chosen or suffix in chosen]
        if faults := sample.faults or [f"has {len(images)} images, not one"] * (len(images) != 1):
            return Entry(number, (), fault=f"({sample.key}) {faults[0]}")
        name = f"{os.path.basename(path)}/{os.path.normpath(images[0].name)}"
        assert images[0].origin is not None
        return Entry(number, cells_of(sample.fields, columns), name, images[0].origin)

    entries = (entry(number, sample) for number, sample in enumerate(samples, start=1))
    return Listing(path, columns, entries, f"images are the .{', .'.join(chosen or suffixes)} files", unit="sample")


def _samples(members: Iterable[_Member]) -> list[_Sample]:
    """A sample's files need not be neighbours, since a plain `tar` does not sort them."""
    samples: dict[str, _Sample] = {}
    for member in members:
        if not (match := _MEMBER.fullmatch(member.name)):
            continue
        # An image's name may hold dots of its own, as photo.rf.123.jpg does.
        key, suffix = (match[1], match[2].lower()) if ".rf." not in member.name else member.name.rsplit(".", 1)
        sample = samples.setdefault(key, _Sample(key, {}, {}, []))
        if member.origin is not None:
            if suffix in sample.images:
                sample.faults.append(f"has two files called {member.name}")
            sample.images[suffix] = member._replace(read=bytes)
        elif suffix.rpartition(".")[2] in ("json", *_TEXT_SUFFIXES) and member.size <= _LARGEST_FIELD_BYTES:
            _add_fields(sample, suffix, member.read())
    return [sample for sample in samples.values() if sample.images or "cls" in sample.fields]


def _add_fields(sample: _Sample, suffix: str, content: bytes) -> None:
    try:
        value = json.loads(content) if suffix.endswith("json") else content.decode("utf-8-sig")
    except (ValueError, RecursionError) as error:
        sample.faults.append(f"has a .{suffix} file that cannot be read: {reason(error)}")
    else:
        sample.fields.update(flattened(value) if isinstance(value, dict) else {suffix: value})


def _tar_members(path: str, spool: Spool | None) -> Iterator[_Member]:
    """The images of a compressed file can be reached only in order, so they go through the spool."""
    shard, count = functools.partial(_contents, path), 0
    for member, read in _files_in(path):
        origin: Origin | None = None
        if IMAGE_NAME.fullmatch(member.name):
            place = f"{path}/{member.name}"
            if spool:
                origin, count = SpooledImage(place, spool, shard, count), count + 1
            else:
                origin = ArchivedImage(place, path, member.offset_data, member.size)
        yield _Member(member.name, origin, member.size, read)


def _contents(path: str) -> Iterator[bytes]:
    return (read() for member, read in _files_in(path) if IMAGE_NAME.fullmatch(member.name))


def _files_in(path: str) -> Iterator[tuple[tarfile.TarInfo, Callable[[], bytes]]]:
    def read(member: tarfile.TarInfo) -> bytes:
        try:
            return archive.extractfile(member).read(MAX_RECORD_BYTES + 1)  # type: ignore[union-attr]
        except _TAR_ERRORS as error:
            raise _damaged(path, reason(error)) from None

    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.isfile():
                    yield member, functools.partial(read, member)
                elif not member.isdir() and IMAGE_NAME.fullmatch(member.name):
                    raise UserError(f"{path} holds {member.name} only as a link. Pack it again with `tar -h`.")
            # tarfile takes a cut or a damaged header for the end, which in a whole file is a block of zeros.
            assert archive.fileobj
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise _damaged(path, "it is cut short")
            while archive.fileobj.read(2**20):  # A compressed file's checksum lies at its end.
                pass
    except _TAR_ERRORS as error:
        raise _damaged(path, reason(error)) from None


def _damaged(path: str, why: str) -> UserError:
    return UserError(f"{path} is a damaged tar file ({why}). Download it again.")
