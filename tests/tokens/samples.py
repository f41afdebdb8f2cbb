"""Small tokenizers of each kind, and texts that strain them."""

import functools
import random
from pydoc_data.topics import topics

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

PARAGRAPHS = [text for topic in sorted(topics) for text in topics[topic].split("\n\n")]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<s>", "[UNK]"]
KINDS = ["gpt2", "llama3", "wordpiece"]
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_RANGES = [(32, 127), (0, 32), (128, 0x370), (0x370, 0x1000), (0x2000, 0x2100), (0x1000, 0xD800)]
_RANGES += [(32, 127), (0x1F300, 0x1FA00), (0xE000, 0x110000)]
_PIECES = [" ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "'s", "'LL", "123456", " the", "</s>", *SPECIAL]


def random_texts(count, seed=0):
    rng = random.Random(seed)

    def piece():
        if rng.random() < 0.4:
            return rng.choice(_PIECES)
        low, high = rng.choice(_RANGES)
        return "".join(chr(rng.randrange(low, high)) for _ in range(rng.randrange(1, 5)))

    return ["".join(piece() for _ in range(rng.randrange(12))) for _ in range(count)]


def tokenizer(kind="gpt2", size=500):
    """A new one. Its id 0 is <|endoftext|>, and the kind "llama3" begins each text with <s>."""
    return Tokenizer.from_str(_trained(kind, size))


@functools.cache
def _trained(kind, size):
    options = {"vocab_size": size, "special_tokens": SPECIAL, "show_progress": False}
    if kind == "wordpiece":
        letters = "abcdefghijklmnopqrstuvwxyz"
        vocabulary = [*SPECIAL, *letters, *(f"##{letter}" for letter in letters), "the", "##ing"]
        made = Tokenizer(models.WordPiece({word: n for n, word in enumerate(vocabulary)}, unk_token="[UNK]"))
        made.add_special_tokens(SPECIAL)
        made.normalizer, made.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        return made.to_str()
    made = Tokenizer(models.BPE())
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind == "gpt2")
    if kind == "llama3":
        split = pre_tokenizers.Split(Regex(_LLAMA3), "isolated")
        made.pre_tokenizer = pre_tokenizers.Sequence([split, made.pre_tokenizer])
        made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 3)])
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options)
    made.train_from_iterator(PARAGRAPHS[:300], trainer)
    return made.to_str()
