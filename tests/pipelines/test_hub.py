"""A model in the Hugging Face cache counts only when all of it is there."""

import json
import selectors
import socket

import huggingface_hub
import pytest
from huggingface_hub import constants

from mvp.config import SettingsError
from mvp.hub_client import hub_client
from pipelines.models.hub import local_model
from pipelines.models.text import text_spec
from pipelines.store.artifacts import Store

COMMIT = "0" * 40
WEIGHT_MAP = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})
TEXT = {"config.json": '{"vocab_size": 9}', "model.safetensors": "", "tokenizer_config.json": "{}", "vocab.txt": "a"}
PICTURES = {
    "config.json": "{}",
    "preprocessor_config.json": "{}",
    "model.safetensors.index.json": WEIGHT_MAP,
    **dict.fromkeys(["1.safetensors", "2.safetensors"], ""),
}


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--some--model"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    (repository / "snapshots" / COMMIT).mkdir(parents=True)
    return repository / "snapshots" / COMMIT


def fill(folder, files, without=()):
    for name in files.keys() - set(without):
        (folder / name).write_text(files[name])
    return str(folder)


@pytest.mark.parametrize(
    ("files", "absent"),
    [
        (TEXT, ["tokenizer_config.json", "vocab.txt"]),
        (TEXT, ["vocab.txt"]),
        (TEXT, ["model.safetensors"]),
        (PICTURES, ["preprocessor_config.json"]),
        (PICTURES, ["2.safetensors"]),
    ],
)
def test_a_half_filled_cache_is_refused_offline_and_completed_online(snapshot, tmp_path, monkeypatch, files, absent):
    fill(snapshot, files, absent)
    stale = text_spec(Store(tmp_path / "workspace"), snapshot, ["a summary"])
    with pytest.raises(SettingsError, match=r"only partly in the Hugging Face cache.*`mvp fetch demo`"):
        local_model("some/model", "mvp fetch demo")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: fill(snapshot, files))
    assert local_model("some/model", "") == snapshot and {path.name for path in snapshot.iterdir()} == files.keys()
    assert text_spec(Store(tmp_path / "workspace"), snapshot, ["a summary"]).key != stale.key
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert local_model("some/model", "") == snapshot


def test_a_file_that_the_hub_is_known_to_lack_is_not_waited_for(snapshot):
    fill(snapshot, PICTURES, ["preprocessor_config.json"])
    lacking = snapshot.parents[1] / ".no_exist" / COMMIT
    lacking.mkdir(parents=True)
    fill(lacking, dict.fromkeys(["preprocessor_config.json", "video_preprocessor_config.json"], ""))
    assert local_model("some/model", "") == snapshot


def test_a_folder_with_a_text_model_and_no_vocabulary_is_refused(tmp_path):
    with pytest.raises(SettingsError, match=r"no tokenizer\.json"):
        local_model(fill(tmp_path, TEXT, ["vocab.txt"]), "")


def test_a_mirrors_timeout_of_decades_becomes_one_that_a_socket_can_wait_for(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    one, other = socket.socketpair()
    with one, other, selectors.DefaultSelector() as selector:
        selector.register(one, selectors.EVENT_WRITE)
        assert selector.select(hub_client().constants.HF_HUB_ETAG_TIMEOUT)
