"""A tokenizer in llama.cpp's terms. It has a fixed set of ways to split text, and one must be this one."""

import json
from collections.abc import Iterator
from typing import Any

from lightgrad.errors import UnsupportedError
from lightgrad.models._chat_template import ChatTemplate
from lightgrad.models._tokenizer import BYTE_VALUES, ByteTokenizer, Tokenizer

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_STOP_ROLES = ("eos", "eot", "eom")
_SPACE = "▁"

_GPT2 = "ByteLevel's own pattern"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORDS = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{_LEAD}\p{{L}}+|\p{{N}}"
_CASED_WORDS = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# llama.cpp's names, by whether a word in the vocabulary skips the merges, and by the patterns that cut words.
_SPLITTERS: dict[tuple[object, ...], str] = {
    (False, _GPT2): "gpt-2",
    (False, "Digits", _GPT2): "smollm",
    (False, _WORDS + _REST): "qwen2",
    (False, _WORDS + "{1,3}" + _REST): "dbrx",
    (True, _WORDS + "{1,3}" + _REST): "llama-bpe",
    (True, _CASED_WORDS + _REST.replace(r"\n]*", r"\n/]*")): "tekken",
}
_ESCAPE = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
_PREPEND = {"type": "Prepend", "prepend": _SPACE}


def refusal(what: str) -> UnsupportedError:
    return UnsupportedError(f"cannot export to GGUF: llama.cpp does not support {what:.400}")


def vocabulary_of(tokenizer: Tokenizer, size: int, stops: list[int]) -> dict[str, Any]:
    """The values of the "tokenizer.ggml" keys, for a model of `size` tokens."""
    description = json.loads(tokenizer._backend.to_str())
    model, added = description["model"], {token["id"]: token for token in description["added_tokens"]}
    if model["type"] != "BPE":
        raise refusal(f"this model with a {model['type']} tokenizer")
    if model["dropout"] or model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
        raise refusal("BPE with dropout, or with marks for parts of words")
    for token in added.values():
        if flag := next(filter(token.get, ("lstrip", "rstrip", "single_word")), None):
            raise refusal(f"{flag}, which the token {token['content']!r} has")
    steps = [*_steps(description["normalizer"]), *_steps(description["pre_tokenizer"])]
    ids = tokenizer._backend.get_vocab()
    texts = {number: text for text, number in ids.items()}
    tokens = [texts.get(number, f"[PAD{number}]") for number in range(size)]
    kinds = dict.fromkeys(texts, _NORMAL)
    kinds |= {number: _CONTROL if token["special"] else _USER_DEFINED for number, token in added.items()}
    if model["byte_fallback"]:
        keys = _pieces(model, steps, tokens, kinds, bool(tokenizer.chat_templates))
    else:
        keys = _byte_pairs(model, steps)
    keys |= {"tokens": tokens, "token_type": [kinds.get(number, _UNUSED) for number in range(size)]}

    named = {role: ids.get(text, size) for role, text in tokenizer.named_tokens.items()}
    if "default" in tokenizer.chat_templates:
        stops = ChatTemplate(tokenizer, stops).stops
    elif isinstance(tokenizer, ByteTokenizer):
        stops = stops or [BYTE_VALUES - 1]  # llama.cpp wants one, and this byte is in no UTF-8
    # Templates write the first of these as `eos_token`.
    stops = [token for token in dict.fromkeys([named.get("eos_token", size), *stops]) if 0 <= token < size]
    if not 0 < len(stops) <= len(_STOP_ROLES):
        raise refusal(f"{len(stops)} stop tokens, but only 1 to {len(_STOP_ROLES)}")
    start = tokenizer.start
    end = tokenizer.encode("")[len(start) :]
    if start[1:] or end not in ([], stops[:1]):
        raise refusal(f"the tokens {start} and {end} round every text")
    roles = {
        "bos": start[0] if start else named.get("bos_token", stops[0]),
        "unknown": named.get("unk_token", size),
        "padding": named.get("pad_token", size),
        **dict(zip(_STOP_ROLES, stops, strict=False)),
    }
    keys |= {f"{role}_token_id": token for role, token in roles.items() if token < size}
    return keys | {"eos_token_ids": stops, "add_bos_token": bool(start), "add_eos_token": bool(end)}


