"""The names of `mindspore.dataset.text` that are not built, and what to use instead."""

from __future__ import annotations

from loader._core.unbuilt import not_built

_GROUPS = {
    "BasicTokenizer BertTokenizer JiebaMode JiebaTokenizer SentencePieceModel SentencePieceTokenizer "
    "SentencePieceVocab SPieceTokenizerLoadType SPieceTokenizerOutType UnicodeScriptTokenizer": (
        "Give a tokenizer library's function to PythonTokenizer, or pass MindSpore's own operation to map()."
    ),
    "RegexTokenizer UnicodeCharTokenizer": "Give PythonTokenizer a function, such as list.",
    "CaseFold FilterWikipediaXML NormalizeForm NormalizeUTF8 RegexReplace": (
        "Map a function that uses str.casefold, unicodedata or re, or MindSpore's own operation."
    ),
    "Ngram SlidingWindow TruncateSequencePair": "Map a function of arrays, or MindSpore's own operation.",
    "CharNGram FastText GloVe ToVectors Vectors": "Use Lookup, and index an array of vectors with the ids.",
}
_ADVICE = {name: advice for names, advice in _GROUPS.items() for name in names.split()}


def refuse(module: str, name: str) -> AttributeError:
    """Build the error for a name that `module` lacks."""
    return not_built(module, name, _ADVICE)
