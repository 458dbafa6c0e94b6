"""`lightgrad export`: writes a model for llama.cpp and Ollama."""

import argparse
from pathlib import Path

from lightgrad.cli._terminal import show
from lightgrad.models._gguf import FORMATS, export_gguf


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Write a model, with its tokenizer and chat template, for llama.cpp and Ollama."
    add = parser.add_argument
    add("model", metavar="MODEL", help="the folder or Hugging Face id of a model, a run or an adapter")
    add("--gguf", type=Path, required=True, metavar="FILE", help="where to write it")
    add(
        "--quantize",
        type=str.lower,
        choices=FORMATS,
        help="round the weights (default: keep them as they are)",
    )
    add("--revision", help="a branch, a tag or a commit on the hub")


def run(options: argparse.Namespace) -> int:
    context = export_gguf(options.model, options.gguf, options.quantize, revision=options.revision)
    show(f"wrote {options.gguf}: {options.gguf.stat().st_size / 1e6:,.1f} MB, for up to {context:,} tokens")
    return 0
