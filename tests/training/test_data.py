"""Training text: its encodings, its size, and files that are no text."""

import codecs
import gzip
import lzma
import tracemalloc
import zipfile

import pytest

from lightgrad.models._tokenizer import ByteTokenizer
from lightgrad.training.examples import Corpus
from lightgrad.training.records import RecordEncoder
from tests.models.helpers import TEXT, tiny


def read_tokens(paths, encoding):
    return Corpus(paths, encoding, RecordEncoder(tiny(vocab_size=256), ByteTokenizer())).tokens


@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        (TEXT.encode("utf-8-sig"), None),
        (TEXT.encode("utf-8-sig"), "cp1252"),
        (codecs.BOM_UTF16_LE + TEXT.replace("\n", "\r\n").encode("utf-16-le"), None),
        (codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), None),
        (TEXT.encode("utf-32"), None),
        (codecs.BOM_UTF32_BE + TEXT.encode("utf-32-be"), "cp1252"),
        (TEXT.replace("\n", "\r\n").encode(), None),
        (TEXT.replace("\n", "\r").encode(), None),
        (TEXT.rstrip().encode(), None),
        (TEXT.encode("cp1252"), "cp1252"),
        (TEXT.encode("utf-16-le"), "utf-16-le"),
        (gzip.compress(TEXT.encode()), None),
        (gzip.compress(TEXT.encode("utf-16")), "cp1252"),
    ],
    ids=range(13),
)
@pytest.mark.parametrize("block_length", [5, 1 << 20])
def test_text_as_people_save_it(data, encoding, block_length, text_file, monkeypatch):
    monkeypatch.setattr("lightgrad.training.data._BLOCK_LENGTH", block_length)
    text_file.write_bytes(data)
    tokens = read_tokens([text_file, text_file], encoding)
    assert tokens.tobytes() == 2 * TEXT.encode()


def test_a_long_text_is_held_once(text_file):
    text_file.write_bytes(TEXT.replace("\n", "\r\n").encode() * 20_000)
    tracemalloc.start()
    try:
        tokens = read_tokens([text_file], None)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert tokens.nbytes == 20_000 * len(TEXT.encode()) > peak / 1.5


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"", [], "text.txt is empty"),
        (codecs.BOM_UTF8 + b" \r\n", [], "text.txt is empty"),
        (b"hello\n", [], "too short: it has 6 bytes"),
        (b"one\ncaf\xe9\n", [], "text.txt is not valid UTF-8: line 2 has the byte 0xe9; convert this file"),
        ("hello".encode("utf-16-le"), [], "if it is UTF-16 without a byte-order mark"),
        ("hello".encode("utf-16")[:-1], [], "cut short"),
        (b"line\r\n" * 300_000 + b"\xff", [], "line 300001 has the byte 0xff"),
        (b"hello", ["--encoding", "klingon"], "'klingon' is not a known text encoding"),
        (b"hello", ["--encoding", "hex"], "'hex' is not a known text encoding"),
        ("hello".encode("utf-16-le"), ["--encoding", "utf-16"], "without a byte-order mark"),
        (lzma.compress(TEXT.encode()), [], "text.txt is not plain text, but .xz data"),
        (lzma.compress(TEXT.encode()), ["--encoding", "latin-1"], ".xz data"),
        (gzip.compress(TEXT.encode())[:-20], [], "text.txt is a gzip file that is damaged or cut short"),
        (b"%PDF-1.7\n%\xe2\xe3\n", [], ".pdf data"),
        (b"BMW caf\xe9\n", [], "line 1 has the byte 0xe9; convert this file"),
    ],
    ids=range(15),
)
def test_unusable_text(fails, data, options, message, text_file, out):
    text_file.write_bytes(data)
    assert message in fails("train", text_file, "--out", out, *options)
    assert not out.exists()


def test_a_word_document_is_named(fails, tmp_path, out):
    with zipfile.ZipFile(tmp_path / "notes.docx", "w") as document:
        document.writestr("word/document.xml", TEXT)
    assert ".docx data (MS Office" in fails("train", tmp_path / "notes.docx", "--out", out)


def test_files_in_two_encodings_are_not_garbled(run, fails, text_file, tmp_path, out):
    old, plain = tmp_path / "old.txt", tmp_path / "plain.txt"
    old.write_bytes(TEXT.encode("cp1252"))
    plain.write_text("ASCII\n")
    message = fails("train", text_file, old, "--out", out)
    assert "old.txt is not valid UTF-8" in message and "--encoding" not in message
    options = ["--encoding", "cp1252", "--steps", 1, "--out", out]
    assert "text.txt is UTF-8, which --encoding cp1252 would garble" in fails(
        "train", text_file, old, *options
    )
    text_file.write_bytes(TEXT.encode("utf-8-sig"))
    assert run("train", text_file, old, plain, *options)[0] == 0
