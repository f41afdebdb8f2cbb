import numpy as np
import pytest

from loader import config
from loader._core.errors import DatasetError
from loader.schema import Schema
from loader.sources.random_rows import RandomDataset
from tests.processes import first_column
from tests.sources.reading import arrays, values


def schema_of(num_rows=0, **columns):
    schema = Schema()
    entries = [{"name": name, "type": kind, "shape": shape} for name, (kind, shape) in columns.items()]
    schema.from_json({"numRows": num_rows, "columns": entries})
    return schema


IDS = schema_of(id=("int64", []))


@pytest.mark.parametrize("kind", ["bool", "int8", "uint64", "float16", "float64", "string"])
def test_rows_follow_the_schema(kind):
    rows = arrays(RandomDataset(40, schema_of(ragged=(kind, [2, -1]), scalar=(kind, []))))
    assert {column.dtype for row in rows for column in row} == {np.dtype("U8" if kind == "string" else kind)}
    assert {(len(ragged), scalar.shape) for ragged, scalar in rows} == {(2, ())}
    assert {1} < {1, *(ragged.shape[1] for ragged, _ in rows)} <= set(range(1, 33))
    assert len({scalar.item() for _, scalar in rows}) > 1


def test_rows_depend_on_the_seed_and_the_index_alone():
    unseeded = RandomDataset(6, IDS, num_parallel_workers=1)
    assert values(unseeded.repeat(2)) == values(unseeded) * 2 != values(RandomDataset(6, IDS)) * 2
    config.set_seed(3)
    rows = first_column(RandomDataset(6, IDS, num_parallel_workers=1))
    assert first_column(RandomDataset(6, IDS, num_parallel_workers=2, num_shards=2, shard_id=1)) == rows[1::2]
    shuffled = first_column(RandomDataset(6, IDS, shuffle=True))
    assert shuffled != rows
    assert sorted(shuffled) == sorted(rows)


def test_sizes(tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(schema_of(7, a=("int8", [])).to_json())
    assert [len(RandomDataset(total, path)) for total in (None, 9)] == [7, 9]
    assert len(RandomDataset(9, path, num_samples=2)) == 2
    assert len(RandomDataset(num_samples=5000, num_shards=2, shard_id=0)) == 5000
    assert 1 <= len(RandomDataset()) <= 1024


def test_columns():
    schema = schema_of(a=("int8", []), b=("float32", [2]))
    assert RandomDataset(1, schema, ["b", "a"]).output_shapes() == [[2], []]
    assert RandomDataset(1, columns_list=["x", "y"]).get_col_names() == ["x", "y"]
    dataset = RandomDataset(1)
    assert dataset.get_col_names() == [f"c{n}" for n in range(len(arrays(dataset)[0]))]
    with pytest.raises(DatasetError, match=r"\['c'\], but the schema's columns are \['a', 'b'\]"):
        RandomDataset(1, schema, ["c"])
