"""The corpora. Each function that takes a folder fills it, once; delete the folder to have it made again."""

import io
import json
import random
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.model import BUILD, Unavailable
from benchmarks.workloads import _photos_opencv as plain
from benchmarks.workloads import photos as photo_folders

DATA = BUILD / "corpora"

MANUALS = Path("/usr/share/doc")
END_OF_TEXT = 50256
FILES, GROUP_ROWS = 16, 1000
GROUPS_IN_A_FILE = {"text": 4, "ids": 8}

PHOTOS, PHOTO_SHARDS = 8192, 16

SORTED_BYTES, SORTED_FILES, SORTED_GROUP_BYTES, CLASSES = 1 << 30, 32, 8 << 20, 256
LARGE_ROW, SMALL_ROW = 32 << 10, 4 << 10


def paths(folder, pattern):
    return sorted(map(str, folder.glob(pattern)))


def language(folder):
    """Documents as text and as token ids in Parquet, and the ids in LitData's format."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from huggingface_hub import try_to_load_from_cache
    from tokenizers import Tokenizer

    cached = try_to_load_from_cache("openai-community/gpt2", "tokenizer.json")
    if not isinstance(cached, str):
        raise Unavailable("it needs GPT-2's tokenizer: `hf download openai-community/gpt2 tokenizer.json`")
    tokenizer = Tokenizer.from_file(cached)
    tokenizer.save(str(folder / "tokenizer.json"))
    rng = np.random.default_rng(0)
    texts = list(_documents(rng))
    ids = [[*each.ids, END_OF_TEXT] for each in tokenizer.encode_batch_fast(texts)]
    documents = pa.table({"text": texts, "ids": pa.array(ids, pa.list_(pa.int32()))})
    pq.write_table(documents, folder / "documents.parquet")

    for column, groups in GROUPS_IN_A_FILE.items():
        for number in range(FILES):
            # No document is twice in a row group, where Parquet would store it once.
            rows = np.concatenate([rng.permutation(len(texts))[:GROUP_ROWS] for _ in range(groups)])
            table = documents.select([column]).take(rows)
            pq.write_table(table, folder / f"{column}-{number:02}.parquet", row_group_size=GROUP_ROWS)

    from litdata import TokensLoader

    columns = (pq.read_table(path)["ids"].to_numpy() for path in paths(folder, "ids-*"))
    _write_litdata(folder, (row for column in columns for row in column), item_loader=TokensLoader())


def _documents(rng):
    """Python's manual, cut between paragraphs into documents of log-normal lengths."""
    pages = sorted({page.resolve() for page in MANUALS.glob("python3.*/html/_sources/**/*.txt")})
    if not pages:
        raise Unavailable("it needs Debian's package python3-doc")
    document, wanted = "", 0.0
    for page in pages:
        for paragraph in page.read_text(encoding="utf-8").split("\n\n"):
            document += paragraph + "\n\n"
            if len(document) >= wanted:
                yield document
                document, wanted = "", rng.lognormal(7.6, 0.9)


def photos(folder):
    """The JPEGs of the `imagenet` workload in tar shards and in LitData's format, and their mean colour."""
    with tempfile.TemporaryDirectory() as scratch:
        photo_folders.small(Path(scratch))
        source = plain.Files(Path(scratch))
        rows = [source[number] for number in range(len(source))]
    means = np.mean([plain.for_training(encoded).mean((1, 2)) for encoded, _ in rows], 0)
    (folder / "means.json").write_text(json.dumps(means.tolist()))
    rows = [{"jpg": encoded.tobytes(), "cls": label} for encoded, label in rows] * (PHOTOS // len(rows))
    random.Random(0).shuffle(rows)
    for shard, numbers in enumerate(np.split(np.arange(PHOTOS), PHOTO_SHARDS)):
        _write_tar(folder / f"{shard:02}.tar", {number: rows[number] for number in numbers})
    _write_litdata(folder, rows)


def sorted_by_class(folder):
    """Numbered rows of random bytes, in files named `{row bytes}-{shard}`. The large are in tar too."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    for row_bytes in (LARGE_ROW, SMALL_ROW):
        for shard, numbers in enumerate(np.split(np.arange(SORTED_BYTES // row_bytes), SORTED_FILES)):
            payloads = [rng.bytes(row_bytes) for _ in numbers]
            table = pa.table({"number": numbers, "cls": class_of(numbers, row_bytes), "bin": payloads})
            path = folder / f"{row_bytes}-{shard:02}.parquet"
            pq.write_table(table, path, row_group_size=SORTED_GROUP_BYTES // row_bytes)
            if row_bytes == LARGE_ROW:
                _write_tar(path.with_suffix(".tar"), {row.pop("number"): row for row in table.to_pylist()})


def class_of(numbers, row_bytes):
    return numbers * row_bytes // (SORTED_BYTES // CLASSES)


def _write_tar(path, samples):
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for number, sample in samples.items():
            for extension, value in sample.items():
                content = value if isinstance(value, bytes) else str(value).encode()
                member = tarfile.TarInfo(f"{number:06}.{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def _write_litdata(folder, rows, **options):
    from litdata.streaming import Cache

    (folder / "litdata").mkdir()
    writer = Cache(str(folder / "litdata"), chunk_bytes="64MB", **options)
    for number, row in enumerate(rows):
        writer[number] = row
    writer.done()
    writer.merge()
