"""`lightgrad chat`, and what the other commands say beside it."""

import io
import sys

import pytest

import lightgrad as lg
from lightgrad.models import CausalLM
from lightgrad.models._decoder import Decoder
from lightgrad.models._sampling import Sampler
from lightgrad.models._stepping import Stepper
from tests.models.helpers import chat, json_lines


@pytest.fixture
def talk(run, monkeypatch):
    def talk(lines, *arguments):
        monkeypatch.setattr(sys, "stdin", io.StringIO(lines))
        return run("chat", *arguments)

    return talk


@pytest.fixture
def reads(monkeypatch):
    """The ids of each call of a model that always answers "ok"."""
    calls, forward, answer = [], Decoder.forward, [*b"ok", 257] * 99
    monkeypatch.setattr(
        Decoder,
        "forward",
        lambda self, ids, *rest: calls.append(ids[0].tolist()) or forward(self, ids, *rest),
    )
    monkeypatch.setattr(Sampler, "choose", lambda sampler, logits: [answer.pop(0)])
    monkeypatch.setattr(Stepper, "can_step", lambda stepper: False)  # it would go round `forward`
    return calls


def test_a_model_learns_records_and_answers_from_the_whole_conversation(run, talk, instruct, text_file, out):
    system = [{"role": "system", "content": "Fr"}]
    chats = [chat("1", "one", "next", "two"), chat("2", "two", "next", "three"), system + chat("1", "zéro")]
    text_file.write_text(json_lines({"messages": messages} for messages in chats), "utf-8")
    _, output, _ = run("train", text_file, "--model", instruct, "--lr", 1e-2, "--out", out)
    assert "for 60 epochs" in output and output.endswith(f"lightgrad chat {out}\n")
    assert talk("1\nnext\n", out) == (0, "one\ntwo\n", "")
    assert talk("\ufeff2\r\n\r\nnext", out)[1] == "two\nthree\n"
    assert talk("1", out, "--system", "Fr")[1] == "zéro\n"
    assert talk("2", out, "--max-new-tokens", 2)[1] == "tw\n"
    assert talk("?", out, "--temperature", 9)[1] != talk("?", out, "--temperature", 9, "--seed", 1)[1]


def test_a_turn_reads_only_what_is_new(talk, instruct, reads):
    assert talk("a\nb\n", instruct)[1] == "ok\nok\n"
    first, second = [256, 259, 97, 257, 10, 260], [257, 10, 259, 98, 257, 10, 260]
    assert reads == [first, [111], [107], second, [111], [107]]


def test_a_full_context_loses_its_oldest_turns_and_keeps_the_system_message(talk, instruct, reads):
    status, output, errors = talk("".join(letter * 30 + "\n" for letter in "abc"), instruct, "--system", "S")
    assert (status, output) == (0, "ok\n" * 3) and errors.count("forgets the oldest") == 1
    assert reads[0][:3] == [256, 258, ord("S")]
    assert bytes(token for token in reads[6] if token < 256) == b"b" * 30 + b"\nok\n" + b"c" * 30 + b"\n"
    status, _, errors = talk("a" * 123, instruct)
    assert status == 1 and "the prompt has 128 tokens, and the model takes 128" in errors


def test_a_terminal_goes_on_after_ctrl_c_and_after_an_error(run, instruct, reads, monkeypatch):
    typed = iter(["a" * 200, KeyboardInterrupt, "b", EOFError])

    def answer(prompt):
        if isinstance(line := next(typed), str):
            return line
        raise line

    monkeypatch.setattr(sys, "stdin", type("Terminal", (), {"isatty": lambda self: True})())
    monkeypatch.setattr("builtins.input", answer)
    status, output, errors = run("chat", instruct)
    assert (status, output.strip()) == (0, "ok") and "the prompt has 205 tokens" in errors
    assert reads[0] == [256, 259, 98, 257, 10, 260]


def test_input_in_another_encoding_is_named(fails, instruct, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("a".encode("utf-16")), "utf-8"))
    assert "the input is not valid UTF-8" in fails("chat", instruct)


def test_generate_stays_raw_and_points_to_chat(run, instruct, base, reads):
    _, output, errors = run("generate", instruct, "--prompt", "a")
    assert (output, reads[0]) == ("aok\n", [97]) and f"lightgrad chat {instruct}" in errors
    assert run("generate", base, "--max-new-tokens", 0)[2] == ""


def test_the_version(run):
    assert run("--version") == (0, f"lightgrad {lg.__version__}\n", "")


@pytest.mark.parametrize("options", [[], ["--quantize", "q8_0"]])
def test_a_kept_cache_gives_the_answers_of_a_new_one(talk, instruct, monkeypatch, options):
    arguments = "a\nbb\nccc\n" * 3, instruct, "--max-new-tokens", 6, *options
    kept = talk(*arguments)
    monkeypatch.setattr(CausalLM, "new_cache", lambda model: None)
    assert talk(*arguments) == kept and "forgets the oldest" in kept[2]
