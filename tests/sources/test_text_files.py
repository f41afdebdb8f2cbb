import shutil
from functools import partial

import pytest

import loader as ds
from loader._core.errors import DatasetError
from loader._formats.text import lines as text
from loader.samplers import Shuffle
from loader.sources.text_files import CSVDataset, TextFileDataset
from tests.processes import first_column
from tests.sources.reading import arrays, values
from tests.sources.text_samples import CLEAN, IN_ORDER, save, table


def lines(folder, content, **options):
    return first_column(TextFileDataset(save(folder / "lines.txt", content), **IN_ORDER, **options))


@pytest.fixture
def pattern(tmp_path):
    for name, count in (("b", 20), ("a", 30), ("empty", 0), ("c", 11)):
        save(tmp_path / f"{name}.txt", "".join(f"{name}{n:02}\n" for n in range(count)) or "\n")
    return tmp_path / "*.txt"


def test_lines(tmp_path):
    content = "\ufeffone\r\n\r\n\n two \n \nnot\rsplit\x0b\u2028here\nlast"
    assert lines(tmp_path, content) == ["one", " two ", "not\rsplit\x0b\u2028here", "last"]
    assert lines(tmp_path, "old\rMac\r") == ["old", "Mac"]
    assert lines(tmp_path, "old\rMac\rfile\n") == ["old", "Mac", "file"]
    assert lines(tmp_path, "1%\r2%\r3%\r4%\r5%\ndone\n") == ["1%\r2%\r3%\r4%\r5%", "done"]
    assert lines(tmp_path, "a\0b\n\0c\n") == ["a\0b", "\0c"]
    assert lines(tmp_path, "上\n下".encode("utf-16"), encoding="utf-16") == ["上", "下"]
    with pytest.raises(DatasetError, match=r"no rows of data in .*lines\.txt"):
        lines(tmp_path, "\n\n")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
def test_blank_lines_can_be_kept(tmp_path, ending):
    rows = ["", "one", " ", "", "two", ""]
    assert lines(tmp_path, "\ufeff" + ending.join(rows) + ending, keep_blank_lines=True) == rows
    with pytest.raises(TypeError, match="keep_blank_lines"):
        lines(tmp_path, "a", keep_blank_lines="yes")


def side(folder, name, contents, **options):
    paths = [save(folder / f"{name}{n}.txt", content) for n, content in enumerate(contents)]
    return TextFileDataset(paths, **IN_ORDER, **options).rename("text", name)


@pytest.mark.parametrize(
    ("left", "right", "pair"),
    [
        (["a\n\nc\n"], ["A\nB\nC\n"], ("en0.txt, line 3", "de0.txt, line 2")),
        (["a\n\nc\nd\n"], ["A\nB\n \nD\n"], ("en0.txt, line 3", "de0.txt, line 2")),
        (["a\n\n", "c\n"], ["A\nB\n", "C\n"], ("en1.txt, line 1", "de0.txt, line 2")),
    ],
)
def test_a_zip_of_files_that_dropped_different_lines_is_refused(tmp_path, caplog, left, right, pair):
    kept = [side(tmp_path, *each, keep_blank_lines=True) for each in (("en", left), ("de", right))]
    assert all(en.upper() == de for en, de in values(ds.zip(tuple(kept))) if en.strip() and de.strip())
    assert not caplog.records
    with pytest.raises(ValueError, match="keep_blank_lines=True") as caught:
        side(tmp_path, "en", left).map(lambda line: line).zip(side(tmp_path, "de", right))
    assert all(part in str(caught.value) for part in pair)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (["a\n\nb\nc\n"], ["A\n \nB\nC\n"]),
        (["a\nb\nc\n\n\n"], ["A\nB\nC"]),
        (["a\n\n", "b\nc\n"], ["A\n", "B\nC\n"]),
        (["a\n", "b\n\nc\n"], ["A\nB\n\nC\n"]),
        (["a\n", "b\nc\n"], ["A\nB\nC\nD\n"]),
    ],
)
def test_a_zip_of_files_in_step_is_silent(tmp_path, caplog, left, right):
    pairs = ds.zip((side(tmp_path, "en", left), side(tmp_path, "de", right)))
    assert values(pairs) == [["a", "A"], ["b", "B"], ["c", "C"]]
    assert not caplog.records


def test_a_zip_looks_into_every_part_of_a_concat(tmp_path):
    joined = side(tmp_path, "en", ["a\n"]) + side(tmp_path, "more", ["\nc\n"]).rename("more", "en")
    with pytest.raises(ValueError, match=r"more0\.txt, line 2"):
        joined.zip(side(tmp_path, "de", ["A\nB\nC\n"]))


