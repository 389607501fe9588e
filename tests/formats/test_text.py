import os
import tracemalloc
from pathlib import Path

import pytest

from patchforge.authoring.mails import read_mails, saved_text
from patchforge.authoring.scratch import scratch_repository
from patchforge.formats import kernel_trace, speeds
from patchforge.formats.text import Unreadable, clean_lines, open_text, read_text
from patchforge.support import tomlfile
from patchforge.support.decoding import decoded
from patchforge.support.errors import BadInput

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
DIFF = "--- a/k.c\n+++ b/k.c\n@@ -1 +1 @@\n-a\n+é\n"


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return save


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("offset", [0, 8188, 65532, 300_000])
def test_text_is_the_same_wherever_it_first_leaves_ascii(saved, capsys, encoding, offset):
    text = "x" * offset + "modèle ± 5 µs\n“Größe” € é"
    assert read_text(saved(text.encode(encoding))) == text
    assert capsys.readouterr().err.count("read as Windows-1252") == (encoding == "cp1252")


def test_a_stream_is_not_misread_where_its_head_ends_inside_a_character(saved):
    for shift in range(4):
        with open_text(saved(("x" * shift + "日本語\n" * 20_000).encode())) as stream:
            assert stream.read().endswith("日本語\n")


def test_only_the_speed_cell_is_searched_for_a_mangled_sign():
    assert clean_lines("mod\ufffdle +/- Â±") == ["mod\ufffdle +/- Â±"]


@pytest.mark.parametrize("sign", ["±", " ┬▒ ", "Â±", " \ufffd ", " \ufffd\ufffd ", "+/-", " ñ ", " 卤 ", " ?? "])
def test_a_sign_that_a_console_mangled(sign):
    (row,) = speeds.read(f"| model | test | t/s |\n| a{sign}b | pp512 | 1\u202f012.5{sign}0.25 |\n").rows
    assert (row.model, row.mean, row.stddev) == (f"a{sign}b", 1012.5, 0.25)


def test_an_arrow_is_no_mangled_sign():
    with pytest.raises(Unreadable, match="not a number"):
        speeds.read("| test | t/s |\n| pp512 | 12.5 → 13.1 |\n")


def test_the_limit_is_the_callers(saved):
    file = saved(b"x" * (2 << 20))
    assert len(read_text(file, 2 << 20)) == 2 << 20
    with pytest.raises(Unreadable, match="over the limit of 1 MiB"):
        read_text(file, 1 << 20)


def test_a_pipe_is_read_from_its_start():
    reading, writing = os.pipe()
    os.write(writing, "modèle".encode("utf-16"))
    os.close(writing)
    assert read_text(Path(f"/dev/fd/{reading}")) == "modèle"
    os.close(reading)


def test_a_peek_reads_only_the_head(saved):
    file = saved(b"x" * 100_000)
    os.truncate(file, 1 << 30)
    with open_text(file, 1 << 30) as stream:
        assert stream.read(200) == "x" * 200
        assert stream.buffer.raw.tell() <= 1 << 16


def test_memory_does_not_grow_with_a_trace_in_a_code_page(saved):
    def peak(rows):
        body = f"{'k' * 200},1,2\n" * rows
        file = saved(f"Kernel_Name,Start_Timestamp,End_Timestamp\nmodèle,1,8\n{body}".encode("cp1252"))
        tracemalloc.start()
        try:
            assert kernel_trace.read(file).kernels["modèle"].total_ns == 7
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(80_000) < 1.2 * peak(20_000)


@pytest.mark.parametrize("encoding", UNICODE)
def test_toml(saved, encoding):
    assert tomlfile.read(saved('a = "modèle"\r\n'.encode(encoding))) == 'a = "modèle"\r\n'


def test_toml_in_a_code_page_is_refused_as_its_specification_asks(saved):
    with pytest.raises(BadInput, match=r"line 2 is not UTF-8\. Save the file as UTF-8"):
        tomlfile.read(saved('a = 1\nb = "modèle"\n'.encode("cp1252")))


@pytest.mark.parametrize("above", ["Un modèle\n\nGröße\n", "From: Zoë <z@example.org>\nSubject: Un modèle\n\nGröße\n"])
def test_a_patch_in_a_code_page_keeps_its_words_and_the_bytes_of_its_diff(above):
    with scratch_repository() as scratch:
        (mail,) = read_mails(saved_text((above + DIFF).encode("cp1252")), scratch)
    assert (mail.description.summary, mail.description.message) == ("Un modèle", "Größe")
    assert mail.diff == DIFF.replace("é", "\udce9")


def test_a_patch_with_broken_utf_16_is_refused():
    with pytest.raises(Unreadable, match="starts as UTF-16"):
        saved_text(DIFF.encode("utf-16")[:-1])


def test_output_that_powershell_appended_in_another_encoding_is_named(saved):
    with pytest.raises(Unreadable, match=r"line 3: a NUL byte, .* two encodings"):
        read_text(saved(b"first\nsecond\n" + "third".encode("utf-16-le")))


def test_a_null_in_json_is_no_device():
    assert speeds.read('{"n_prompt": 1, "avg_ts": 2, "gpu_info": null, "build_commit": null}').facts == {}


def test_json_with_a_stray_comma_is_damaged_and_not_cut_short():
    with pytest.raises(Unreadable, match="line 1: this JSON is damaged"):
        speeds.read('{"n_prompt": 1, "avg_ts": 2,}')


def test_a_patch_that_a_terminal_padded_is_refused_for_that():
    with scratch_repository() as scratch, pytest.raises(Unreadable, match="spaces were added"):
        read_mails(DIFF.replace("\n", "  \n"), scratch)


def test_an_empty_text_brings_no_warning(caplog):
    assert (decoded(b"", "a file").text, caplog.text) == ("", "")
