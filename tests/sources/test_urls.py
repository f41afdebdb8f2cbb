import email.utils
import gzip
import itertools
import json
import logging
import os
import time
import traceback

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader as ds
from benchmarks.storage_server import FAULTS, StorageServer
from loader._formats.corpus import Position
from loader._formats.parquet.corpus import ParquetCorpus
from loader._formats.records import tfrecord
from loader._formats.storage import clients, locations, read_ahead, remote_file, retries
from loader._formats.storage.file_version import FileChangedError
from loader._formats.storage.options import Storage
from loader._formats.tar.corpus import TarCorpus
from loader._formats.text.line_corpus import JsonLinesCorpus
from tests.formats.corpora import find_corpus_files, parts_of, read_all, tar_bytes, written
from tests.formats.examples import example, strings

CHUNK = 1 << 18
READERS = {
    "parquet": ds.read_parquet,
    "jsonl": ds.read_jsonl,
    "jsonl.gz": ds.read_jsonl,
    "tar": ds.read_tar,
    "tar.gz": ds.read_tar,
    "txt": lambda files, **options: ds.TextFileDataset(files, shuffle=False, **options),
    "csv": lambda files, **options: ds.CSVDataset(files, shuffle=False, **options),
    "tfrecord": lambda files, **options: ds.TFRecordDataset(files, shuffle=False, **options),
    "tfrecord.gz": lambda files, **options: ds.TFRecordDataset(
        files, shuffle=False, compression_type="GZIP", **options
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    for number in range(2):
        texts = [rng.bytes(5000).hex() for _ in range(150)]
        contents = {
            "jsonl": "".join(json.dumps({"text": text}) + "\n" for text in texts).encode(),
            "tar": tar_bytes([(f"{n}.txt", text.encode()) for n, text in enumerate(texts)]),
            "txt": "\n".join(texts).encode(),
            "csv": "\n".join(["text", *texts]).encode(),
            "tfrecord": b"".join(tfrecord.frame(example(text=strings(text.encode()))) for text in texts),
        }
        for kind, data in contents.items():
            (folder / f"{number}.{kind}").write_bytes(data)
            (folder / f"{number}.{kind}.gz").write_bytes(gzip.compress(data, 1))
        table = pa.table({"text": texts, "n": range(150)})
        pq.write_table(table, folder / f"{number}.parquet", row_group_size=50, write_statistics=False)
    return folder


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.0001)
    for module in (read_ahead, remote_file):
        monkeypatch.setattr(module, "CHUNK_BYTES", CHUNK)
    with StorageServer(folder) as server:
        yield server


def plain(rows):
    return [{key: np.asarray(value).tobytes() for key, value in row.items()} for row in rows]


def rows_of(data, num_workers=0):
    return plain(data.iterator(1, num_workers=num_workers))


def sent(server):
    return sum(request.sent for request in server.requests)


def failing(*faults):
    """The first requests fail in these ways."""
    waiting = list(faults)[::-1]
    return lambda target: waiting.pop() if waiting else None


def contents(file):
    with file.open([(0, file.size)]) as source:
        return source.read(1 << 24)


@pytest.mark.parametrize("kind", READERS)
def test_every_reader_gives_the_local_rows_in_spite_of_faults(server, folder, kind):
    faults = itertools.cycle([each for fault in FAULTS for each in (fault, None)])
    server.fault = lambda target: next(faults)
    expected = rows_of(READERS[kind](folder / f"*.{kind}"))
    assert len(expected) == 300
    assert rows_of(READERS[kind](f"{server.url}/{{0..1}}.{kind}"), 2) == expected


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "jsonl.gz", "tar"])
def test_workers_fetch_each_byte_about_once_on_connections_of_their_own(server, folder, kind):
    with parts_of(2 * CHUNK):
        data = READERS[kind](f"{server.url}/*.{kind}").shuffle(seed=1)
        size = sum(path.stat().st_size for path in folder.glob(f"*.{kind}"))
        assert sent(server) < 140_000
        ports, server.requests = {request.port for request in server.requests}, []
        assert rows_of(data, 2) == rows_of(READERS[kind](folder / f"*.{kind}").shuffle(seed=1))
    assert 0.99 * size < sent(server) < 1.06 * size
    assert not ports & {request.port for request in server.requests}


def test_only_the_columns_asked_for_are_fetched(server):
    data = ds.read_parquet(f"{server.url}/0.parquet", ["n"])
    server.requests.clear()
    assert len(rows_of(data)) == 150 and sent(server) < 5000


