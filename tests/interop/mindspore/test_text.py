"""The same expression, evaluated with each library's `text`, gives the same values or error type."""

import inspect

import mindspore as ms
import mindspore.dataset as theirs
import numpy as np
import pytest

import loader as ours
from tests.interop.mindspore.observing import plain
from tests.small import read

CASES = r"""
Vocab.from_list(["b", "a"], ["<p>", "<u>"])
Vocab.from_list(["b", "a"], ["<p>"], False)
Vocab.from_list(["a", "a"])
Vocab.from_list(["a"], ["a"])
Vocab.from_list([1])
Vocab.from_dict({"a": 3, "b": 3})
Vocab.from_dict({"a": -1})
Vocab.from_file(saved("a\nb c\n\n d\t\nf"))
Vocab.from_file(saved("a,1\nb;2\nc\nd,3"), ",;", 3, ["<p>"], False)
Vocab.from_file(saved("a\nb\nc\n"), "", 2, ["<p>"])
Vocab.from_file(saved("a\na"))
Vocab.from_file(saved("a"), special_tokens=["a"])
Vocab.from_file(saved("a"), vocab_size=-1)
Vocab.from_dataset(corpus(), "t", special_tokens=["<p>"])
Vocab.from_dataset(corpus(), ["t"], (None, 1), 3, ["<p>"], False)
Vocab.from_dataset(corpus(), ["t"], (2, None))
Vocab.from_dataset(corpus(), ["t"], (5, 9))
Vocab.from_dataset(corpus(), "t", special_tokens=["a"])
Vocab.from_dataset(corpus(), "t", (2, 1))
Vocab.from_dataset(corpus(), "missing")
Vocab.from_dataset(corpus())
[V.tokens_to_ids(tokens) for tokens in ("a", ["a"], ["a", "?"], [], A("b"), A(["b", "a"]))]
[V.ids_to_tokens(ids) for ids in (1, [1], [1, 99], [], A([1, 2]))]
V.tokens_to_ids([1])
V.ids_to_tokens(-1)
Lookup(V)("a")
Lookup(V)([["a"], ["b"]])
Lookup(V, "[UNK]", ms.float32)(["q", "é"])
Lookup(V, None, ms.bool_)(["a", "b"])
Lookup(V)(["q"])
Lookup(V, "missing")("a")
Lookup(V)([b"a"])
Lookup(V)([1])
Lookup(V, None, ms.string)("a")
Lookup({"a": 1})
WhitespaceTokenizer(True)(" a\tbé\u3000c\xa0d\x1ce\u200bf\x85g \n")
WhitespaceTokenizer()("x".join(map(chr, range(1, 0x3100))))
WhitespaceTokenizer(True)("  ")
WhitespaceTokenizer()("")
WhitespaceTokenizer()(["a b"])
WhitespaceTokenizer(1)
PythonTokenizer(str.split)(A("a bcd"))
PythonTokenizer(str.split)(A(b"a b"))
PythonTokenizer(str.split)(A(""))
PythonTokenizer(list)(A(["ab", "cd"]))
PythonTokenizer(lambda line: [1, 2])(A("a"))
PythonTokenizer("split")
WordpieceTokenizer(V)(["unwanted", "éé", "unx", "a", ""])
WordpieceTokenizer(V, with_offsets=True)(["unwanted", "éé", "x"])
WordpieceTokenizer(V, with_offsets=True)("")
WordpieceTokenizer(V, unknown_token="")(["unx", "é"])
WordpieceTokenizer(V, max_bytes_per_token=3)(["unwanted", "éé", "a"])
WordpieceTokenizer(V, "")("ab")
WordpieceTokenizer(V)([["a"]])
WordpieceTokenizer(V, max_bytes_per_token=-1)
Truncate(2)(["a", "b", "c"])
Truncate(2)([[1, 2, 3]] * 3)
Truncate(9)([1.5])
Truncate(2)("abc")
Truncate(2)([[[1]]])
Truncate(0)
AddToken("xx")(["a"])
AddToken("x", False)([["aa"], ["b"]])
AddToken("x")("a")
AddToken("x")([1])
AddToken(1)
ToNumber(ms.int32)(["1", " -2 ", "+3", "1.7", "-1.7"])
ToNumber(ms.uint64)("18446744073709551615")
ToNumber(ms.float32)([["1e3", ".1", "-2."]])
ToNumber(ms.float16)("0.1")
ToNumber(ms.float16)("1e6")
ToNumber(ms.int8)("200")
ToNumber(ms.int32)("x")
ToNumber(ms.int32)([1])
ToNumber(ms.bool_)
to_str(to_bytes(A([["é", "a"]])))
read(lines().map([WhitespaceTokenizer(), Truncate(2), AddToken("b"), Lookup(V, "[UNK]")]))
read(lines().map(WhitespaceTokenizer(True), "text", ["token", "start", "end"]))
Vocab.from_dataset(lines().map(PythonTokenizer(str.split)))
""".strip().splitlines()


def outcome(library, expression, folder):
    def saved(content):
        (folder / "file.txt").write_text(content)
        return str(folder / "file.txt")

    rows = [(np.array(["b", "a", "c", "b"]), 1), (np.array(["z", "é", "Z", "c"]), 0)]
    names = {
        **vars(library.text),
        "ms": ms,
        "A": np.array,
        "V": library.text.Vocab.from_list(["a", "b", "un", "##want", "##ed", "é", "##é", "[UNK]"]),
        "saved": saved,
        "read": read,
        "corpus": lambda: library.GeneratorDataset(rows, ["t", "label"]),
        "lines": lambda: library.TextFileDataset(saved("a q b\né\n"), shuffle=False),
    }
    try:
        result = eval(expression, names)
    except (TypeError, ValueError, RuntimeError) as error:
        return next(kind for kind in (TypeError, ValueError, RuntimeError) if isinstance(error, kind))
    return result.vocab() if isinstance(result, library.text.Vocab) else plain(result)


@pytest.mark.parametrize("expression", CASES)
def test_same_outcome(expression, tmp_path):
    assert outcome(ours, expression, tmp_path) == outcome(theirs, expression, tmp_path)


def test_each_name_has_the_same_parameters_or_says_that_it_is_not_built():
    for name, value in vars(theirs.text).items():
        if name in ours.text.__all__:
            parameters = inspect.signature(getattr(ours.text, name)).parameters
            assert list(parameters) == list(inspect.signature(value).parameters)
        elif callable(value):
            with pytest.raises(AttributeError, match=f"{name}.* not built"):
                getattr(ours.text, name)
