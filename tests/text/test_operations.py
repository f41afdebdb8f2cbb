import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loader as ds
from loader import text
from loader._core.dtypes import ColumnSpec
from tests.small import pipeline_error, rows, user_error, values

VOCAB = text.Vocab.from_list(["a", "b", "un", "##want", "##ed", "é", "##é"], ["[UNK]"])
WORDS = np.array(["unwanted", "éé", "unx"])


def lists(columns):
    return [column.tolist() for column in columns]


@pytest.mark.parametrize("processes", [False, True])
def test_from_lines_to_padded_ids(tmp_path, processes):
    (tmp_path / "lines.txt").write_text("a unwanted b a\nb what\n")
    steps = [
        text.WhitespaceTokenizer(),
        text.WordpieceTokenizer(VOCAB),
        text.Truncate(4),
        text.AddToken("b", begin=False),
        text.Lookup(VOCAB),
    ]
    data = ds.TextFileDataset(tmp_path / "lines.txt", shuffle=False)
    data = data.map(steps, num_parallel_workers=2, python_multiprocessing=processes)
    assert values(data.padded_batch(2, pad_info={"text": (None, -1)})) == [
        [[1, 3, 4, 5, 2], [2, 0, 2, -1, -1]]
    ]


@given(st.text(st.sampled_from("a\0é語😀 \t\n\u3000\xa0")))
def test_whitespace_offsets_find_each_token_in_the_bytes(line):
    tokens, starts, ends = lists(text.WhitespaceTokenizer(True)(line))
    assert tokens == (line.split() or [""]) == text.WhitespaceTokenizer()(line).tolist()
    assert [line.encode()[start:end].decode() for start, end in zip(starts, ends, strict=True)] == tokens


@given(st.lists(st.sampled_from(["un", "want", "ed", "é", "x"]), min_size=1).map("".join))
def test_wordpieces_spell_their_word_or_it_is_unknown(word):
    tokens, starts, ends = lists(text.WordpieceTokenizer(VOCAB, with_offsets=True)(word))
    assert all(token in VOCAB for token in tokens)
    assert tokens == ["[UNK]"] or "".join(tokens).replace("##", "") == word
    assert [*starts, len(word.encode())] == [0, *ends]


def test_unknown_and_long_words():
    assert text.WordpieceTokenizer(VOCAB)(WORDS).tolist() == ["un", "##want", "##ed", "é", "##é", "[UNK]"]
    assert text.WordpieceTokenizer(VOCAB, "##", 3, "")(WORDS).tolist() == WORDS.tolist()


def test_a_python_tokenizer_keeps_long_tokens_of_later_strings():
    split = text.PythonTokenizer(str.split)
    assert split(np.array(["a b", "ccc d"])).tolist() == [["a", "b"], ["ccc", "d"]]
    assert (split("é b".encode()).tolist(), split("").shape) == (["é", "b"], (0,))
    with pytest.raises(ValueError, match="from 1 to 2 tokens"):
        split(np.array(["a", "b c"]))
    with user_error("must be a list of tokens"):
        values(rows("a b").map(text.PythonTokenizer(str.lower)))


def test_a_row_without_tokens_is_ordinary():
    assert text.Lookup(VOCAB)([]).dtype == np.int32
    assert text.AddToken("a")([]).tolist() == ["a"]
    assert text.Truncate(2)([]).shape == text.ToNumber(float)([]).shape == (0,)


@given(st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False))
def test_numbers_are_read_back_exactly(integer, real):
    assert text.ToNumber(np.int64)(f" {integer}\n") == integer
    assert text.ToNumber(np.float64)(repr(real)) == real


@given(st.text("0123456789+-.e_ naif"), st.sampled_from(["int8", "uint64", "float16"]))
def test_any_text_is_a_number_or_a_clear_error(string, dtype):
    try:
        number = text.ToNumber(dtype)(string)
    except ds.DatasetError as error:
        assert "is not a number" in str(error) or "cannot hold" in str(error)
    else:
        assert number.item() == pytest.approx(float(string), rel=1e-3, abs=1, nan_ok=True)


def test_str_and_bytes():
    encoded = text.to_bytes(np.array([["é", "a"]]), "cp1252")
    assert (encoded.tolist(), text.to_str(encoded, "cp1252").tolist()) == ([[b"\xe9", b"a"]], [["é", "a"]])


@pytest.mark.parametrize(
    ("operation", "value"),
    [
        (text.Lookup(VOCAB, "[UNK]", "int64"), WORDS),
        (text.Truncate(2), WORDS[None]),
        (text.AddToken("a"), WORDS[None]),
        (text.ToNumber("float32"), np.array(["1", "2"])),
        (text.WordpieceTokenizer(VOCAB), WORDS),
    ],
)
def test_inference_holds(operation, value):
    (inferred,) = operation.infer(ColumnSpec.of(value))
    assert inferred.dtype is not None and inferred.either(ColumnSpec.of(operation(value))) == inferred


@pytest.mark.parametrize(
    ("operation", "value", "message"),
    [
        (text.Lookup(VOCAB), ["a", "q"], "'q' is not in the vocabulary"),
        (text.Lookup(text.Vocab.from_dict({"a": 300}), None, "uint8"), "a", "300, which uint8 cannot hold"),
        (text.Lookup(VOCAB), b"a", "text.to_str"),
        (text.AddToken("a"), [1], "needs strings, got int64"),
        (text.Truncate(1), "abc", r"a vector.*shape \(\)"),
        (text.WhitespaceTokenizer(), ["a b"], "one string"),
        (text.ToNumber("int32"), "12abc", "'12abc' is not a number"),
        (text.ToNumber("uint8"), "-1", "-1, which uint8 cannot hold"),
        (text.ToNumber("float32"), "1e50", "float32 cannot hold"),
    ],
)
def test_bad_data(operation, value, message):
    with pipeline_error(message):
        operation(value)


def test_an_unknown_token_that_is_not_in_the_vocabulary():
    with pipeline_error("'<unk>', is not in the vocabulary"):
        text.Lookup(VOCAB, "<unk>")