@pytest.mark.parametrize(
    ("kind", "corpus_of"),
    [
        ("parquet", lambda files: ParquetCorpus(files, None)),
        ("jsonl", lambda files: JsonLinesCorpus(files, None)),
        ("tar", TarCorpus),
    ],
)
def test_what_was_prefetched_is_not_asked_for_again(server, folder, kind, corpus_of):
    corpus = corpus_of(find_corpus_files(f"{server.url}/0.{kind}"))
    assert corpus.checksums == corpus_of(find_corpus_files(folder / f"0.{kind}")).checksums
    server.requests.clear()
    corpus.prefetch(0, Position())
    deadline = time.monotonic() + 30
    while len(server.requests) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert len(read_all(corpus)) == 150
    starts = [request.start for request in server.requests]
    assert len(starts) == len(set(starts))


def test_a_state_moves_between_a_server_and_a_local_copy(server, folder):
    expected = rows_of(ds.read_tar(folder / "*.tar").shuffle(seed=3))
    first = (
        ds.read_tar(f"{server.url}/{{0,1}}.tar?signature=SECRET").shuffle(seed=3).iterator(1, num_workers=0)
    )
    head, state = plain(itertools.islice(first, 100)), json.dumps(first.state_dict())
    second = ds.read_tar(folder / "*.tar").shuffle(seed=3).iterator(1, num_workers=0)
    second.load_state_dict(json.loads(state))
    assert head + plain(second) == expected and "SECRET" not in state


@pytest.mark.parametrize("fault", ["short", "stall"])
def test_a_body_that_stops_goes_on_from_there(server, folder, monkeypatch, fault):
    (file,) = find_corpus_files(f"{server.url}/0.tar")
    monkeypatch.setattr(clients, "SILENT_SECONDS", 1)
    server.fault, server.requests, server.delay = failing(fault), [], 0.3
    assert file.read([100_000], [1000]) == [(folder / "0.tar").read_bytes()[1000:101_000]]
    assert [request.start for request in server.requests] == [1000, 51_000]


def test_attempts_go_on_until_the_deadline(server, folder):
    (file,) = find_corpus_files(f"{server.url}/0.tar")
    server.fault, server.delay = failing(*[503] * 6, "short", *[503] * 6), 0.02
    assert file.read([9000], [1000]) == [(folder / "0.tar").read_bytes()[1000:10_000]]
    server.fault, server.delay = failing(*[503] * 12), 0
    assert len(file.read([9000], [1000])[0]) == 9000
    (file,) = find_corpus_files(f"{server.url}/0.tar", Storage({"retry_minutes": 0.005}))
    server.fault = lambda target: 503
    with pytest.raises(OSError, match=rf"{server.url}/0.tar, after \d+ attempts: 503 Service Unavailable"):
        file.read([9000], [1000])


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(server, as_date):
    began = time.monotonic()
    pause = email.utils.formatdate(time.time() + 2, usegmt=True) if as_date else 1
    server.fault, server.error_headers = failing(429), {"Retry-After": pause}
    find_corpus_files(f"{server.url}/0.tar")
    assert time.monotonic() - began >= 1


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refusal_fails_at_once(server, status):
    server.fault = lambda target: status
    with pytest.raises(OSError, match=f"{server.url}/0.tar: {status} "):
        ds.read_tar(f"{server.url}/0.tar")
    assert len(server.requests) == 1


@pytest.mark.parametrize("kind", ["parquet", "jsonl.gz", "tar", "txt", "tfrecord"])
@pytest.mark.parametrize("fault", [403, "reset"])
def test_no_error_mode_skips_a_failure_and_no_secret_is_told(server, monkeypatch, caplog, kind, fault):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(locations, "MOST_BYTES_IN_MEMORY", 0)
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.SKIP)
    url = f"{server.url.replace('//', '//me:SECRET1@')}/0.{kind}?signature=SECRET2%2F%3D"
    data = READERS[kind](url, storage_options={"headers": {"X-Token": "SECRET3"}, "retry_minutes": 0.003})
    if kind == "tfrecord":
        assert len(data) == 150 and data.get_col_names() == ["text"]
    request = server.requests[0]
    assert request.target.endswith("=SECRET2%2F%3D") and {"X-Token", "Authorization"} <= set(request.headers)
    server.fault = lambda target: fault
    with pytest.raises(ds.DatasetError, match=f"Cannot read {server.url}/0.{kind}") as caught:
        rows_of(data)
    told = [*traceback.format_exception(caught.value), caplog.text, repr(data), data.explain()]
    assert "SECRET" not in "".join(told) + str(getattr(data, "dataset_files", ""))


