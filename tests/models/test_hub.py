"""Models from the hub, fetched by the real client from a server of our own."""

import functools
import hashlib
import http.server
import json
import signal
import threading

import pytest

import lightgrad as lg
from lightgrad.errors import UnsupportedError
from lightgrad.models import Llama
from tests.models.helpers import CHECKPOINT, IDS, assert_close, contents, tiny

HUB_ID = "owner/name"


class Repo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(path)
        if HUB_ID not in path:
            return self.answer(b"", status=404)
        kind, revision, name = [*path.partition(HUB_ID)[2].split("/")[1:], "", "", ""][:3]
        commit = revision if revision in hub.commits else hub.main
        files = hub.commits[commit]
        if kind == "resolve" and name not in files:
            return self.answer(b"", commit, 404, {"X-Error-Code": "EntryNotFound"})
        if kind == "resolve":
            return self.answer(files[name], commit)
        listing = [
            {"type": "file", "path": name, "rfilename": name, "size": len(data), "oid": sha(data)}
            for name, data in files.items()
        ]
        info = {"id": HUB_ID, "sha": commit, "siblings": listing}
        return self.answer(json.dumps(listing if kind == "tree" else info).encode())

    def do_HEAD(self):
        self.do_GET()

    def answer(self, data, commit="", status=200, headers=()):
        self.send_response(status)
        headers = {"Content-Length": len(data), "ETag": sha(data), "X-Repo-Commit": commit, **dict(headers)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass


def sha(data):
    return hashlib.sha1(data).hexdigest()


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Repo)
        self.commits, self.requests = {}, []

    def push(self, files):
        self.main = sha(repr(files).encode())
        self.commits[self.main] = files
        return self.main

    def fetched(self):
        return {path.rpartition("/")[2] for path in self.requests if "/resolve/" in path}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    client = pytest.importorskip("huggingface_hub")
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        place = {"endpoint": f"http://127.0.0.1:{hub.server_port}", "cache_dir": tmp_path / "cache"}
        for name in ("snapshot_download", "hf_hub_download"):
            monkeypatch.setattr(client, name, functools.partial(getattr(client, name), token=False, **place))
        monkeypatch.setattr(client.constants, "HF_HUB_OFFLINE", False)
        yield hub
        hub.shutdown()


def assert_is(model, expected):
    assert_close(model(lg.tensor(IDS)), expected(lg.tensor(IDS)), 0)


def test_only_what_is_needed_is_fetched_and_then_it_loads_offline(hub, sharded, monkeypatch):
    hub.push(contents(sharded) | {"modeling.py": b"", "consolidated.safetensors": b""})
    assert_is(Llama.from_pretrained(HUB_ID), tiny())
    assert hub.fetched() == set(contents(sharded))
    assert sum("/tree/" in path for path in hub.requests) == 1

    hub.requests.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert_is(Llama.from_pretrained(HUB_ID), tiny())
    assert not hub.requests


def test_a_single_file_outranks_stale_shards(hub, sharded, tmp_path):
    newer = tiny(initializer_range=0.1)
    newer.save_pretrained(tmp_path / "newer")
    hub.push(contents(sharded) | contents(tmp_path / "newer"))
    assert_is(Llama.from_pretrained(HUB_ID), newer)
    assert not [name for name in hub.fetched() if name.startswith("part")]


