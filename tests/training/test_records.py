"""Records as people save them, the examples that they make, and those that are refused."""

import gzip
import json
import tracemalloc

import pytest

from lightgrad.models import from_pretrained
from lightgrad.training.examples import Corpus
from lightgrad.training.records import RecordEncoder
from tests.models.helpers import chat, json_lines

ANSWER = "Déjà\u2028[vu],\n{}"
RECORDS = [{"messages": chat("Q?", ANSWER)}, {"messages": chat("R?", "No")}]
EXPECTED = [
    (f"<s><|u|>{q}<|end|>\n<|a|>{a}<|end|>", f"{a}<|end|>") for q, a in [("Q?", ANSWER), ("R?", "No")]
]
LINES, PRETTY = json_lines(RECORDS), json.dumps(RECORDS, indent=2)
GOOD = json_lines(RECORDS[1:])


def read(folder, *paths):
    """Each example's text, and the text of its labels."""
    model = from_pretrained(folder)
    examples = Corpus(paths, None, RecordEncoder(model, model.tokenizer)).examples(100)
    rows = [next(examples[n : n + 1].inputs())[:2] for n in range(len(examples))]
    return [tuple(model.tokenizer.decode(row[row >= 0].tolist()) for row in pair) for pair in rows]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("qa.jsonl", LINES.encode()),
        ("qa.jsonl", ("\n" + LINES.replace("\n", "\r\n \r\n")).encode("utf-8-sig")),
        ("qa.jsonl", LINES.replace("\n", "\r\n").rstrip().encode("utf-16")),
        ("qa.jsonl", LINES.replace("}\n", "},\n").encode()),
        ("qa.json", LINES.encode()),
        ("qa.txt", LINES.encode()),
        ("qa.csv", PRETTY.encode()),
        ("qa.jsonl", PRETTY.encode()),
        ("qa.json", json.dumps(RECORDS).encode()),
        ("qa.json", "".join(json.dumps(record, indent=1) for record in RECORDS).encode()),
        ("qa.jsonl.gz", gzip.compress(LINES.encode())),
        ("qa", gzip.compress(PRETTY.encode("utf-16"))),
    ],
    ids=range(12),
)
@pytest.mark.parametrize("block_length", [23, 1 << 20])
def test_files_as_people_save_them(instruct, name, data, block_length, tmp_path, monkeypatch):
    monkeypatch.setattr("lightgrad.training.data._BLOCK_LENGTH", block_length)
    (tmp_path / name).write_bytes(data)
    assert read(instruct, tmp_path / name) == EXPECTED


PARTS = [{"type": "text", "text": "N"}, {"type": "text", "text": "o", "image": None}]


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "R?", "completion": "No", "messages": None, "id": 7},
        {"prompt": chat("R?"), "completion": chat("", "No")[1:]},
        {"messages": chat("R?", PARTS, "unanswered"), "prompt": "R?", "tools": []},
        {"messages": [{"role": "User", "content": "R?"}, chat("", "No")[1] | {"tool_calls": None}]},
    ],
)
def test_other_spellings_of_a_record(instruct, record, text_file):
    text_file.write_text(json_lines([record]))
    assert read(instruct, text_file) == EXPECTED[1:]


def test_which_tokens_are_learned(instruct, tmp_path):
    first, second = chat("a", "b"), chat("c", "d")
    records = [
        {"system": "Be.", "messages": first + second},
        {"messages": [first[0], first[1] | {"weight": 0}, *second]},
        {"prompt": first + second[:1], "completion": "d"},
        *({"text": text} for text in ["<s>one", " ", "two<|end|>"]),
    ]
    (tmp_path / "a.jsonl").write_text(json_lines(records))
    (tmp_path / "b.txt").write_text("[1] {plain}")
    found = read(instruct, tmp_path / "b.txt", tmp_path / "a.jsonl")
    assert found[1][0].startswith("<s><|s|>Be.<|end|>\n<|u|>a")
    expected = ["1] {plain}\n", "b<|end|>d<|end|>", "d<|end|>", "d<|end|>", "one<|end|>", "wo<|end|>"]
    assert [labels for _, labels in found] == expected


