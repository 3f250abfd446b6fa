"""Finds the files of a model on the Hugging Face Hub or in a folder, and the names of ImageNet's classes."""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...base.errors import UserError, reason
from ...classes.matching import wordnet_ids

PREFIX = "hf:"
CONFIG, PREPROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
SHARD_INDEX = f"{WEIGHTS}.index.json"
_WHOLE_PROCESSOR = "processor_config.json"  # Transformers 5 saves the image processor of CLIP or SigLIP within it.
_WITH_IMAGENET_NAMES = f"{PREFIX}google/vit-base-patch16-224"


def is_on_hub(source: str) -> bool:
    return source.startswith(PREFIX) and not os.path.exists(source)


def commit_of(source: str) -> str:
    """The commit that the revision names now, or the cached one when offline.

    A branch may move between two downloads.
    """
    return Path(fetch(source, CONFIG)).parent.name if is_on_hub(source) else ""  # snapshots/COMMIT/config.json


def fetch(source: str, name: str, commit: str = "") -> str:
    """The local path of one file of `hf:OWNER/NAME[@REVISION]`, or of a folder."""
    if not is_on_hub(source):
        if not os.path.isfile(path := os.path.join(source, name)):
            raise UserError(f"{source} has no {name}. {_advice(name)}")
        return path
    import huggingface_hub.errors

    repository, _, revision = source.removeprefix(PREFIX).partition("@")
    try:
        return huggingface_hub.hf_hub_download(repository, name, revision=commit or revision or None)
    except huggingface_hub.errors.GatedRepoError:
        raise UserError(
            f"{source} is gated. Accept its terms at https://huggingface.co/{repository}, and log in with "
            "`hf auth login` or HF_TOKEN."
        ) from None
    except Exception as error:  # The hub's client passes on those of its HTTP library, which has changed over time.
        converted = f" If a pull request on the Hub converts them, name it as {PREFIX}{repository}@refs/pr/N."
        raise UserError(
            f"Cannot get {name} of {source}: {reason(error)}. Check the name and the network; a private model needs "
            f"HF_TOKEN. {_advice(name)}{converted if name == WEIGHTS else ''}"
        ) from None


def read_json(source: str, name: str, commit: str = "") -> dict[str, Any]:
    path = fetch(source, name, commit)
    try:
        return dict(json.loads(Path(path).read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object: {error}. Download it again.") from None


def first_present(source: str, names: Sequence[str], commit: str = "") -> str:
    """If there is none of these files, the error is that of the first."""
    errors = []
    for name in names:
        try:
            fetch(source, name, commit)
            return name
        except UserError as error:
            errors.append(error)
    raise errors[0]


def read_processor(source: str, commit: str = "") -> dict[str, Any]:
    name = first_present(source, [PREPROCESSOR, _WHOLE_PROCESSOR], commit)
    within = read_json(source, name, commit).get("image_processor") if name == _WHOLE_PROCESSOR else None
    return dict(within or read_json(source, PREPROCESSOR, commit))


def imagenet_names(may_download: bool) -> list[str]:
    """timm's files do not name the classes. Words come from another model on the Hub, else WordNet's ids from TFDS."""
    if may_download:
        with contextlib.suppress(UserError):
            words = read_json(_WITH_IMAGENET_NAMES, CONFIG)["id2label"]
            return [words[number] for number in sorted(words, key=int)]
    return wordnet_ids()


def _advice(name: str) -> str:
    pickles = "; .bin and .pth files are pickles, which evenstep does not open" if name == WEIGHTS else ""
    return f"A model is {CONFIG} and {WEIGHTS} or its shards, with {PREPROCESSOR} unless it is timm's{pickles}."