@pytest.mark.parametrize(("sends_etag", "size"), [(True, 9000), (False, 9001), (False, 10)])
def test_an_object_that_changes_is_an_error(tmp_path, sends_etag, size):
    with StorageServer(tmp_path) as server:
        server.sends_etag = sends_etag
        os.utime(written(tmp_path / "a", b"a" * 9000), (1, 1))
        (file,) = find_corpus_files(f"{server.url}/a")
        written(tmp_path / "a", b"b" * size)
        with pytest.raises(FileChangedError, match=f"{server.url}/a has changed while in use"):
            file.read([10], [5000])


@pytest.mark.parametrize("sends_length", [True, False])
@pytest.mark.parametrize("kind", READERS)
def test_a_server_without_ranges(server, folder, tmp_path, monkeypatch, kind, sends_length):
    monkeypatch.setattr(locations, "MOST_BYTES_IN_MEMORY", 0)
    server.sends_ranges, server.sends_length = False, sends_length
    url, options = f"{server.url}/0.{kind}", {}
    if kind in ("parquet", "txt", "csv", "tfrecord"):
        with pytest.raises((OSError, ds.DatasetError), match=r"does not send ranges.*Pass a cache_dir"):
            rows_of(READERS[kind](url))
        options = {"cache_dir": tmp_path}
    server.fault = failing(None, "short", 500)
    assert rows_of(READERS[kind](url, **options)) == rows_of(READERS[kind](folder / f"0.{kind}"))


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "tar", "tar.gz", "txt", "tfrecord", "tfrecord.gz"])
def test_with_a_cache_the_second_epoch_makes_no_request(server, folder, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(locations, "MOST_BYTES_IN_MEMORY", 0)
    expected = rows_of(READERS[kind](folder / f"*.{kind}"))
    data = READERS[kind](f"{server.url}/*.{kind}?sig=SECRET".replace("*", "{0,1}"), cache_dir=tmp_path)
    assert rows_of(data, 2) == expected
    server.requests.clear()
    assert rows_of(data) == expected and not server.requests
    assert not any(b"SECRET" in path.read_bytes() + bytes(path) for path in tmp_path.iterdir())


def test_a_cache_never_gives_an_older_version_or_a_cut_entry(tmp_path):
    storage = Storage(cache_dir=tmp_path / "cache")
    with StorageServer(tmp_path) as server:
        for moment, data in enumerate([b"a" * 9000, b"a" * 8999 + b"b"]):
            os.utime(written(tmp_path / "a", data), (moment, moment))
            assert contents(file := find_corpus_files(f"{server.url}/a", storage)[0]) == data
        for entry in (tmp_path / "cache").glob("*-9000"):
            os.truncate(entry, 100)
        assert contents(file) == data


def test_a_small_cache_saves_its_share_in_each_epoch(server, folder, tmp_path):
    data = ds.read_tar(f"{server.url}/0.tar", cache_dir=tmp_path, cache_limit=3 * CHUNK)
    expected = rows_of(data)
    server.requests.clear()
    assert rows_of(data) == expected
    assert sent(server) <= (folder / "0.tar").stat().st_size - 2 * CHUNK
    assert sum(path.stat().st_size for path in tmp_path.glob("*-*-*")) <= 3 * CHUNK


def test_small_text_files_are_fetched_once_and_large_ones_by_row(server, folder, monkeypatch):
    data = ds.TextFileDataset(f"{server.url}/0.txt")
    server.requests.clear()
    assert len(rows_of(data)) == 150 and not server.requests
    monkeypatch.setattr(locations, "MOST_BYTES_IN_MEMORY", 0)
    data = ds.TextFileDataset(f"{server.url}/0.txt").batch(50)
    server.requests.clear()
    texts = [text for batch in data.iterator(1, num_workers=0) for text in batch["text"]]
    assert sorted(texts) == sorted((folder / "0.txt").read_text().split())
    assert sent(server) == (folder / "0.txt").stat().st_size


def test_spawned_workers_and_empty_objects(tmp_path):
    written(tmp_path / "a b.jsonl", b'{"n": 1}')
    written(tmp_path / "empty.jsonl", b"")
    ds.config.set_multiprocessing_start_method("spawn")
    with StorageServer(tmp_path) as server:
        with pytest.raises(ValueError, match=r"empty\.jsonl' is empty"):
            ds.read_jsonl(f"{server.url}/empty.jsonl")
        data = ds.read_jsonl(f"{server.url}/a b.jsonl", cache_dir=tmp_path / "c")
        assert list(data.iterator(1, num_workers=1)) == [{"n": 1}]


def answering_once(server, monkeypatch, status, headers, body=b""):
    """The next request gets this answer."""
    handler, due = server.RequestHandlerClass, [True]
    usual = handler.do_GET

    def answer(self):
        if not (due and due.pop()):
            return usual(self)
        self._answer(status, {"Connection": "close", **headers})
        self.wfile.write(body)

    monkeypatch.setattr(handler, "do_GET", answer)


@pytest.mark.parametrize("headers", [{}, {"Content-Length": 12}])
@pytest.mark.parametrize("sends_proof", [True, False])
def test_a_proxys_page_is_not_data_and_is_not_kept(
    server, folder, tmp_path, monkeypatch, headers, sends_proof
):
    server.sends_etag = server.sends_ranges = server.sends_length = sends_proof
    data = ds.read_tar(f"{server.url}/0.tar", cache_dir=tmp_path)
    answering_once(server, monkeypatch, 200, headers, b"<html>Later\n")
    assert rows_of(data) == rows_of(data) == rows_of(ds.read_tar(folder / "0.tar"))


def test_a_file_system_of_buffered_files_is_asked_for_no_more_than_the_range():
    data, sizes = bytes(1 << 20), []

    class File(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            sizes.append(end - start)
            return data[start:end]

    class Store(fsspec.AbstractFileSystem):
        protocol = "buffered"

        def info(self, path, **_):
            return {"name": path, "size": len(data), "type": "file"}

        def _open(self, path, mode="rb", **options):
            return File(self, path, mode, **options)

    fsspec.register_implementation("buffered", Store)
    (file,) = find_corpus_files("buffered://corpus/a")
    assert file.read([10], [5]) == [bytes(10)] and sizes == [10]


def test_a_signed_redirect_is_followed_unchanged(server, monkeypatch):
    signed = "/0.tar?name=a%3B%20b%2A%27&Signature=x"
    answering_once(server, monkeypatch, 302, {"Location": signed, "Content-Length": 0})
    find_corpus_files(f"{server.url}/elsewhere")
    assert [request.target for request in server.requests] == [signed]


def test_blocks_do_not_depend_on_whether_ranges_are_sent(server, folder):
    with parts_of(CHUNK):
        local = JsonLinesCorpus(find_corpus_files(folder / "0.jsonl"), None)
        server.sends_ranges = False
        served = JsonLinesCorpus(find_corpus_files(f"{server.url}/0.jsonl"), None)
        assert (served.sizes.tolist(), served.checksums) == (local.sizes.tolist(), local.checksums)
        assert len(local.sizes) > 1 and read_all(served) == read_all(local)


def test_a_url_that_is_signed_anew_is_found_in_the_cache(server, tmp_path):
    expected = rows_of(ds.read_tar(f"{server.url}/0.tar?v=1&X-Amz-Signature=a", cache_dir=tmp_path))
    data = ds.read_tar(f"{server.url}/0.tar?v=1&X-Amz-Signature=b", cache_dir=tmp_path)
    server.requests.clear()
    assert rows_of(data) == expected and not server.requests


@pytest.mark.parametrize("is_cached", [False, True])
def test_many_open_reads_ask_for_little_at_once(server, folder, tmp_path, monkeypatch, is_cached):
    monkeypatch.setattr(read_ahead, "_SHARED_BYTES", 0)
    (file,) = find_corpus_files(f"{server.url}/0.tar", Storage(cache_dir=tmp_path if is_cached else None))
    assert contents(file) == (folder / "0.tar").read_bytes()
    assert max(request.sent for request in server.requests) == (CHUNK if is_cached else CHUNK // 2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"storage_options": "SECRET"}, TypeError, "must be a dict, got a str.$"),
        ({"cache_limit": 10}, ValueError, "needs a cache_dir"),
        ({"cache_limit": "1GB", "cache_dir": "."}, TypeError, "cache_limit"),
        ({"cache_dir": f"{__file__}/a"}, ValueError, "cannot make the folder"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        ds.read_tar(__file__, **options)
