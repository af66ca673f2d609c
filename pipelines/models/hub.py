"""Pretrained models: a local folder or file, or a name on the Hugging Face hub."""

import json
import logging
from pathlib import Path

from mvp.config import SettingsError
from mvp.hub_client import hub_client
from pipelines.store.artifacts import Store
from pipelines.store.files import digest
from pipelines.store.sources import file_checksum

PATTERNS = ["*.json", "*.txt", "*.model", "*.safetensors"]  # no code and no pickles
# A model needs one file of each group, unless its repository has none. Without them, transformers carries on with an
# empty vocabulary, and pictures get the wrong mean and spread.
TOKENIZER = [["tokenizer_config.json"], ["tokenizer.json", "vocab.txt", "vocab.json", "spiece.model"]]
PREPROCESSOR = [["preprocessor_config.json", "video_preprocessor_config.json"]]

log = logging.getLogger(__name__)


def local_model(name: str, fetch_command: str) -> Path:
    """Where a model lies on this machine. The network is used only when some of it is not here yet."""
    if Path(name).is_absolute() and Path(name).exists():
        return _with_tokenizer(name, Path(name))

    from huggingface_hub import try_to_load_from_cache

    folder = None
    try:
        config = try_to_load_from_cache(name, "config.json")
        folder = Path(config).parent if isinstance(config, str) else None
        if folder is None or not _has_weights(folder) or _lacking(name, folder):
            folder = _download(name)
    except Exception as error:  # the hub client's errors share no base class
        state = "is only partly in the Hugging Face cache" if folder else "is not a local path"
        raise SettingsError(
            f"The model {name} {state} and could not be downloaded ({str(error).splitlines()[0]}). "
            f"Check the name, or run `{fetch_command}` on a machine with a network and the same HF_HOME."
        ) from error
    if not _has_weights(folder):
        raise SettingsError(f"The model {name} has no safetensors weights. Convert it and give its folder.")
    return _with_tokenizer(name, folder)


def _download(name: str) -> Path:
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    log.info("Downloading %s", name)
    folder = Path(hub_client().snapshot_download(name, allow_patterns=PATTERNS, ignore_patterns=["*/*"]))
    # Offline, the call above may return an incomplete folder. Asking for each missing file by name fails in that case.
    # Online, it makes the cache remember which files the repository does not have.
    for file in [*_lacking(name, folder), *_weight_files(folder)]:
        try:
            hub_client().hf_hub_download(name, file)
        except LocalEntryNotFoundError:
            raise
        except EntryNotFoundError:
            continue
    return folder


def _lacking(name: str, folder: Path) -> list[str]:
    """The files to ask the hub for, besides the weights."""
    from huggingface_hub import try_to_load_from_cache

    groups = TOKENIZER if _reads_text(folder) else PREPROCESSOR
    absent = [file for group in groups if not any((folder / file).exists() for file in group) for file in group]
    return [file for file in absent if try_to_load_from_cache(name, file) is None]  # None: never asked for


def _weight_files(folder: Path) -> list[str]:
    index = folder / "model.safetensors.index.json"
    if index.exists():
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    return [file.name for file in folder.glob("*.safetensors")] or ["model.safetensors"]


def _has_weights(folder: Path) -> bool:
    return all((folder / file).exists() for file in _weight_files(folder))


def _reads_text(folder: Path) -> bool:
    try:
        return "vocab_size" in json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError):  # whoever loads it says what is wrong
        return False


def _with_tokenizer(name: str, folder: Path) -> Path:
    vocabularies = [*TOKENIZER[1], "*.model"]
    if _reads_text(folder) and not any(any(folder.glob(pattern)) for pattern in vocabularies):
        raise SettingsError(
            f"The text model {name} has no tokenizer.json or other vocabulary. "
            "Save its tokenizer beside it with `save_pretrained`, or name another model."
        )
    return folder


def model_content(store: Store, path: Path) -> str:
    files = [path] if path.is_file() else sorted(file for pattern in PATTERNS for file in path.glob(pattern))
    return digest([file_checksum(store, file) for file in files])
