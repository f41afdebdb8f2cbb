"""The corpus of the token workloads, and the compiled tokenizer and vectorised packing that peers share."""

import functools
import importlib
import itertools
import json
import os
import shutil
import sys
import sysconfig
import zlib
from pathlib import Path

import numpy as np

from benchmarks.model import Unavailable, Workload
from benchmarks.workloads._streams import paths, write_litdata

MODEL, END_OF_TEXT = "openai-community/gpt2", 50256
BATCH_SIZE, LENGTH = 8, 1024
TOKENIZED_TOGETHER = 250
FILES, GROUPS_IN_A_FILE, GROUP_ROWS = 16, 3, 1000
MANUALS = Path("/usr/share/doc")


def write_corpus(folder):
    """48,000 distinct documents, about 140 MB: as text in Parquet and JSON Lines, and as token ids."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from huggingface_hub import try_to_load_from_cache
    from litdata import TokensLoader

    for name in ("tokenizer.json", "config.json"):
        if not isinstance(cached := try_to_load_from_cache(MODEL, name), str):
            raise Unavailable(f"it needs GPT-2's tokenizer: `hf download {MODEL} tokenizer.json config.json`")
        shutil.copy(cached, folder / name)
    rng, count = np.random.default_rng(0), FILES * GROUPS_IN_A_FILE * GROUP_ROWS
    if len(texts := list(itertools.islice(_distinct(_documents(rng)), count))) < count:
        raise Unavailable("it needs the packages of requirements/bench.txt, whose source is part of its text")
    rng.shuffle(texts)
    for number in range(FILES):
        own = texts[number::FILES]
        flat, offsets = _encode(own)
        ids = pa.ListArray.from_arrays(offsets.astype(np.int32), flat)
        for column, values in {"text": own, "ids": ids}.items():
            path = folder / f"{column}-{number:02}.parquet"
            pq.write_table(pa.table({column: values}), path, row_group_size=GROUP_ROWS)
        with zstd().open(folder / f"text-{number:02}.jsonl.zst", "wt") as file:
            file.writelines(json.dumps({"text": text}) + "\n" for text in own)
    (folder / "zephon").mkdir()
    for path in map(Path, paths_of("text")):
        os.link(path, folder / "zephon" / path.name)  # it reads a folder, and indexes it
    rows = [row for path in paths_of("ids") for row in pq.read_table(path)["ids"].to_numpy()]
    np.save(folder / "checksums.npy", list(map(zlib.crc32, rows)))
    write_litdata(folder, rows, item_loader=TokensLoader())


def _documents(rng):
    """Python's manual and then installed source code, cut between paragraphs into log-normal lengths."""
    pages = sorted({page.resolve() for page in MANUALS.glob("python3.*/html/_sources/**/*.txt")})
    if not pages:
        raise Unavailable("it needs Debian's package python3-doc")
    sources = sorted(Path(sysconfig.get_path("purelib")).glob("*/**/*.py"))
    rng.shuffle(sources)
    document, wanted = "", 0.0
    for page in pages + sources:
        for paragraph in page.read_text(encoding="utf-8", errors="replace").split("\n\n"):
            document += paragraph[:20_000] + "\n\n"
            if len(document) >= wanted:
                yield document
                document, wanted = "", rng.lognormal(7.4, 0.9)


def _distinct(texts):
    seen = set()
    return (text for text in texts if not (text in seen or seen.add(text)))


FOLDER = Workload("tokens", "", 0, prepare=write_corpus).folder


def zstd():
    return importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def paths_of(column, suffix="parquet"):
    return paths(FOLDER, f"{column}-*.{suffix}")


@functools.cache
def tokenizer():
    """The one that this library uses, on one thread, and told to end each text."""
    os.environ["FASTOKENS_BPE_THREADS"] = "1"
    import fastokens
    from tokenizers import Tokenizer, processors

    rules = Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
    rules.post_processor = processors.TemplateProcessing("$A end", special_tokens=[("end", END_OF_TEXT)])
    return fastokens.Tokenizer.from_json_str(rules.to_str())


def _encode(texts):
    ids, offsets = tokenizer().encode_batch_flat(texts, add_special_tokens=True)
    return np.frombuffer(ids, np.int32), np.frombuffer(offsets, np.int64)


def tokenize(texts):
    """The ids of some texts, end to end."""
    return _encode(texts)[0]


def flat_ids(table):
    """The tokens of an Arrow table of `ids` or of `text`, end to end."""
    if "text" in table.column_names:
        return tokenize(table["text"].to_pylist())
    arrays = [chunk.flatten().to_numpy() for chunk in table["ids"].chunks]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def ids_of_lines(path):
    """Yield the tokens of a compressed JSON Lines file, some documents at a time."""
    from msgspec.json import decode

    rest = b""
    with zstd().open(path) as file:
        while data := file.read(1 << 20):
            *lines, rest = (rest + data).split(b"\n")
            yield tokenize([decode(line)["text"] for line in lines])


def packed(runs):
    """Cut runs of tokens into batches. What is left of a run begins the next batch, so none is lost."""
    size, rest = BATCH_SIZE * LENGTH, np.empty(0, np.int32)
    for run in runs:
        head = size - len(rest)
        rest = np.concatenate([rest, run[:head]])
        if len(rest) == size:
            yield rest.reshape(BATCH_SIZE, LENGTH)
            end = len(run) - (len(run) - head) % size
            yield from run[head:end].reshape(-1, BATCH_SIZE, LENGTH)
            rest = run[end:]


def row_groups(paths):
    import pyarrow.parquet as pq

    return [(path, group) for path in paths for group in range(pq.read_metadata(path).num_row_groups)]


def read_row_group(path, group):
    import pyarrow.parquet as pq

    return pq.ParquetFile(path, memory_map=True).read_row_group(group, use_threads=False)


def check_packed(job, batches):
    """Refuse batches of another shape or type, and any in which a document is not one of the corpus."""
    found = set()
    for ids, *_ in batches:
        if (ids := np.asarray(ids)).shape != (BATCH_SIZE, LENGTH) or ids.dtype != np.int64:
            raise RuntimeError(f"A batch is {ids.dtype} {ids.shape}.")
        for row in ids.astype(np.int32):
            found.update(
                each.tobytes() for each in np.split(row, np.flatnonzero(row == END_OF_TEXT) + 1)[1:-1]
            )
    known = np.load(FOLDER / "checksums.npy")
    if not found or not np.isin([zlib.crc32(document) for document in found], known).all():
        raise RuntimeError("The batches do not hold the documents of the corpus.")
