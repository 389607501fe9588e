"""Templates that are not UTF-8."""

import pytest

from tests.helpers import contents, pf


def write_patch(isolated, keys, template):
    folder = isolated / "patches/bytes"
    folder.mkdir()
    (folder / "patch.toml").write_text(f'target = "toy"\nsummary = "Bytes."\n[[edits]]\ntemplate = "t.j2"\n{keys}')
    (folder / "t.j2").write_bytes(template)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_not_put_into_a_file_that_is_not(toy, isolated, encoding):
    write_patch(isolated, 'file = "kernel.c"\naction = "insert-after"', "y();\r\n".encode(encoding))
    before = contents(toy)
    assert "Save that as UTF-8" in pf("apply", "bytes", "-C", toy, code=3).stderr
    assert contents(toy) == before


@pytest.mark.parametrize("data", ["y();\n".encode("utf-16"), b"a\0b\n", b"\xff\xfe in Latin-1\n"])
def test_a_created_file_has_the_bytes_of_its_template(toy, isolated, data):
    write_patch(isolated, 'file = "new.rc"\naction = "create"', data)
    assert ("is UTF-16" in pf("apply", "bytes", "-C", toy).stderr) == (b"y\0" in data)
    assert (toy / "new.rc").read_bytes() == data
