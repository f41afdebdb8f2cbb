"""TensorFlow reads the TFRecord files that this library writes, and the other way round."""

import numpy as np
import pytest
import tensorflow as tf

import loader as ds
from tests.formats import stored
from tests.formats.examples import example, floats, ints, strings


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_we_read_what_tensorflow_writes(tmp_path, compression):
    rows = stored.rows(500, blob_bytes=700)
    path = stored.write_with_tensorflow(tmp_path / "file", rows, compression)
    schema = stored.tfrecord_schema(ds.Schema)
    dataset = ds.TFRecordDataset(path, schema, None, None, 1, False, compression_type=compression)
    stored.assert_rows(dataset.create_dict_iterator(1, output_numpy=True), rows)


def test_tensorflow_reads_what_we_save(tmp_path):
    ds.MindDataset(stored.FIXTURES / "rows.mindrecord", None, 1, False).save(tmp_path / "out", 2, "tfrecord")
    features = {
        "blob": tf.io.FixedLenFeature([], tf.string),
        "grid": tf.io.FixedLenFeature([2, 2], tf.float32),
        "ids": tf.io.RaggedFeature(tf.int64),
        "label": tf.io.FixedLenFeature([], tf.int64),
        "score": tf.io.FixedLenFeature([], tf.float32),
        "text": tf.io.FixedLenFeature([], tf.string),
    }
    records = tf.data.TFRecordDataset([str(tmp_path / "out0"), str(tmp_path / "out1")])
    rows = records.map(lambda record: tf.io.parse_single_example(record, features)).as_numpy_iterator()
    stored.assert_rows((row | {"text": row["text"].decode()} for row in rows), stored.rows())


def test_a_batch_parses_as_in_tensorflow():
    random = np.random.default_rng(0)
    records = []
    for _ in range(64):
        example = tf.train.Example()
        for name in random.permutation(["ids", "other", "weights"]):
            feature = example.features.feature[name]
            if name == "weights":
                feature.float_list.value.extend(random.normal(size=5))
            else:
                feature.int64_list.value.extend(
                    random.integers(-(2**63), 2**63, 40) >> random.integers(64, size=40)
                )
        records.append(example.SerializeToString())
    features = {
        "ids": tf.io.FixedLenFeature([40], tf.int64),
        "weights": tf.io.FixedLenFeature([5], tf.float32),
    }
    expected = tf.io.parse_example(records, features)
    for name, column in zip(features, ds.transforms.ParseExample(None, list(features))(records), strict=True):
        np.testing.assert_array_equal(column, expected[name].numpy(), strict=True)


@pytest.mark.parametrize(
    "record", [b"", example(other=ints(1)), example(x=b"")], ids=["empty", "absent", "no kind"]
)
@pytest.mark.parametrize(
    ("kind", "full"), [("int64", ints(1, 2)), ("float32", floats(1, 2)), ("string", strings(b"a", b"b"))]
)
def test_a_list_without_values_parses_as_in_tensorflow(record, kind, full):
    def ours(shape, records):
        schema = ds.Schema()
        schema.add_column("x", kind, shape)
        return ds.transforms.ParseExample(schema)(records)

    def theirs(feature, records):
        return tf.io.parse_example(records, {"x": feature})["x"]

    pairs = tf.io.FixedLenSequenceFeature([2], kind, allow_missing=True)
    for given in (record, [record] * 8, example(x=full)):
        assert ours([-1, 2], given).shape == tuple(theirs(pairs, given).shape)
    assert ours([-1], record).tolist() == theirs(tf.io.RaggedFeature(kind), record).numpy().tolist() == []
    with pytest.raises(tf.errors.InvalidArgumentError):
        theirs(tf.io.FixedLenFeature([2], kind), record)
    with pytest.raises(ds.DatasetError):
        ours([2], record)
