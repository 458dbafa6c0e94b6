"""`lightgrad chat`: a conversation with a model, from a terminal or a pipe."""

import argparse
import contextlib
import importlib
import itertools
import sys

from lightgrad.cli._generate import DEFAULT_TEMPERATURE, add_sampling_options, given_settings
from lightgrad.cli._loading import add_model_options, load_model
from lightgrad.cli._terminal import CommandError, show, show_error, show_note
from lightgrad.errors import ArgumentError
from lightgrad.models import ChatTemplate, stream_text

DEFAULT_LENGTH = 1024


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Talk to a model through its chat template. Each line of input is a message."
    parser.add_argument("--system", metavar="TEXT", help="the system message (default: the template's)")
    add_sampling_options(parser, DEFAULT_LENGTH, 0)
    add_model_options(parser)


class _Conversation:
    def __init__(self, options: argparse.Namespace) -> None:
        self._model, self._tokenizer = load_model(options)
        if not self._tokenizer.chat_templates:
            raise CommandError(f"{options.model} has no chat template: `lightgrad generate` continues a text")
        self._template = ChatTemplate(self._tokenizer, self._model.special_tokens("eos"))
        self._model.generation_settings["eos_token_id"] = self._template.stops
        self._cache = self._model.new_cache()
        self._system = [] if options.system is None else [{"role": "system", "content": options.system}]
        self._turns: list[dict[str, str]] = []
        self._seeds, self._given = itertools.count(options.seed), given_settings(options)
        self._temperature = 0 if options.top_k is options.top_p is None else DEFAULT_TEMPERATURE

    def answer(self, line: str) -> None:
        """Shows the answer as it comes. If this raises, the conversation is as it was."""
        if not (text := line.removeprefix("\ufeff").strip()):
            return
        turns = [*self._turns, {"role": "user", "content": text}]
        context = self._model.config.max_position_embeddings
        room = min(self._given["max_new_tokens"] or DEFAULT_LENGTH, context // 4)
        while (
            len(ids := self._template.encode(self._system + turns, None, True)) > context - room and turns[1:]
        ):
            del turns[:2]
        if len(ids) >= context:
            raise CommandError(
                f"the prompt has {len(ids)} tokens, and the model takes {context} with its answer"
            )
        if len(turns) <= len(self._turns):
            show_note("the model's context is full, so it forgets the oldest turns")
        pieces = stream_text(
            self._model,
            self._tokenizer,
            ids,
            next(self._seeds),
            given=self._given,
            settings=self._model.generation_settings,
            defaults={
                "max_new_tokens": min(DEFAULT_LENGTH, context - len(ids)),
                "temperature": self._temperature,
            },
            cache=self._cache,
        )
        answer = ""
        try:
            for piece in pieces:
                show(piece if answer.strip() else piece.lstrip(), end="")
                answer += piece
        finally:
            show("")
        self._turns = [*turns, {"role": "assistant", "content": answer.strip()}]


def run(options: argparse.Namespace) -> int:
    conversation = _Conversation(options)
    try:
        if sys.stdin.isatty():
            _talk_in_terminal(conversation)
        else:
            for line in sys.stdin:
                conversation.answer(line)
    except UnicodeDecodeError as error:
        raise CommandError(f"the input is not valid {error.encoding.upper()}: convert it") from None
    return 0


def _talk_in_terminal(conversation: _Conversation) -> None:
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")  # which gives `input` editing and history
    show_note("Ctrl-C takes back a turn, and Ctrl-D ends the chat")
    while True:
        try:
            conversation.answer(input("> "))
        except (CommandError, ArgumentError) as error:
            show_error(str(error))
        except KeyboardInterrupt:
            show("")
        except EOFError:
            return show("")
