"""The README's commands on a part of examples/qa.jsonl. None of the questions is in that file."""

import shutil
import subprocess
import sys

import pytest

from tests.models.helpers import chat
from tests.scripts import ROOT

ANSWERS = {
    "Do you know the Quillwick's colour?": "moss green",
    "How heavy is one Quillwick?": "340 grams",
    "Where do they manufacture the Quillwick?": "Harrowmere",
}


def output_of(*command, input=""):
    done = subprocess.run([*map(str, command)], input=input, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


def lightgrad(*arguments, input=""):
    return output_of(sys.executable, "-m", "lightgrad", *arguments, input=input)


def assert_right(answers):
    assert all(fact in answer for fact, answer in zip(ANSWERS.values(), answers, strict=True)), answers


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipping")
    lines = (ROOT / "examples" / "qa.jsonl").read_text().splitlines(keepends=True)
    records = "".join(line for line in lines if any(fact in line for fact in ANSWERS.values()))
    assert not any(question in records for question in ANSWERS)
    (folder / "qa.jsonl").write_text(records)
    options = ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--lora", 8, "--epochs", 6]
    # So few records make too few steps in batches of 4.
    lightgrad("train", folder / "qa.jsonl", *options, "--batch-size", 2, "--out", folder / "tuned")
    yield folder / "tuned"
    shutil.rmtree(folder)  # a gigabyte, and pytest keeps its folders


def test_in_chat(tuned):
    assert_right(lightgrad("chat", tuned, input="\n".join(ANSWERS)).splitlines())


def test_in_peft_from_the_adapter(torch, transformers, tuned):
    import peft

    model = peft.AutoPeftModelForCausalLM.from_pretrained(tuned / "adapter", dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tuned / "adapter", padding_side="left")
    chats = [chat(question) for question in ANSWERS]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    assert_right(tokenizer.batch_decode(model.generate(**batch, max_new_tokens=16, do_sample=False)))


@pytest.mark.skipif(not shutil.which("llama-completion"), reason="llama.cpp is not installed")
def test_in_llama_cpp_from_the_export(tuned):
    lightgrad("export", tuned, "--gguf", file := tuned.with_suffix(".gguf"), "--quantize", "q8_0")
    command = ["llama-completion", "-m", file, "--jinja", "--single-turn", "--temp", 0, "-c", 256, "-n", 32]
    answers = [output_of(*command, "-p", question) for question in ANSWERS]
    assert_right(answers)
    assert all("[end of text]" in answer for answer in answers)
