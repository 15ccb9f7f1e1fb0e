import errno
import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.files import decode_text, write_whole

WESTERN = [
    "Zoë",
    "x" * 300_000 + " café",
    "la riga non è compatibile con",
    "introuvable à la ligne",
    "Über die Brücke ging ein Mädchen.",
    "Ação e coração não são iguais.",
    '{"name": "Précis", "temp": 0.7, "top_p": 0.9, "rep_pen": 1.1}',
    "‘That’s it,’ she said — and paid £5.",
]


@pytest.mark.parametrize("text", WESTERN, ids=lambda text: text[-12:])
def test_windows_1252_is_read_with_a_notice(text):
    said = []
    assert decode_text(text.encode("cp1252"), "a.txt", say=said.append) == text
    assert said == ["a.txt is not UTF-8, so it was read as Windows-1252."]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("从前有一个国王，他有三个女儿。", "gbk"),
        ("Жил-был король, и было у него три дочери.", "cp1251"),
        ("むかしむかし、あるところに王様がいました。", "shift_jis"),
    ],
)
def test_other_scripts_are_read_with_a_notice(text, encoding):
    said = []
    assert (decode_text(text.encode(encoding), "a.txt", say=said.append), len(said)) == (text, 1)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")), st.sampled_from(["utf-8", "utf-16"]))
@example("# coding: latin-1\né", "utf-8")
@example('<meta charset="windows-1252"> é', "utf-8")
@example("\x04é\x04", "utf-8")
def test_unicode_is_never_taken_for_anything_else(text, encoding):
    assert decode_text(text.encode(encoding), "a.txt", say=pytest.fail) == text


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, error):
    def fail(_):
        raise error

    write_whole(tmp_path / "log.csv", b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((PlaygroundError, KeyboardInterrupt)):
        write_whole(tmp_path / "log.csv", b"new")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"log.csv": b"old"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Да, он был там.", "cp1251"),
        ("Жил-был король, и было у него три дочери.", "koi8-r"),
        ("Był sobie król, który miał trzy córki. Najmłodsza była piękna i mądra.", "cp1250"),
        ("Bir varmış bir yokmuş, padişahın üç kızı varmış. Değil mi?", "cp1254"),
    ],
)
def test_another_alphabet_is_not_taken_for_windows_1252(text, encoding):
    with pytest.raises(PlaygroundError, match="name its encoding"):
        decode_text(text.encode(encoding), "a.txt")
    assert decode_text(text.encode(encoding), "a.txt", encoding) == text
