"""Records in JSON or JSON Lines: finding them in a text, one at a time, and the examples that they make."""

from __future__ import annotations

import datetime
import itertools
import json
import operator
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from lightgrad.models import CausalLM, ChatTemplate, Tokenizer
from lightgrad.training.data import TextError

_LONGEST_RECORD = 1 << 22  # characters
_MOST_MESSAGES = 1000  # the template runs twice for each answer
_ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")
_NEEDS = 'a record needs "messages", or "prompt" and "completion", or "text"'

_JSON_START = re.compile(r"""(?:(?:```|//).*\n)?[\s\[]*\{\s*["']|\s*\[\s*"[^"\n]*"\s*[,\]]""")
_OBJECT_LINE = re.compile(r'^[ \t]*\{ *"', re.MULTILINE)
_COLUMNS = {"messages", "prompt", "completion", "text", "question", "answer", "instruction", "output"}
_BETWEEN_RECORDS = re.compile(r"[\s,]*")


def holds_records(path: Path, start: str) -> bool:
    """Whether a file that begins with `start` is JSON, by its name or its contents. A table is refused."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    lines = [line for line in start.split("\n") if line.strip()]
    if _JSON_START.match(start) or 2 * len(_OBJECT_LINE.findall(start)) > len(lines):
        return True
    if suffix in (".csv", ".tsv") or any(_is_header(line, 1 + (n > 0)) for n, line in enumerate(lines[:5])):
        raise TextError(f"{path} is a CSV table: save it as JSON Lines, with a record on each line; {_NEEDS}")
    if suffix in (".yaml", ".yml"):
        raise TextError(f"{path} is YAML: save it as JSON Lines, with a record on each line; {_NEEDS}")
    return suffix in (".json", ".jsonl", ".ndjson")


def _is_header(line: str, known: int) -> bool:
    """Whether it is a row of short names, so many of which are usual in a table of records."""
    names = [name.strip(' "').lower() for name in re.split(r"[,;\t|]", line)]
    is_short = all(name.count(" ") < 2 for name in names)
    return len(names) > 1 and is_short and len(_COLUMNS.intersection(names)) >= known


def parse_records(path: Path, blocks: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Each value with its first line. Values follow each other, or are the elements of arrays that do."""
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    text, at, line, in_array = "", 0, 1, False
    while True:
        start = _BETWEEN_RECORDS.match(text, at).end()  # type: ignore[union-attr]
        line, at = line + text.count("\n", at, start), start
        if text.startswith("]" if in_array else "[", at):
            at, in_array = at + 1, not in_array
            continue
        try:
            record, end = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            if len(text) - at <= _LONGEST_RECORD and (block := next(blocks, None)):
                text, at = text[at:] + block, 0  # the record may go on there
                continue
            if at == len(text) and not in_array:
                return
            raise TextError(f"{path}, line {line}: {_fault(error, at, line)}") from None
        except RecursionError:
            raise TextError(f"{path}, line {line}: the record is nested too deeply") from None
        except ValueError as error:
            raise TextError(f"{path}, line {line}: {error!s:.200}") from None
        yield line, record
        line, at = line + text.count("\n", at, end), end


def _fault(error: json.JSONDecodeError, start: int, line: int) -> str:
    """What is wrong with the record that begins at `start` of the error's text, on `line` of its file."""
    text, place = error.doc, error.pos
    if len(text) - start > _LONGEST_RECORD and (len(text) - place < 16 or "Unterminated" in error.msg):
        return f"the record has over {_LONGEST_RECORD:,} characters; {_NEEDS}"
    if not text[place:].strip():
        return "the file is cut short: a bracket or a quote is never closed"
    found = text[place : place + 20].partition("\n")[0] or "\n"
    line += text.count("\n", start, place)
    return f"not valid JSON: {error.msg.removesuffix(' at')} at {found!r} on line {line}"


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError(f"an object has a key twice: {[key for key, _ in pairs]}")
    return fields


