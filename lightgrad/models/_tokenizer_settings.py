"""What the files beside a tokenizer.json change about its ids."""

from collections.abc import Iterator, Mapping
from typing import Any

_LLAMA_CLASSES = ("LlamaTokenizer", "CodeLlamaTokenizer")
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_SPACE = "▁"


def _class_of(settings: Mapping[str, Any]) -> str:
    return str(settings.get("tokenizer_class")).removesuffix("Fast")


def _content(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def with_class_pipeline(description: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """A tokenizer.json's contents, with the handling of spaces that transformers gives Llama's classes.

    Old files add a space in the normalizer. A `normalized` special token is then found only after a space.
    """
    steps = repr([description.get(step) for step in ("pre_tokenizer", "post_processor", "decoder")])
    if _class_of(settings) not in _LLAMA_CLASSES or "'ByteLevel'" in steps:
        return description
    is_legacy = settings.get("legacy") and _class_of(settings) == "LlamaTokenizer"
    scheme = "never" if settings.get("add_prefix_space") is False else "always" if is_legacy else "first"
    decoders = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": int(scheme != "never"), "stop": 0},
    ]
    return description | {
        "normalizer": None,
        "pre_tokenizer": {
            "type": "Metaspace",
            "replacement": _SPACE,
            "prepend_scheme": scheme,
            "split": False,
        },
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": description["model"] | {"byte_fallback": True},
    }


def added_tokens(
    description: Mapping[str, Any], settings: Mapping[str, Any], numbered: Mapping[str, int]
) -> list[dict[str, Any]]:
    """The arguments of an `AddedToken` for each that tokenizer.json lacks or may give other flags.

    `numbered` is the contents of added_tokens.json, which older versions of transformers wrote.
    """
    special = {_content(token): token for token in _special_tokens(settings)}
    known = {token["content"] for token in description.get("added_tokens", [])}
    listed = settings.get("added_tokens_decoder") or {
        number: {"content": content, "special": content in special}
        for content, number in numbered.items()
        if content not in known
    }
    tokens = [listed[number] for number in sorted(listed, key=int)]
    known |= set(map(_content, tokens))
    for content, token in special.items():
        if content not in known:
            tokens.append({**(token if isinstance(token, dict) else {"content": content}), "special": True})
    return [{key: token[key] for key in ("content", *_TOKEN_FLAGS) if key in token} for token in tokens]


def _named(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    roles = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
    if _class_of(settings) in _LLAMA_CLASSES:
        settings = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", **settings}
    for name in (*roles, *settings):
        if name.endswith("_token") and isinstance(token := settings.get(name), str | dict) and token:
            yield name, token


def named_tokens(settings: Mapping[str, Any]) -> dict[str, str]:
    return {name: _content(token) for name, token in _named(settings)}


def _special_tokens(settings: Mapping[str, Any]) -> Iterator[Any]:
    """In the order in which transformers numbers those that are new."""
    yield from (token for _, token in _named(settings))
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    yield from extra.values() if isinstance(extra, dict) else extra


def start_token(settings: Mapping[str, Any]) -> str | None:
    """The token that every text must begin with, if the settings ask for one."""
    is_wanted = settings.get("add_bos_token", _class_of(settings) == "CodeLlamaTokenizer")
    token = settings.get("bos_token", "<s>" if _class_of(settings) in _LLAMA_CLASSES else None)
    return _content(token) if is_wanted and token else None