@pytest.mark.parametrize("shards", [["pytorch_model.bin"], ["a.bin", "b.bin"]])
def test_pytorchs_weights_serve_where_there_are_no_others(hub, base, torch, shards):
    model = Llama.from_pretrained(base)
    weights = {name: torch.tensor(x.numpy()) for name, x in model.state_dict().items()}
    weight_map = {name: shards[number % len(shards)] for number, name in enumerate(weights)}
    for shard in shards:
        torch.save({name: x for name, x in weights.items() if weight_map[name] == shard}, base / shard)
    (base / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    hub.push(contents(base))
    Llama.from_pretrained(HUB_ID)
    assert not [name for name in hub.fetched() if ".bin" in name]
    (base / "model.safetensors").unlink()
    hub.push(contents(base))
    assert_is(Llama.from_pretrained(HUB_ID), model)

    torch.save({name: torch.ones(1).expand(10**6, 10**6) for name in weights}, base / shards[0])
    with pytest.raises(lg.errors.FileFormatError, match="far larger than the file"):
        Llama.from_pretrained(base)


def test_an_adapter_keeps_to_its_bases_commit_and_loads_from_the_hub(hub, base, tmp_path):
    first = hub.push(contents(base))
    model = Llama.from_pretrained(HUB_ID).add_lora(2)
    model.model.layers[0].mlp.up_proj.lora_B.data.fill_(0.1)
    model.save_adapter(tmp_path / "adapter")
    tiny(initializer_range=0.1).save_pretrained(tmp_path / "newer")
    hub.push(contents(tmp_path / "newer"))
    loaded = Llama.from_pretrained(tmp_path / "adapter")
    assert (loaded.name_or_path, loaded.revision) == (HUB_ID, first)
    assert_is(loaded, model)

    hub.push(contents(tmp_path / "adapter") | {"adapter_model.bin": b""})
    assert_is(Llama.from_pretrained(HUB_ID), model)
    assert "adapter_model.bin" not in hub.fetched()


def test_refusals(hub, base):
    with pytest.raises(FileNotFoundError, match=r"download failed: .*404.*'owner/other'"):
        Llama.from_pretrained("owner/other")
    hub.push(contents(base) | {"config.json": b'{"model_type": "gpt2"}'})
    with pytest.raises(UnsupportedError, match="model_type='gpt2'"):
        Llama.from_pretrained(HUB_ID)
    assert "model.safetensors" not in hub.fetched()


def test_saving_into_a_snapshot_leaves_the_shared_files(hub, base, tmp_path):
    commit = hub.push(contents(base))
    model = Llama.from_pretrained(HUB_ID)
    (cache,) = (tmp_path / "cache").glob("models--*")
    blobs = contents(cache / "blobs")
    model.model.norm.weight.data += 1
    model.config.rope_theta = 5.0
    model.save_pretrained(cache / "snapshots" / commit)
    assert contents(cache / "blobs") == blobs
    assert_is(Llama.from_pretrained(cache / "snapshots" / commit), model)


def test_a_run_resumes_on_its_commit(hub, run, during_step, text_file, base, out, tmp_path):
    commit = hub.push(contents(base))
    command = ["train", text_file, "--model", HUB_ID, "--lora", 2, "--steps", 4, "--context", 8]
    assert run(*command, "--out", tmp_path / "unbroken")[0] == 0
    during_step(2, lambda: signal.raise_signal(signal.SIGINT))
    assert run(*command, "--out", out)[0] == 130

    tiny(tie_word_embeddings=True, initializer_range=0.1).save_pretrained(base)
    hub.push(contents(base))
    assert run("train", "--resume", "--out", out)[0] == 0
    assert contents(out) == contents(tmp_path / "unbroken")
    assert lg.load(out / CHECKPOINT)["options"]["commit"] == commit
    assert_is(Llama.from_pretrained(HUB_ID, revision=commit), tiny(tie_word_embeddings=True))


def test_the_commands_take_a_revision(hub, run, text_file, base, out):
    commit, expected = hub.push(contents(base)), run("eval", base, text_file)[1]
    tiny(tie_word_embeddings=True, initializer_range=0.1).save_pretrained(base)
    hub.push(contents(base))
    assert (
        run("eval", HUB_ID, text_file, "--revision", commit)[1]
        == expected
        != run("eval", HUB_ID, text_file)[1]
    )
    options = ["--revision", commit, "--lora", 2, "--lr", 0, "--steps", 1]
    assert run("train", text_file, "--model", HUB_ID, *options, "--out", out)[0] == 0
    assert run("eval", out / "adapter", text_file)[1] == expected