class RecordEncoder:
    """Makes examples of records. `day` is the ordinal of the date for the chat template, or 0 for today."""

    def __init__(self, model: CausalLM, tokenizer: Tokenizer, day: int = 0) -> None:
        self.tokenizer, self.vocab_size = tokenizer, model.config.vocab_size
        self.day = day
        self.has_chats = False
        self._stops, self._limit = model.special_tokens("eos"), model.config.max_position_embeddings

    @cached_property
    def template(self) -> ChatTemplate:
        template = ChatTemplate(self.tokenizer, self._stops)
        if template.reads_date:
            self.day = self.day or template.today.toordinal()
            template.today = datetime.date.fromordinal(self.day)
        self.has_chats = True
        return template

    def examples(self, value: Any) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """Ids, each with the ranges of them that are learned. A bad record raises ValueError."""
        record = _fields(value, "the record")
        if "messages" in record:
            messages = _messages(record["messages"], "messages")
        elif "prompt" in record and "completion" in record:
            prompt, completion = record["prompt"], record["completion"]
            if isinstance(prompt, str) and not self.tokenizer.chat_templates:
                return [self._continued(prompt, _text(completion, "completion", may_be_blank=False))]
            messages = [message | {"weight": 0} for message in _messages(prompt, "prompt", "user")]
            messages += _messages(completion, "completion", "assistant")
        elif "text" in record:
            text = _text(record["text"], "text")
            return [self._continued("", text)] if text.strip() else []
        else:
            raise ValueError(f"{_NEEDS}, but this one has {', '.join(record) or 'nothing':.200}")
        if record.get("system") and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": _text(record["system"], "system")})
        if not isinstance(tools := record.get("tools") or None, list | None):
            raise ValueError(f"tools must be a list, not {tools!r:.60}")
        examples = []
        for example in self.template.examples(messages, tools):
            examples.append(example)
            if len(example[0]) > self._limit:  # and so would all the later ones be
                break
        if not examples:
            raise ValueError("the record has no message of the assistant to learn from")
        return examples

    def _continued(self, prompt: str, rest: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Plain text, between the start and the stop token unless it has them already."""
        encode, start = self.tokenizer.encode, self.tokenizer.start
        ids = encode(prompt + rest + ("" if self._stops or rest.endswith("\n") else "\n"))
        known = len([*itertools.takewhile(bool, map(operator.eq, encode(prompt), ids))])
        if start and ids[: 2 * len(start)] == 2 * start:
            ids, known = ids[len(start) :], known - len(start)
        if ids[-1] not in self._stops:
            ids += self._stops[:1]
        return ids, [(known, len(ids))]


def _fields(value: Any, name: str) -> dict[str, Any]:
    """Without the nulls that a table leaves in the columns of other rows."""
    if not isinstance(value, dict):
        raise ValueError(f"{name} must be an object in braces, not {value!r:.60}")
    return {key: item for key, item in value.items() if item is not None}


def _messages(value: Any, name: str, role: str | None = None) -> list[dict[str, Any]]:
    """With a `role`, a string will do for its one message."""
    if role and not isinstance(value, list):
        return [{"role": role, "content": _text(value, name, may_be_blank=role == "user")}]
    if not isinstance(value, list) or not 0 < len(value) <= _MOST_MESSAGES:
        raise ValueError(f"{name} must be a list of 1 to {_MOST_MESSAGES} messages, not {value!r:.60}")
    return [_message(item, f"message {number}") for number, item in enumerate(value, 1)]


def _message(value: Any, name: str) -> dict[str, Any]:
    message = _fields(value, name)
    calls = message.get("tool_calls")
    if "role" not in message or not (calls or "content" in message):
        raise ValueError(f'{name} needs "role" and "content", but has {", ".join(message) or "nothing":.200}')
    if (role := str(message["role"]).strip().lower()) not in _ROLES:
        raise ValueError(f"{name} has the role {role!r:.60}, and not one of {', '.join(_ROLES)}")
    if message.get("weight", 1) not in (0, 1):
        raise ValueError(f"the weight of {name} must be 0 or 1, not {message['weight']!r:.60}")
    content = _text(message.get("content", ""), f"the content of {name}", bool(calls) or role != "assistant")
    return message | {"role": role, "content": content}


def _text(value: Any, name: str, may_be_blank: bool = True) -> str:
    """A string, or a list of parts that are all text."""
    parts = value if isinstance(value, list) else [value]
    texts: list[Any] = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{name} must be text, not {value!r:.100}")
    if not (text := "".join(texts)).strip() and not may_be_blank:
        raise ValueError(f"{name} is empty")
    return text
