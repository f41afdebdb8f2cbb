"""The rows in `fixtures/`, and how the formats' own libraries wrote them.

To write the files anew, run `python -m tests.formats.stored tensorflow` in the peers environment and
`python -m tests.formats.stored mindspore` in MindSpore's.
"""

import sys
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parent / "fixtures"
SCHEMA = {
    "blob": {"type": "bytes"},
    "grid": {"type": "float32", "shape": [2, 2]},
    "ids": {"type": "int64", "shape": [-1]},
    "label": {"type": "int32"},
    "score": {"type": "float64"},
    "text": {"type": "string"},
}


def rows(count=10, blob_bytes=3):
    return [
        {
            "blob": bytes([number % 256]) * blob_bytes + b"\xff",
            "grid": np.arange(4, dtype=np.float32).reshape(2, 2) + number,
            "ids": np.array([number, -1, 200, -70_000, 2**40, -(2**63)][: 1 + number % 6]),
            "label": number,
            "score": number / 4,
            "text": f"row {number} é",
        }
        for number in range(count)
    ]


def write_mindrecord(writer_class, path, data, files=1, schema=SCHEMA):
    """Write with this library's FileWriter or MindSpore's, in the smallest pages."""
    writer = writer_class(str(path), files, True)
    writer.set_header_size(16 * 1024)
    writer.set_page_size(32 * 1024)
    writer.add_schema(schema, "test rows")
    writer.write_raw_data(data)
    writer.commit()
    return str(path) + ("0" if files > 1 else "")


def write_with_tensorflow(path, data, compression=""):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in data:
            example = tf.train.Example()
            features = example.features.feature
            features["blob"].bytes_list.value.append(row["blob"])
            features["grid"].float_list.value.extend(row["grid"].ravel())
            features["ids"].int64_list.value.extend(row["ids"])
            features["label"].int64_list.value.append(row["label"])
            features["score"].float_list.value.append(row["score"])
            features["text"].bytes_list.value.append(row["text"].encode())
            writer.write(example.SerializeToString())
    return str(path)


def tfrecord_schema(schema_class):
    schema = schema_class()
    for name, entry in SCHEMA.items():
        if name == "blob":
            schema.add_column(name, "uint8")
        else:
            schema.add_column(name, entry["type"], entry.get("shape", []))
    return schema


def assert_rows(actual, expected):
    """Compare rows read from either format, by either library, with some of `rows()`."""
    actual = list(actual)
    assert len(actual) == len(expected)
    for got, row in zip(actual, expected, strict=True):
        assert got.keys() == row.keys()
        for name, value in row.items():
            if name == "blob":
                assert bytes(got[name]) == value
            else:
                np.testing.assert_array_equal(np.asarray(got[name]), np.asarray(value))
                assert np.shape(got[name]) == np.shape(value)
                if isinstance(got[name], np.ndarray) and name != "text":
                    assert got[name].dtype == SCHEMA[name]["type"]


if __name__ == "__main__":
    if sys.argv[1] == "mindspore":
        from mindspore.mindrecord import FileWriter

        write_mindrecord(FileWriter, FIXTURES / "rows.mindrecord", rows())
    else:
        for suffix, compression in {"": "", ".gz": "GZIP", ".zlib": "ZLIB"}.items():
            write_with_tensorflow(FIXTURES / f"rows.tfrecord{suffix}", rows(), compression)
