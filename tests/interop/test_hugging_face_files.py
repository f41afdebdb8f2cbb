"""Folders from `save_to_disk`, and `hf://` against a mock of the Hub on loopback."""

import json

import datasets

import loader as ds
from benchmarks.storage_server import StorageServer


def test_a_folder_from_save_to_disk_without_the_caches_that_map_leaves(tmp_path):
    rows = [{"n": n, "text": str(n)} for n in range(20)]
    datasets.Dataset.from_list(rows).save_to_disk(tmp_path, num_shards=2)
    datasets.load_from_disk(tmp_path).map(lambda row: {"n": -1})
    assert list(tmp_path.glob("cache-*")) and list(ds.read_arrow(tmp_path).iterator(1, num_workers=0)) == rows


def test_the_hub_is_listed_once_and_each_byte_is_fetched_about_once(tmp_path, monkeypatch):
    data = (json.dumps({"text": "x" * 1000}) + "\n").encode() * 9000
    listing = [{"type": "file", "path": "a.jsonl", "size": len(data), "oid": "1"}]
    answers = {"/api/datasets/org/set": {"id": "org/set"}, "/api/datasets/org/set/tree/main": listing}
    (folder := tmp_path / "datasets/org/set/resolve/main").mkdir(parents=True)
    (folder / "a.jsonl").write_bytes(data)
    with StorageServer(tmp_path) as server:
        usual, api_calls = server.RequestHandlerClass.do_GET, []

        def answer(self):
            if (path := self.path.partition("?")[0]) not in answers:
                return usual(self)
            api_calls.append(path)
            body = json.dumps(answers[path]).encode()
            self._answer(200, {"Content-Length": len(body)})
            self.wfile.write(body)

        monkeypatch.setattr(server.RequestHandlerClass, "do_GET", answer)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        options = {"endpoint": server.url, "token": "made-up"}
        corpus = ds.read_jsonl("hf://datasets/org/set/*.jsonl", storage_options=options)
        assert sum(1 for _ in corpus.iterator(1, num_workers=2)) == 9000
    assert sum("/tree/" in path for path in api_calls) == 1 and len(api_calls) <= 5  # not one for each range
    assert sum(request.sent for request in server.requests) < 1.05 * len(data)
    assert {request.headers["authorization"] for request in server.requests} == {"Bearer made-up"}
