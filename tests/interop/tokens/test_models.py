"""Packed batches in real models, and published tokenizers. The tokenizers come from the Hugging Face Hub."""

import random

import pytest
import torch
import transformers

import loader as ds
from loader.torch import TrainerMixin
from tests.items.corpora import run
from tests.tokens.samples import PARAGRAPHS, random_texts

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
RNG = random.Random(0)
DOCUMENTS = [[RNG.randrange(1, 64) for _ in range(length)] for length in (8, 3, 1, 12, 5, 9, 2, 7)]


class Trainer(TrainerMixin, transformers.Trainer): ...


def model_of(kind, attention="sdpa"):
    torch.manual_seed(0)
    options = {"intermediate_size": 16, "initializer_range": 0.5, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, **SIZES, **options)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def loss_apart(model):
    ids = [torch.tensor([document]) for document in DOCUMENTS if len(document) > 1]
    total = sum(model(each, labels=each).loss.item() * (each.shape[1] - 1) for each in ids)
    return total / sum(each.shape[1] - 1 for each in ids)


def packed(**options):
    rows = ds.from_items([{"input_ids": ids, "labels": ids} for ids in DOCUMENTS])
    return rows.pack(32, ["input_ids", "labels"], method="best_fit").batch(**{"batch_size": 2, **options})


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gpt_neox"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_the_loss_is_that_of_the_documents_apart(kind, attention):
    model = model_of(kind, attention)
    (batch,) = packed().for_causal_lm("input_ids").iterator(1, num_workers=0, framework="torch")
    assert batch["use_cache"] is False and type(batch["max_length_q"]) is int
    assert model(**batch).loss.item() == pytest.approx(loss_apart(model), abs=1e-4)


@pytest.mark.parametrize("removes_columns", [True, False])
@pytest.mark.parametrize("is_plain", [True, False])
def test_under_the_trainer(is_plain, removes_columns, tmp_path):
    model, seen = model_of("llama"), []
    wanted = loss_apart(model)
    model.register_forward_pre_hook(lambda _, __, given: seen.append(given), with_kwargs=True)
    arguments = transformers.TrainingArguments(
        tmp_path, num_train_epochs=1, use_cpu=True, save_strategy="no", remove_unused_columns=removes_columns
    )
    data = packed() if is_plain else packed().for_causal_lm("input_ids")
    result = Trainer(model, arguments, train_dataset=data).train()
    assert result.training_loss == pytest.approx(wanted, abs=1e-4)
    assert len(seen) == 1 and seen[0]["cu_seq_lens_q"][-1] == 64


def test_a_loader_has_the_length_of_its_pipeline_unless_a_progress_bar_asks():
    from tqdm import tqdm

    data = packed(batch_size=1)
    assert len(data.to_torch()) == len(data) == 2
    assert tqdm(data.to_torch(), disable=False).total is None


@pytest.mark.parametrize(
    ("name", "end", "is_compiled"),
    [
        ("openai-community/gpt2", [50256], True),
        (SMOL, [2], True),
        ("FacebookAI/roberta-base", [], True),
        ("google-t5/t5-small", [], False),
    ],
)
def test_published_tokenizers_give_the_references_ids(name, end, is_compiled):
    from tokenizers import Tokenizer

    texts, reference = random_texts(500) + PARAGRAPHS[:300], Tokenizer.from_pretrained(name)
    data = ds.from_items(texts).tokenize(name)
    assert ("by fastokens" in data.explain()) == is_compiled
    assert [row["ids"].tolist() for row in run(data)[0]] == [
        reference.encode(text).ids + end for text in texts
    ]


def test_a_chat_is_what_transformers_makes_of_it():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    turns = [("user", "2+2?"), ("assistant", "4"), ("user", "Sure?"), ("assistant", "Yes, it is.")]
    chat = [{"role": role, "content": content} for role, content in turns]
    for given in (tokenizer, SMOL):
        ((row,), _) = run(ds.from_items([{"messages": chat}]).tokenize(given, "messages"))
        assert row["ids"].tolist() == tokenizer.apply_chat_template(chat, return_dict=True)["input_ids"]
        assert tokenizer.decode(row["labels"][row["labels"] >= 0]) == "4<|im_end|>Yes, it is.<|im_end|>"


def test_origins_on_a_device_are_those_of_the_batch_in_hand():
    with packed(batch_size=1).for_causal_lm("input_ids").to_device("cpu") as batches:
        batch = next(batches)
        wanted = [token for _, row in batches.origins() for token in DOCUMENTS[row]]
        assert batch["input_ids"][0, : len(wanted)].tolist() == wanted and batch["use_cache"] is False
