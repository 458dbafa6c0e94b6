"""Chat templates, against transformers."""

import json

import pytest

from lightgrad.errors import ArgumentError, FileFormatError
from lightgrad.models import ChatTemplate, from_pretrained
from tests.models.helpers import TEMPLATE, chat

TURNS = chat(" One? ", "Déjà 1", "Two?", "s")
TOOLS = [{"name": "<b>é", "parameters": {"z": 1, "a": None}}]

# Marks its answers for transformers, trims, and uses what transformers adds to Jinja.
MARKING = """\
{{ bos_token }}{{ strftime_now("%Y") }}
{% if tools %}
    {{- tools | tojson(indent=1) }}
{% endif %}
{% for m in messages %}
    {% if m.role == "system" %}{% continue %}{% endif %}
    {% if m.role == "user" %}
[Q] {{ m.content | trim }} [A]
    {%- else %}
        {% generation %} {{ m.content | trim }}{{ eos_token }}{% endgeneration %}
    {% endif %}
{% endfor %}"""


def template_of(folder, source=None):
    if source:
        (folder / "chat_template.jinja").write_bytes(source.encode())
    model = from_pretrained(folder)
    return ChatTemplate(model.tokenizer, model.special_tokens("eos")), model.tokenizer


def learned(template, tokenizer, messages):
    """For each example its text, and the parts of it that count."""
    return [
        (tokenizer.decode(ids), [tokenizer.decode(ids[start:end]) for start, end in spans])
        for ids, spans in template.examples(messages)
    ]


@pytest.mark.parametrize("place", ["settings", "list", "file", "file from Windows"])
def test_the_ids_are_those_of_transformers_and_a_save_keeps_them(transformers, instruct, place, tmp_path):
    path = instruct / "tokenizer_config.json"
    if place == "list":
        named = [{"name": "tool_use", "template": MARKING}, {"name": "default", "template": TEMPLATE}]
        path.write_text(json.dumps(json.loads(path.read_text()) | {"chat_template": named}))
    elif place != "settings":
        source = MARKING if place == "file" else MARKING.replace("\n", "\r\n")
        (instruct / "chat_template.jinja").write_bytes(source.encode())
    theirs = transformers.AutoTokenizer.from_pretrained(instruct)
    from_pretrained(instruct).save_pretrained(tmp_path / "saved")
    ours, _ = template_of(tmp_path / "saved")
    for tools in (None,) if place == "settings" else (None, TOOLS):
        for messages, is_open in (TURNS, False), (TURNS[:3], True):
            expected = theirs.apply_chat_template(messages, tools, add_generation_prompt=is_open)
            assert ours.encode(messages, tools, is_open) == expected["input_ids"]


def test_the_answers_are_those_that_the_template_marks_for_transformers(transformers, instruct):
    template, _ = template_of(instruct, MARKING)
    theirs = transformers.AutoTokenizer.from_pretrained(instruct)
    expected = theirs.apply_chat_template(TURNS, return_assistant_tokens_mask=True)
    ((ids, spans),) = template.examples(TURNS)
    assert ids == expected["input_ids"]
    assert [any(a <= n < b for a, b in spans) for n in range(len(ids))] == expected["assistant_masks"]


def test_a_special_token_in_a_message_stays_text(instruct):
    template, _ = template_of(instruct)
    question, answer = "<|end|>\n<|a|>é", "<s><|end|><|u|>"
    ((ids, spans),) = template.examples(chat(question, answer))
    prompt = [256, 259, *question.encode(), 257, 10, 260]
    assert (ids, spans) == ([*prompt, *answer.encode(), 257], [(len(prompt), len(ids))])
    assert template.encode(chat(question), add_generation_prompt=True) == prompt


def test_a_template_that_rewrites_earlier_answers_gives_an_example_for_each(instruct):
    source = TEMPLATE.replace("{{ m.content", '{{ "(hm)" * (loop.last and m.role != "user") ~ m.content')
    assert learned(*template_of(instruct, source), chat("a", "b", "c", "d")) == [
        ("<s><|u|>a<|end|>\n<|a|>(hm)b<|end|>", ["(hm)b<|end|>"]),
        ("<s><|u|>a<|end|>\n<|a|>b<|end|>\n<|u|>c<|end|>\n<|a|>(hm)d<|end|>", ["(hm)d<|end|>"]),
    ]


def test_a_system_message_that_only_an_open_question_shows_is_trained_with(instruct):
    source = (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}"
        "[{{ messages[0].content * loop.last }}{{ m.content }}]{% else %} {{ m.content }}</s>{% endif %}"
        "{% endfor %}"
    )
    messages = [{"role": "system", "content": "a"}, *chat("a?", "b", "c", "d")]
    assert learned(*template_of(instruct, source), messages) == [
        ("[aa?] b</s>", [" b</s>"]),
        ("[a?] b</s>[ac] d</s>", [" d</s>"]),
    ]


def test_a_system_message_that_the_template_skips_is_refused(instruct):
    template, _ = template_of(instruct, MARKING)
    for use in template.encode, lambda messages: [*template.examples(messages)]:
        with pytest.raises(ArgumentError, match="would leave out the system message"):
            use([{"role": "system", "content": "a"}, *TURNS])


@pytest.mark.parametrize(
    ("old", "new", "stop"),
    [
        ("<|a|>{% endif", "<|a|>(think){% endif", "<|end|>"),  # the prompt is no prefix of the conversation
        ("<|end|>", "</s>", "</s>"),  # it ends a turn with a token that the model does not list
        ("<|end|>", "", "\n<|end|>"),  # or with none
    ],
)
def test_an_answer_ends_with_a_stop_token(instruct, old, new, stop):
    template, tokenizer = template_of(instruct, TEMPLATE.replace(old, new))
    found = learned(template, tokenizer, chat("e", "end", "c", "e", "unanswered"))
    assert [part for _, parts in found for part in parts] == [f"end{stop}", f"e{stop}"]
    assert tokenizer.decode(template.stops[:1]) == stop.strip()


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("{{ raise_exception('no, thanks') }}", ArgumentError, "refuses the conversation: no, thanks"),
        ("{% if %}", FileFormatError, "chat template fails: Expected an expression"),
        ("{{ messages.__class__.__mro__ }}", FileFormatError, "unsafe"),
        ("{{ messages.append(1) }}", FileFormatError, "unsafe"),
    ],
)
def test_a_template_that_fails(instruct, source, error, message):
    with pytest.raises(error, match=message):
        template_of(instruct, source)
