import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import decoders

import loader as ds
from tests.items.corpora import run
from tests.tokens.samples import tokenizer

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Say yes"},
    {"role": "assistant", "content": "yes"},
    {"role": "user", "content": "yes? Again"},
    {"role": "assistant", "content": "the same"},
]
ANSWERS = ["yes<|im_end|>", "the same<|im_end|>"]


def chatml(body="{{ m.content }}<|im_end|>", prompt="", end=""):
    return (
        f"{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}\n{body}{{{{ '\\n' }}}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<|im_start|>assistant\n{prompt}{{% else %}}{end}{{% endif %}}"
    )


THINKS_LAST = (
    "{% if loop.last and m.role == 'assistant' %}<think></think>{% endif %}{{ m.content }}<|im_end|>"
)
MARKED = (
    "{% if m.role == 'assistant' %}{%- generation -%} {{ m.content }} {%- endgeneration %}"
    "{% else %}{{ m.content }}{% endif %}<|im_end|>"
)
INSTRUCTIONS = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %} {{ m.content }}{{ eos_token }}"
    "{% else %}[INST] {{ m.content }} [/INST]{% endif %}{% endfor %}"
)
NO_SEPARATOR = "{% for m in messages %}{{ m.content }}{% endfor %}"


def chats(folder, template, rows):
    tokenizer("llama3").save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "<|endoftext|>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return (rows if isinstance(rows, ds.Dataset) else ds.from_items(rows)).tokenize(folder, "messages")


def decoded(ids):
    rules = tokenizer("llama3")
    rules.decoder = decoders.ByteLevel()
    return rules.decode(list(ids), skip_special_tokens=False)


def learnt(row):
    assert all(label in (-100, token) for label, token in zip(row["labels"], row["ids"], strict=True))
    runs = itertools.groupby(row["labels"].tolist(), lambda label: label != -100)
    return [decoded(labels) for is_learnt, labels in runs if is_learnt]


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        (chatml(), ANSWERS),
        ([{"name": "tool_use", "template": ""}, {"name": "default", "template": chatml()}], ANSWERS),
        (chatml(prompt="<think>"), ANSWERS),
        (chatml(end="<|endoftext|>"), [ANSWERS[0], ANSWERS[1] + "\n<|endoftext|>"]),
        (chatml(THINKS_LAST), [ANSWERS[0], "<think></think>" + ANSWERS[1]]),
        (chatml(MARKED), ["yes", "the same"]),
        (INSTRUCTIONS, [" yes<|endoftext|>", " the same<|endoftext|>"]),
    ],
    ids=["plain", "named", "long prompt", "ending", "reasoning", "marked", "no prompt"],
)
def test_only_the_assistants_turns_have_labels(template, wanted, tmp_path):
    ((row,), _) = run(chats(tmp_path, template, [{"messages": CHAT}]))
    assert learnt(row) == wanted
    assert decoded(row["ids"]).count("<s>") == (template == INSTRUCTIONS)


def test_a_token_across_the_start_of_an_answer_is_the_references(tmp_path):
    chat = [{"role": "user", "content": "a th"}, {"role": "assistant", "content": "e end"}]
    ((row,), _) = run(chats(tmp_path, NO_SEPARATOR, [{"messages": chat}]))
    assert row["ids"].tolist() == tokenizer("llama3").encode("a the end", add_special_tokens=False).ids
    assert learnt(row) == [" the end"]


def test_tools_and_their_calls_from_parquet(tmp_path):
    body = "{{ m.tool_calls | tojson if 'tool_calls' in m else m.content }}<|im_end|>"
    chat = [{"role": "user", "content": "go"}, {"role": "assistant", "tool_calls": [{"name": "<\u00e9>"}]}]
    pq.write_table(pa.Table.from_pylist([{"messages": chat, "tools": ["saw"]}]), tmp_path / "a.parquet")
    rows = ds.read_parquet(tmp_path / "a.parquet")
    ((row,), _) = run(chats(tmp_path, "{{ tools[0] }}" + chatml(body), rows))
    assert decoded(row["ids"]).startswith("saw<|im_start|>user\ngo<|im_end|>")
    assert learnt(row) == ['[{"name": "<\u00e9>"}]<|im_end|>']


@pytest.mark.parametrize(
    ("template", "chat", "message"),
    [
        (None, CHAT, "no chat template"),
        (chatml(), [{"from": "human", "value": "a"}], 'with "role" and "content"'),
        (chatml(), [{"role": "user", "text": "a"}], 'neither "content"'),
        ("{{ raise_exception('Roles must alternate') }}", CHAT, "refuses the messages: Roles must"),
        ("{{ messages.append(1) }}", CHAT, "unsafe"),
        ("{{ messages | length }}" + chatml(), CHAT, "cannot be told"),
    ],
)
def test_a_chat_that_cannot_be_labelled_is_an_error(template, chat, message, tmp_path):
    with pytest.raises(ds.DatasetError, match=message):
        run(chats(tmp_path, template, [{"messages": chat}]))


def test_labels_cannot_be_left_out_of_a_pack_by_mistake(tmp_path):
    data = chats(tmp_path, chatml(), [{"messages": CHAT}] * 3)
    with pytest.raises(ds.DatasetError, match=r"pack\(256, \['ids', 'labels'\]\)"):
        run(data.pack(256, "ids"))
    assert run(data.project("ids").pack(256, "ids"))[0]
    ((batch,), _) = run(data.pack(256, ["ids", "labels"]).batch(1).for_causal_lm())
    assert learnt({"ids": batch["input_ids"][0], "labels": batch["labels"][0]}) == ANSWERS * 3
