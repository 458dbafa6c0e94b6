"""From the messages of a conversation to the text and the ids that a model was tuned on."""

from __future__ import annotations

import bisect
import datetime
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

from lightgrad._extras import require
from lightgrad.errors import ArgumentError, FileFormatError, LightgradError
from lightgrad.models._tokenizer import Tokenizer

Message = Mapping[str, Any]
Span = tuple[int, int]

# A noncharacter. Inside a special token's text it prevents the match, and the normalizer then drops it.
_BREAK = "\ufdd0"
# transformers' tag that marks answers. Here they are found without it.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")


class ChatTemplate:
    """A tokenizer's chat template, run in Jinja's sandbox with the names that transformers gives it.

    A special token's text in a message stays text. `stops` has the ids that end a turn: those given, the
    tokenizer's end token, and the one that the template writes. `today` is the date that it is told.
    """

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[int] = ()) -> None:
        self._sources = tokenizer.chat_templates
        if "default" not in self._sources:
            raise ArgumentError(
                "the model has no chat template, in chat_template.jinja or tokenizer_config.json: "
                "choose one that is tuned on conversations, often named Instruct"
            )
        self._jinja = require("jinja2.sandbox", "hub", "a chat template").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self.today = datetime.date.today()
        self.reads_date = any("strftime_now" in source for source in self._sources.values())
        self._jinja.filters["tojson"] = _to_json
        self._jinja.globals |= tokenizer.named_tokens
        self._jinja.globals |= {
            "raise_exception": _refuse,
            "strftime_now": lambda form: self.today.strftime(form),
        }
        self._compiled: dict[str, Any] = {}
        self._untried = {"system", "developer"}
        self._backend = tokenizer._backend
        added = self._backend.get_added_tokens_decoder()
        self._specials = _any_of([token.content for token in added.values() if token.special])

        probe = self.render([{"role": "user", "content": "?"}, {"role": "assistant", "content": "\ufdd1"}])
        closing = self._specials.search(probe.rpartition("\ufdd1")[2])
        names = filter(None, [closing and closing[0], tokenizer.named_tokens.get("eos_token")])
        self.stops: list[int] = list(dict.fromkeys([*map(self._backend.token_to_id, names), *stops]))
        self._stop_texts = [added[token].content for token in self.stops if token in added]
        self._stop = _any_of(self._stop_texts)

    def render(
        self, messages: Sequence[Message], tools: Any = None, add_generation_prompt: bool = False
    ) -> str:
        """The text that transformers' `apply_chat_template` gives."""
        name = "tool_use" if tools and "tool_use" in self._sources else "default"
        source = self._sources[name]
        for key, is_used in ("tools", tools), ("tool_calls", any(m.get("tool_calls") for m in messages)):
            if is_used and key not in source:
                raise ArgumentError(f"the model's chat template would leave out the {key}")
        try:
            if name not in self._compiled:
                plain = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), source)
                self._compiled[name] = self._jinja.from_string(plain)
            text: str = self._compiled[name].render(
                messages=messages, tools=tools, documents=None, add_generation_prompt=add_generation_prompt
            )
        except LightgradError:
            raise
        except Exception as error:  # a template can raise anything
            raise FileFormatError(f"the model's chat template fails: {error!s:.300}") from error
        return text

    def encode(
        self, messages: Sequence[Message], tools: Any = None, add_generation_prompt: bool = False
    ) -> list[int]:
        self._check_instructions(messages)
        text = self.render(self._as_text(messages), self._as_text(tools), add_generation_prompt)
        return list(self._encoding(text).ids)

    def examples(
        self, messages: Sequence[Message], tools: Any = None
    ) -> Iterator[tuple[list[int], list[Span]]]:
        """Ids, and the ranges of them that the assistant writes, with its stop token.

        An answer with a "weight" of 0 is only context. Each answer follows the text that it would follow in
        a chat, so a template that rewrites earlier answers, as Qwen3's does, gives several examples.
        """
        self._check_instructions(messages)
        messages, tools = self._as_text(messages), self._as_text(tools)
        text, spans = "", list[Span]()
        for number, message in enumerate(messages):
            if message["role"] == "assistant" and message.get("weight") != 0:
                longer, start = self._up_to_answer(messages[: number + 1], tools)
                if not longer.startswith(text):
                    yield self._example(text, spans)
                    spans = []
                text = longer
                spans.append((start, len(text)))
        if spans:
            yield self._example(text, spans)

    def _check_instructions(self, messages: Sequence[Message]) -> None:
        """Many templates skip a role that they do not know."""
        for role in self._untried & {message.get("role") for message in messages}:
            probe = [{"role": role, "content": "\ufdd1"}, {"role": "user", "content": "?"}]
            if "\ufdd1" not in self.render(probe, None, True):
                raise ArgumentError(f"the model's chat template would leave out the {role} message")
            self._untried.remove(role)

    def _up_to_answer(self, messages: Sequence[Message], tools: Any) -> tuple[str, int]:
        """The text as far as the last message's stop token, and where the model takes over in it."""
        prompt, text = self.render(messages[:-1], tools, True), self.render(messages, tools)
        start = len(prompt)
        if not text.startswith(prompt):  # it has something more, such as an opening <think>
            content = messages[-1].get("content", "").strip()
            blanked = self._specials.sub(lambda token: "\0" * len(token[0]), text)
            if not content or (start := blanked.rfind(content)) < 0:
                raise ArgumentError("the answer cannot be found in what the model's chat template writes")
            # Mistral's shows the system message only beside a question that is still open.
            first = messages[0].get("content", "").strip()
            if messages[0]["role"] == "system" and prompt.count(first) > text.count(first, 0, start):
                text, start = prompt + text[len(text[:start].rstrip()) :], len(prompt)
        stop = self._stop.search(text, start)
        return text[: stop.end()] if stop else text + "".join(self._stop_texts[:1]), start

    def _example(self, text: str, spans: Sequence[Span]) -> tuple[list[int], list[Span]]:
        encoding = self._encoding(text)
        ids, ends = encoding.ids, [end for _, end in encoding.offsets]
        return ids, [(bisect.bisect(ends, start), bisect.bisect(ends, end)) for start, end in spans]

    def _as_text(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._specials.sub(lambda token: token[0][0] + _BREAK + token[0][1:], value)
        if isinstance(value, Mapping):
            return {self._as_text(key): self._as_text(item) for key, item in value.items()}
        return [*map(self._as_text, value)] if isinstance(value, list | tuple) else value

    def _encoding(self, text: str) -> Any:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"the text has {text[error.start]!a}, which is no character") from None
        backend = self._mending_backend if _BREAK in text else self._backend
        return backend.encode(text, add_special_tokens=False)

    @cached_property
    def _mending_backend(self) -> Any:
        description = json.loads(self._backend.to_str())
        steps = [{"type": "Replace", "pattern": {"String": _BREAK}, "content": ""}, description["normalizer"]]
        description["normalizer"] = {"type": "Sequence", "normalizers": [*filter(None, steps)]}
        for token in description["added_tokens"]:
            token["normalized"] &= not token["special"]
        return self._backend.from_str(json.dumps(description))


def _any_of(texts: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter would escape for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(reason: str) -> NoReturn:
    raise ArgumentError(f"the model's chat template refuses the conversation: {reason!s:.300}")
