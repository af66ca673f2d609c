"""No forecast is confidently wrong."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest

from tests.layouts import write_csv
from tests.promises.user import by_prefix, cycles, numbered

pytestmark = pytest.mark.acceptance

NAMES = numbered(train=6, val=2)
STEP_SEC = 3.2
FOLDER = ("folder", "data.root=videos", "shards.workers=1", "tasks=boundary_free", "pretrain.method=none")
FOLDER += ("encoder.name=conv", "encoder.weights=null", "probe.futures=20", "probe.tuning_windows=20")


@pytest.fixture(scope="module")
def procedure(new_user):
    """A run on thirty steps that are always done in the same order."""
    user = new_user()
    names = numbered(train=3, val=1)
    user.film(dict.fromkeys(names, range(30)), STEP_SEC, split=by_prefix(names))
    return user, user.mvp("run", *FOLDER, "protocol.horizon=8")


def forecast_during(step, user, run):
    return user.mvp("forecast", run.data["run"], "videos/val0.mp4", "--at", (step + 0.9) * STEP_SEC).data


def test_a_forecast_late_in_a_procedure_is_right(procedure):
    found = forecast_during(24, *procedure)
    verb = max(found["verbs"], key=lambda row: row["next_probability"])
    assert verb["name"] == "do25", f"after do24 comes {verb['name']}, with probability {verb['next_probability']:.2f}"
    assert found["sequences"][0][0] == "do25 part25"


def test_moments_are_scored_to_the_end_of_each_video(procedure):
    moments = procedure[1].scores("map_mean", "examples")["none"]
    assert moments >= 29, f"{moments} moments are scored in a video of 30 steps"


def test_the_end_of_a_procedure_is_forecast(procedure):
    assert forecast_during(29, *procedure)["sequences"][0][0] == "(end)"


def test_a_short_procedure_needs_no_special_horizons(user):
    user.film(dict.fromkeys(NAMES, range(4)), STEP_SEC, split=by_prefix(NAMES))
    reply = user.mvp("run", *FOLDER)
    assert "metrics" in reply.data, reply.notes


def test_labels_can_be_single_names(user):
    user.film(cycles(NAMES))
    rows = [[f"{name}.mp4", 2 * at, 2 * at + 2, f"step {at}"] for name in NAMES for at in range(8)]
    write_csv(user.videos / "labels.csv", "video,start,end,label", rows)
    reply = user.mvp("run", "tiny.yaml", "tasks=boundary_free", "pretrain.method=none", check=False)
    assert reply.status == 0, reply.data["error"]
    forecast = user.mvp("forecast", reply.data["run"], "videos/val0.mp4", "--at", 5).data
    assert forecast["sequences"][0][0] in {row[3] for row in rows}


MODEL, COMMIT = "some/model", "0" * 40
SUMMARIES = ["open box", "shut box", "open door"]


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    from transformers import BertConfig, BertModel

    folder = tmp_path_factory.mktemp("model")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "open", "shut", "box", "door"]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words))
    (folder / "tokenizer_config.json").write_text("{}")
    return folder


@pytest.fixture(scope="module")
def hub(text_model):
    """The address of a stand-in for the Hugging Face hub, which has that one model."""
    files = {path.name: path.read_bytes() for path in text_model.iterdir()}
    tree = [{"type": "file", "path": n, "size": len(b), "oid": hashlib.sha1(b).hexdigest()} for n, b in files.items()]
    about = {"id": MODEL, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = urlsplit(self.path).path
            listing = json.dumps(tree if "/tree/" in path else about).encode()
            body = listing if path.startswith("/api/") else files.get(path.rpartition("/")[2], b"")
            self.send_response(200 if body else 404)
            headers = {"Content-Length": len(body), "ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": COMMIT}
            for name, value in (headers | ({} if body else {"X-Error-Code": "EntryNotFound"})).items():
                self.send_header(name, str(value))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def with_half_a_cache(user, text_model, hub):
    """Runs a command on summaries, with the cache that `AutoModel.from_pretrained` leaves: it has no tokenizer."""
    cache = user.folder / "hub"
    repository = cache / f"models--{MODEL.replace('/', '--')}"
    shutil.copytree(text_model, repository / "snapshots" / COMMIT, ignore=shutil.ignore_patterns("vocab*", "token*"))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    environment = {"HF_HOME": str(user.folder), "HF_HUB_CACHE": str(cache), "HF_ENDPOINT": hub, "HF_HUB_OFFLINE": "0"}
    environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    words = ("tiny.yaml", "tasks=summary", "pretrain.method=none", f"probe.text_model={MODEL}")
    return lambda command: user.mvp(command, *words, environment=environment)


def test_summaries_of_one_length_get_different_vectors_from_a_half_filled_cache(user, with_half_a_cache):
    summaries = {name: SUMMARIES[number % 3] for number, name in enumerate(NAMES)}
    user.film(cycles(NAMES), split=by_prefix(NAMES), summary=summaries)
    with_half_a_cache("run")
    (path,) = user.workspace.glob("artifacts/text/*/vectors.npy")
    distinct = len(np.unique(np.load(path).round(4), axis=0))
    assert distinct == len(SUMMARIES), f"{len(SUMMARIES)} different summaries have {distinct} different vectors"


def test_fetch_completes_a_half_filled_cache(user, text_model, with_half_a_cache):
    folder = user.folder / with_half_a_cache("fetch").data["models"][MODEL]
    missing = [path.name for path in sorted(text_model.iterdir()) if not (folder / path.name).exists()]
    assert not missing, f"still missing: {missing}"