@pytest.mark.parametrize("kind", [TextFileDataset, partial(CSVDataset, column_names=["text"])])
def test_a_trailing_nul_is_kept_and_a_long_line_does_not_widen_its_batch(tmp_path, kind):
    dataset = kind(save(tmp_path / "nul.txt", "a\0\nb\n"), shuffle=False)
    assert values(dataset) == values(dataset.map(lambda line: line)) == [["a\0"], ["b"]]
    assert values(dataset.batch(2)) == values(dataset.map(lambda line: line).batch(2)) == [[["a\0", "b"]]]
    rows = ["x" * 200_000] + ["short"] * 255
    ((batch,),) = arrays(kind(save(tmp_path / "long.txt", "\n".join(rows)), **IN_ORDER).batch(256))
    assert batch.tolist() == rows
    assert batch.nbytes < 2**20


def test_a_line_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE", 10)
    with pytest.raises(DatasetError, match="line 2: It is longer than the limit of 10"):
        lines(tmp_path, "short\n" + "x" * 11)


def test_a_file_that_changed_is_not_misread(tmp_path):
    dataset = table(tmp_path, CLEAN)
    save(tmp_path / "table.csv", "\n" + CLEAN)
    with pytest.raises(DatasetError, match="has changed while in use"):
        arrays(dataset)


def test_a_file_replaced_by_one_of_its_size_and_time_is_noticed(tmp_path):
    dataset = table(tmp_path, CLEAN)
    other = save(tmp_path / "other.csv", CLEAN.replace("0.5", "0.7"))
    shutil.copystat(tmp_path / "table.csv", other)
    other.replace(tmp_path / "table.csv")
    with pytest.raises(DatasetError, match="has changed while in use"):
        arrays(dataset)


@pytest.mark.parametrize(
    ("kind", "content", "fingerprint", "checksum", "rest"),
    [
        (
            TextFileDataset,
            "\ufeffa\r\n\r\nb\rstray\n \nc\nd\ne\nf",
            "37fafba24135fedf",
            3545058158,
            [["c"], ["e"], ["b\rstray"], ["d"], ["a"]],
        ),
        (
            partial(CSVDataset, column_defaults=["", 0]),
            'p,q,\r\r\n a,1,\r\r\n,,\r\r\n"b\nb",2\r\r\n "c" said,3\r\r\nd,4\r\r\ne,5\r\r\n',
            "10e70345d49002db",
            1230454293,
            [[' "c" said', 3], ["b\nb", 2], ["d", 4], [" a", 1]],
        ),
    ],
)
def test_a_stored_state_of_an_untidy_file_resumes(tmp_path, kind, content, fingerprint, checksum, rest):
    state = {"version": 1, "fingerprint": fingerprint, "checksum": checksum, "seed": 5, "seeded": True}
    state |= {"epoch": 0, "epochs_done": 0, "position": 1, "sampler_passes": []}
    state |= {"num_shards": [], "first_shards": 0, "dealt": 0}
    rows = kind(save(tmp_path / "file", content)).create_tuple_iterator(num_epochs=1, output_numpy=True)
    rows.load_state_dict(state)
    assert [[column.item() for column in row] for row in rows] == rest


def test_later_errors_name_the_line(pattern):
    with pytest.raises(DatasetError, match=r"b\.txt, line 3"):
        arrays(TextFileDataset(pattern).map(lambda line: 1 / int(line != "b02")))


def test_shuffle_modes(pattern):
    rows = first_column(TextFileDataset(pattern, **IN_ORDER))
    assert rows == sorted(rows)
    mixed, by_file, in_file = (
        first_column(TextFileDataset(pattern, shuffle=mode))
        for mode in (Shuffle.GLOBAL, Shuffle.FILES, Shuffle.INFILE)
    )
    assert sorted(mixed) == sorted(in_file) == sorted(by_file, key=lambda row: row[0]) == rows
    assert [row[0] for row in in_file] == [row[0] for row in rows] != [row[0] for row in mixed]
    assert in_file != rows


def test_shards_are_runs_that_wrap_round(pattern):
    rows = first_column(TextFileDataset(pattern, **IN_ORDER))
    shards = [first_column(TextFileDataset(pattern, **IN_ORDER, num_shards=2, shard_id=n)) for n in range(2)]
    assert shards == [rows[:31], rows[31:] + rows[:1]]
    shuffled = [first_column(TextFileDataset(pattern, num_shards=2, shard_id=n)) for n in range(2)]
    assert {*shuffled[0], *shuffled[1]} == set(rows)
    assert len(TextFileDataset(pattern, num_samples=3, num_shards=2, shard_id=0)) == 3


@pytest.mark.parametrize("shuffle", list(Shuffle))
@pytest.mark.parametrize("kind", [TextFileDataset, partial(CSVDataset, column_names=["text"])])
def test_shards_have_one_length_however_uneven_the_files(pattern, kind, shuffle, caplog):
    shards = [
        kind(pattern, shuffle=shuffle, num_shards=5, shard_id=n, num_parallel_workers=1) for n in range(5)
    ]
    assert [len(values(shard)) for shard in shards] == [13] * 5
    assert not caplog.records
