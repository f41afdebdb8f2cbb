import contextlib
import itertools
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loader as ds
from tests.items.corpora import run

DOCUMENTS = [[[1, 2], [3]], [], [[50_000]], [[4], [], [5, 6, 7]]]
IDS = np.arange(1000, 1100)


def write_megatron(prefix, documents, dtype="<u2"):
    """Each document is a list of sequences."""
    sequences = [np.array(each, dtype) for document in documents for each in document]
    sizes = np.array(list(map(len, sequences)), "<i4")
    pointers = (sizes.cumsum(dtype="<i8") - sizes) * np.dtype(dtype).itemsize
    bounds = np.array([0, *itertools.accumulate(map(len, documents))], "<i8")
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, {"<u2": 8, "<i4": 4}[dtype], len(sizes), len(bounds))
    prefix.with_suffix(".idx").write_bytes(header + sizes.tobytes() + pointers.tobytes() + bounds.tobytes())
    prefix.with_suffix(".bin").write_bytes(b"".join(map(np.ndarray.tobytes, sequences)))
    return prefix


def ids_of(data, **options):
    rows, _ = run(data, **options)
    assert all(row["ids"].dtype == np.int64 and row["ids"].flags.writeable for row in rows)
    return [row["ids"].tolist() for row in rows]


@pytest.mark.parametrize("dtype", ["<u2", "<i4"])
def test_megatrons_documents_by_any_of_their_names(dtype, tmp_path):
    prefix = write_megatron(tmp_path / "web", DOCUMENTS, dtype)
    for files in (prefix, tmp_path, tmp_path / "*", f"{prefix}.bin", f"{prefix}.idx"):
        assert ids_of(ds.read_tokens(files)) == [[1, 2, 3], [], [50_000], [4, 5, 6, 7]]
    assert ids_of(ds.read_tokens(prefix, length=4)) == [[1, 2, 3, 50_000], [4, 5, 6, 7]]


def test_windows_of_flat_files(tmp_path):
    IDS.astype("<u2").tofile(tmp_path / "a.bin")
    np.save(tmp_path / "b.npy", IDS.astype("<u2"))
    header = np.array([20240520, 1, len(IDS), *[0] * 253], "<i4")
    (tmp_path / "c.bin").write_bytes(header.tobytes() + IDS.astype("<u2").tobytes())
    data, wanted = ds.read_tokens(tmp_path, dtype="uint16", length=8), IDS[:96].reshape(-1, 8).tolist() * 3
    assert ids_of(data) == wanted
    ds.config.set_multiprocessing_start_method("spawn")
    shuffled = ids_of(data.shuffle(seed=0), workers=1)
    assert shuffled != wanted and sorted(shuffled) == sorted(wanted)


def test_the_rows_of_a_matrix(tmp_path):
    np.save(tmp_path / "a.npy", IDS.reshape(25, 4).astype(">i4"))
    assert ids_of(ds.read_tokens(tmp_path)) == IDS.reshape(25, 4).tolist()


def test_a_file_that_would_be_misread_is_refused(tmp_path):
    IDS.astype("<u2").tofile(tmp_path / "narrow.bin")
    IDS.astype("<u4").tofile(tmp_path / "wide.bin")
    (tmp_path / "odd.bin").write_bytes(b"abc")
    (tmp_path / "pointer.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    np.save(tmp_path / "floats.npy", IDS / 2)
    np.save(tmp_path / "objects.npy", np.array([[1], None], object))
    np.save(tmp_path / "fortran.npy", IDS.reshape(4, 25).T)
    write_megatron(tmp_path / "cut", DOCUMENTS).with_suffix(".bin").write_bytes(b"ab")
    write_megatron(tmp_path / "whole", DOCUMENTS)
    for name, dtype, length, message in [
        ("narrow.bin", None, 4, "Pass dtype"),
        ("narrow.bin", "uint16", None, "Pass the length"),
        ("narrow.bin", "uint16", 101, "No file has 101 tokens"),
        ("narrow.bin", "uint32", 4, "narrower dtype"),
        ("wide.bin", "uint16", 4, "wider dtype"),
        ("odd.bin", "uint16", 1, "cut off"),
        ("pointer.bin", "uint16", 1, "Git LFS"),
        ("floats.npy", None, 4, "of ints"),
        ("objects.npy", None, 4, "no array of numbers"),
        ("fortran.npy", None, None, "Fortran"),
        ("cut.bin", None, None, "its index says 16"),
        ("whole.bin", "int32", None, "holds uint16"),
    ]:
        with pytest.raises(ds.DatasetError, match=message):
            ds.read_tokens(tmp_path / name, dtype=dtype, length=length)


@given(place=st.integers(0, 145), byte=st.integers(0, 255), is_cut=st.booleans())
def test_a_damaged_index_gives_tokens_of_the_file_or_an_error(tmp_path_factory, place, byte, is_cut):
    index = write_megatron(tmp_path_factory.mktemp("index") / "a", DOCUMENTS).with_suffix(".idx")
    data = index.read_bytes()
    index.write_bytes(data[:place] + bytes([byte]) + (b"" if is_cut else data[place + 1 :]))
    with contextlib.suppress(ds.DatasetError):
        found = {token for ids in ids_of(ds.read_tokens(index.with_suffix(".bin"))) for token in ids}
        assert found <= {1, 2, 3, 4, 5, 6, 7, 50_000, 50_000 - 2**16}


def test_a_file_that_changes_is_noticed(tmp_path):
    np.save(tmp_path / "a.npy", IDS)
    data = ds.read_tokens(tmp_path, length=4)
    _, state = run(data, steps=3)
    assert ids_of(ds.read_tokens(tmp_path, length=4), state=state)[0] == [1012, 1013, 1014, 1015]
    np.save(tmp_path / "a.npy", IDS + 1)
    with pytest.raises(ValueError, match="pipeline"):
        run(ds.read_tokens(tmp_path, length=4), state)
    np.save(tmp_path / "a.npy", IDS[:2])
    with pytest.raises(ds.DatasetError, match="has changed while in use"):
        run(data)
