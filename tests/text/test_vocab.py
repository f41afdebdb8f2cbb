import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loader as ds
from loader.text import Vocab
from tests.small import pipeline_error, rows


def tokens(vocab):
    ids = vocab.vocab()
    assert sorted(ids.values()) == list(range(len(vocab)))
    return sorted(ids, key=ids.get)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "vocab.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "vocab.txt"

    return save


def test_special_tokens_come_first_or_last():
    assert tokens(Vocab.from_list(["b", "a"], ["<pad>"])) == ["<pad>", "b", "a"]
    assert tokens(Vocab.from_list(["b", "a"], ["<pad>"], False)) == ["b", "a", "<pad>"]


def test_both_directions_also_after_pickling():
    vocab = pickle.loads(pickle.dumps(Vocab.from_dict({"a": 5, "b": 2})))
    assert (vocab.tokens_to_ids("a"), vocab.tokens_to_ids(np.array(["b", "?"]))) == (5, [2, -1])
    assert (vocab.ids_to_tokens([5]), vocab.ids_to_tokens(np.array([2, 9]))) == ("a", ["b", ""])


@pytest.mark.parametrize("text", ["a\nb c\né", "\ufeffa\r\nb c\r\né\r\n", "a\rb c\ré\r", "a\nb c\né\n\n\n"])
def test_a_file_as_people_save_it(saved, text):
    assert tokens(Vocab.from_file(saved(text))) == ["a", "b c", "é"]


def test_ids_are_line_numbers_and_only_line_feeds_end_a_line(saved):
    assert tokens(Vocab.from_file(saved("a\n\n\u2028\n \nb\n"))) == ["a", "", "\u2028", " ", "b"]


def test_a_delimiter_and_a_size(saved):
    assert tokens(Vocab.from_file(saved("a,9\nb]8\nc\na,1"), "],", 3, ["_"], False)) == ["a", "b", "c", "_"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\na", "line 3: The token 'a' is in line 1"),
        ("a\n\nb\n\nc", "line 4: It is blank"),
        ("a\n<pad>", "line 2: '<pad>' is one of special_tokens"),
        ("a\né".encode("cp1252"), "line 2.*UTF-8"),
    ],
)
def test_a_fault_in_a_file_names_its_line(saved, content, message):
    with pipeline_error(message):
        Vocab.from_file(saved(content), special_tokens=["<pad>"])


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\ufeff"), min_size=1), unique=True)
)
def test_any_tokens_survive_a_file(tmp_path_factory, words):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes("\n".join(words).encode())
    assert tokens(Vocab.from_file(path)) == words


def corpus():
    return rows((["b", "a", "c", "b"], 1), (["z", "Z", "c", "b"], 0), ([], 1), names="tl")


def test_a_dataset_is_numbered_by_frequency_and_then_by_code_point():
    assert tokens(corpus().build_vocab("t", special_tokens=["_"])) == ["_", "b", "c", "Z", "a", "z"]
    assert tokens(Vocab.from_dataset(corpus(), ["t"], (None, 2), 2)) == ["c", "Z"]
    assert tokens(Vocab.from_dataset(corpus().project("t"), freq_range=(2, None))) == ["b", "c"]


def test_what_cannot_be_counted():
    with pipeline_error("column 'l' holds int64"):
        corpus().build_vocab()
    with pipeline_error(r"special tokens \['a'\]"):
        corpus().build_vocab("t", special_tokens=["a"])
    with pytest.raises(ValueError, match="for ever"):
        corpus().repeat().build_vocab("t")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Vocab.from_list(["a", "a"]), ValueError, "'a' more than once"),
        (lambda: Vocab.from_list(["a"], ["a"]), ValueError, "both hold"),
        (lambda: Vocab.from_list("ab"), TypeError, "word_list"),
        (lambda: Vocab.from_dict({"a": -1}), ValueError, "word_dict"),
        (lambda: Vocab.from_file("missing.txt"), ValueError, "does not exist"),
        (lambda: Vocab.from_dataset([["a"]]), TypeError, "a Dataset"),
        (lambda: corpus().build_vocab("t", (3, 2)), ValueError, "freq_range"),
        (lambda: corpus().build_vocab("x"), ds.DatasetError, "'x'"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()