def _steps(step: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    if step and step["type"] == "Sequence":
        for inner in step.get("normalizers", step.get("pretokenizers", [])):
            yield from _steps(inner)
    elif step:
        yield step


def _unknown(steps: list[dict[str, Any]]) -> UnsupportedError:
    return refusal(f"this normalizer and pre-tokenizer: {json.dumps(steps, ensure_ascii=False)}")


def _byte_pairs(model: dict[str, Any], steps: list[dict[str, Any]]) -> dict[str, Any]:
    """GPT-2's kind of vocabulary, which spells each byte as a character."""
    *cuts, last = [step for step in steps if step["type"] != "NFC"] or [{}]
    if last.get("type") != "ByteLevel" or last["add_prefix_space"]:
        raise _unknown(steps)
    patterns = [
        cut["pattern"].get("Regex")
        if cut.get("behavior") == "Isolated" and cut.get("invert") is False
        else cut.get("individual_digits") and "Digits"
        for cut in cuts
    ]
    name = _SPLITTERS.get((model["ignore_merges"], *patterns, *[_GPT2] * last["use_regex"]))
    if name is None and (model["merges"] or cuts):
        raise _unknown(steps)
    # Without merges every splitter gives the same ids, but the list may not be empty. This pair never occurs.
    merges = [" ".join(pair) for pair in model["merges"]] or [f"{_SPACE} {_SPACE}"]
    return {"model": "gpt2", "pre": name or "smollm", "merges": merges}


def _pieces(
    model: dict[str, Any], steps: list[dict[str, Any]], tokens: list[str], kinds: dict[int, int], chats: bool
) -> dict[str, Any]:
    """SentencePiece's kind, where any two pieces join if the result is one. Corrects `kinds`."""
    match steps:
        case [{"type": "Metaspace", "replacement": "▁", "split": False, "prepend_scheme": scheme}]:
            # llama.cpp has no "first": it would add a space after each special token of a conversation too.
            adds_space = scheme == "always" or (scheme == "first" and not chats)
        case [first] | [first, {"type": "Split", "pattern": {"String": " "}}] if first == _ESCAPE:
            adds_space = False
        case _ if steps == [_PREPEND, _ESCAPE]:
            adds_space = True
        case _:
            raise _unknown(steps)
    vocabulary, merges = model["vocab"], set(map(tuple, model["merges"]))
    for byte in range(BYTE_VALUES):
        if (name := f"<0x{byte:02X}>") in vocabulary:
            kinds[vocabulary[name]] = _BYTE
        elif byte > 127 or chr(byte) not in vocabulary:
            raise refusal(f"a vocabulary without {name}")
    if model["unk_token"] in vocabulary:
        kinds[vocabulary[model["unk_token"]]] = _UNKNOWN
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(model["merges"])))}
    for number, text in enumerate(tokens):
        if kinds.get(number) == _USER_DEFINED and _SPACE in text:
            kinds[number] = _NORMAL  # or it would be printed as it is spelled
        elif kinds.get(number) == _NORMAL and text in ranks:
            for left, right in ((text[:cut], text[cut:]) for cut in range(1, len(text))):
                if left in vocabulary and right in vocabulary and (left, right) not in merges:
                    raise refusal(f"a vocabulary with {text!r} in which {left!r} and {right!r} do not merge")
    scores = [-float(ranks.get(text, len(merges))) for text in tokens]
    return {"model": "llama", "pre": "default", "scores": scores, "add_space_prefix": adds_space}
