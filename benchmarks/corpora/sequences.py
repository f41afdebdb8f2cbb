"""The tokenizer and the vectorised packing that contenders share."""

import functools
import itertools

import numpy as np

from benchmarks.corpora.files import DATA, END_OF_TEXT, language

BATCH_SIZE, LENGTH = 8, 1024
TOKENIZED_TOGETHER = 64
FOLDER = DATA / language.__name__

_remembered = {}


@functools.cache
def tokenizer():
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(FOLDER / "tokenizer.json"))


def tokenize(texts):
    """A list of ids for each text, ending with the end-of-text token."""
    if _remembered:
        return [_remembered[text] for text in texts]
    return [[*each.ids, END_OF_TEXT] for each in tokenizer().encode_batch_fast(texts)]


def remember_tokens():
    """Make `tokenize` look its results up, in this process and its forks. For runs that are not timed."""
    documents = read_documents().to_pydict()
    _remembered.update(zip(documents["text"], documents["ids"], strict=True))


def read_documents(columns=None):
    import pyarrow.parquet as pq

    return pq.ParquetFile(FOLDER / "documents.parquet").read(columns, use_threads=False)


def joined(lists):
    return np.fromiter(itertools.chain.from_iterable(lists), np.int32, sum(map(len, lists)))


def flat_ids(table):
    """The tokens of an Arrow table of `ids` or of `text`, end to end."""
    if "text" in table.column_names:
        return joined(tokenize(table["text"].to_pylist()))
    arrays = [chunk.flatten().to_numpy() for chunk in table["ids"].chunks]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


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
    known = {row.tobytes() for row in read_documents(["ids"])["ids"].to_numpy()}
    found = []
    for ids, *_ in batches:
        if ids.shape != (BATCH_SIZE, LENGTH) or ids.dtype != np.int64:
            raise RuntimeError(f"A batch is {ids.dtype} {ids.shape}.")
        for row in ids.astype(np.int32):
            found += np.split(row, np.flatnonzero(row == END_OF_TEXT) + 1)[1:-1]
    if not found or any(document.tobytes() not in known for document in found):
        raise RuntimeError("The batches do not hold the documents of the corpus.")