def test_a_model_without_a_template(fails, instruct, records_file, text_file, out):
    settings = instruct / "tokenizer_config.json"
    changes = {"chat_template": None, "add_bos_token": True}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | changes))
    text_file.write_text(json_lines([{"prompt": "1+1=", "completion": "2"}, {"text": "<s>x"}, {"text": "y"}]))
    expected = [("<s>1+1=2<|end|>", "2<|end|>"), ("<s>x<|end|>", "x<|end|>"), ("<s>y<|end|>", "y<|end|>")]
    assert read(instruct, text_file) == expected
    assert "line 1: the model has no chat template" in fails("train", records_file, "--model", instruct)
    assert "has no chat template: `lightgrad generate`" in fails("chat", instruct)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"text": "a}\n' + GOOD, "not valid JSON: Invalid control character"),
        (
            '{"text": "a"\n' + GOOD,
            "not valid JSON: Expecting ',' delimiter at '{\"messages\": [{\"role' on line 4",
        ),
        ("{'text': 'a'}", "property name enclosed in double quotes"),
        ('{"text": "a"', "the file is cut short"),
        ('{"text": "a", "text": "b"}', "an object has a key twice"),
        ('{"text": ' + "[" * 10**5, "nested too deeply"),
        ('{"text": "' + "a" * (6 << 20) + '"}', "the record has over 4,194,304 characters"),
        ('{"text": "\\ud83d"}', "not valid Unicode"),
        ('{"prompt": "\\ud83d", "completion": "a"}', "which is no character"),
        ('"text"', "the record must be an object"),
        ({"instruction": "a", "output": "b"}, 'or "text", but this one has instruction, output'),
        ({"conversations": [{"from": "human", "value": "a"}]}, "but this one has conversations"),
        ({"messages": [{"from": "human", "value": "a"}]}, 'needs "role" and "content", but has from, value'),
        ({"prompt": "a", "completion": None}, "but this one has prompt"),
        ({"prompt": "a", "completion": 4}, "completion must be text, not 4"),
        ({"messages": chat("a", " ")}, "the content of message 2 is empty"),
        ({"messages": chat([{"type": "image"}], "b")}, "the content of message 1 must be text"),
        ({"messages": [{"role": "gpt", "content": "a"}]}, "message 1 has the role 'gpt'"),
        ({"messages": chat("a")}, "no message of the assistant"),
        ({"messages": chat(*"ab" * 501)}, "a list of 1 to 1000 messages"),
        ({"messages": chat("a", "b"), "tools": [{"name": "f"}]}, "would leave out the tools"),
        ({"messages": [*chat("a"), {"role": "assistant", "tool_calls": [{}]}]}, "leave out the tool_calls"),
        ({"text": "a" * 128}, "the record has 129 tokens, and the context is 128"),
    ],
    ids=range(23),
)
def test_a_bad_record_is_refused_with_its_line(fails, instruct, bad, message, text_file, out):
    text_file.write_text(f"{GOOD}\n{bad if isinstance(bad, str) else json.dumps(bad)}\n")
    found = fails("train", text_file, "--model", instruct, "--out", out)
    assert f"{text_file}, line 3: " in found and message in found
    assert not out.exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "qa.json",
            PRETTY.replace('"No"', "null"),
            f"line {PRETTY.count(chr(10)) // 2 + 2}: message 2 needs",
        ),
        ("qa.json", PRETTY[:-1], "the file is cut short"),
        ("qa.json", "[]", "it holds no record"),
        ("qa.txt", json.dumps({"data": RECORDS}), "but this one has data"),
        ("qa.txt", '["a", "b"]', "must be an object"),
        ("qa.txt", "My records\n" + LINES, "line 1: not valid JSON"),
        ("qa.jsonl", "plain text", "line 1: not valid JSON"),
        ("qa.CSV", "a,b\n1,2\n", "is a CSV table"),
        ("qa.txt", '"Question";"Right answer"\n1;2\n', "is a CSV table"),
        ("qa.txt", "sep=,\nprompt,completion\n1,2\n", "is a CSV table"),
        ("qa.txt", f"```json\n{PRETTY}\n```", "line 1: not valid JSON"),
        ("qa.yml", "- text: a\n", "is YAML"),
    ],
    ids=range(12),
)
def test_a_structured_file_is_never_read_as_text(fails, instruct, name, text, message, tmp_path, out):
    (tmp_path / name).write_text(text, "utf-8")
    assert message in fails("train", tmp_path / name, "--model", instruct, "--out", out)


def test_long_records_are_left_out_only_on_request(run, fails, instruct, records_file, out):
    command = ["train", records_file, "--model", instruct, "--context", 30, "--steps", 1, "--out", out]
    report = "line 2: the record has 36 tokens, and the context is 30 (2 are too long, with up to 39)"
    assert report in fails(*command)
    status, output, _ = run(*command, "--skip-long")
    assert status == 0 and report in output and "on 5 examples" in output


def test_memory_follows_the_tokens_of_a_large_array(instruct, text_file, monkeypatch):
    monkeypatch.setattr("lightgrad.training.data._BLOCK_LENGTH", 1 << 14)
    text_file.write_text(json.dumps([{"text": "short", "source": "x" * 10_000}] * 500))
    model = from_pretrained(instruct)
    encoder = RecordEncoder(model, model.tokenizer)
    encoder.examples({"text": "loads the tokenizer"})
    tracemalloc.start()
    try:
        corpus = Corpus([text_file], None, encoder)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(corpus.tokens) == 500 * 6 and peak < text_file.stat().st_size / 10
