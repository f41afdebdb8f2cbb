"""Against moto's S3 server, on loopback, with made-up keys."""

import io
import os
import threading
import traceback

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import loader as ds
from loader._formats.storage import retries
from tests.formats.corpora import tar_bytes

KEYS = {"key": "made-up-key", "secret": "made-up-secret"}


class Store:
    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.faults, self.requests = [], 0
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        url = f"http://127.0.0.1:{self.server.port}"
        # One attempt in botocore, so that a test's faults reach the loader.
        self.options = {**KEYS, "endpoint_url": url, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
        self.client = boto3.Session(*KEYS.values(), region_name="us-east-1").client("s3", endpoint_url=url)

    def put(self, name, data):
        self.client.put_object(Bucket="corpus", Key=name, Body=data)

    def _answer(self, environment, respond):
        self.requests += 1
        if not self.faults:
            return self._moto(environment, respond)
        respond(self.faults.pop(), [("Content-Length", "0")])
        return []


@pytest.fixture(scope="module")
def store():
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")
        ]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setattr(retries, "FIRST_PAUSE", 0.0001)
        store = Store()
        threading.Thread(target=store.server.serve_forever, args=[0.01], daemon=True).start()
        store.client.create_bucket(Bucket="corpus")
        for number in range(2):
            pq.write_table(pa.table({"n": range(number * 50, number * 50 + 50)}), file := io.BytesIO(), 25)
            store.put(f"rows/{number}.parquet", file.getvalue())
        store.put("rows/_SUCCESS", b"")
        store.put("a.tar", tar_bytes([("1.txt", b"one")]))
        yield store
        store.server.shutdown()


def test_a_pattern_in_workers_and_then_from_the_cache(store, tmp_path):
    data = ds.read_parquet("s3://corpus/rows/*", storage_options=store.options, cache_dir=tmp_path)
    assert [row["n"] for row in data.iterator(1, num_workers=2)] == list(range(100))
    before = store.requests
    assert len(list(data.iterator(1, num_workers=0))) == 100 and store.requests == before


def test_passing_faults_are_retried(store):
    store.faults += ["500 Internal Server Error", "429 Too Many Requests"]
    data = ds.read_tar("s3://corpus/a.tar", storage_options=store.options)
    store.faults += ["503 Service Unavailable", "502 Bad Gateway"]
    assert list(data.iterator(1, num_workers=0)) == [{"__key__": "1", "txt": b"one"}] and not store.faults


def test_a_folder_and_one_request_for_each_range(store):
    data, before = ds.read_parquet("s3://corpus/rows", storage_options=store.options), store.requests
    assert [row["n"] for row in data.iterator(1, num_workers=0)] == list(range(100))
    assert store.requests - before <= 4 + 4  # the row groups, and each footer once or twice


def test_a_listing_that_fails_is_an_error(store):
    store.faults.append("403 Forbidden")
    with pytest.raises(OSError, match="403 Forbidden"):
        ds.read_parquet("s3://corpus/*/*.parquet", storage_options=store.options)


def test_a_signed_url(store):
    url = store.client.generate_presigned_url("get_object", {"Bucket": "corpus", "Key": "a.tar"})
    assert list(ds.read_tar(url).iterator(1, num_workers=0)) == [{"__key__": "1", "txt": b"one"}]


@pytest.mark.parametrize(
    ("name", "faults", "message"),
    [
        ("b.tar", [], "404 Not Found"),
        ("a.tar", ["403 Forbidden"], "403 Forbidden"),
    ],
)
def test_a_refusal_fails_at_once(store, name, faults, message):
    store.faults, before = faults, store.requests
    with pytest.raises(OSError, match=f"s3://corpus/{name}: {message}") as caught:
        ds.read_tar(f"s3://corpus/{name}", storage_options=store.options)
    assert store.requests - before <= 2
    assert "made-up" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("new", [b'{"n": 2}\n', b""])
def test_an_object_that_changes_is_an_error(store, new):
    store.put("a.jsonl", b'{"n": 1}\n')
    data = ds.read_jsonl("s3://corpus/a.js*", storage_options=store.options)
    store.put("a.jsonl", new)
    with pytest.raises(ds.DatasetError, match=r"s3://corpus/a\.jsonl has changed while in use"):
        list(data.iterator(1, num_workers=0))
