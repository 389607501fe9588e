import pytest

from patchforge.pr.format_rules import Finding, findings
from patchforge.workspace.trees import Edited, Folder

SPACES = "[*]\nindent_style = space\n"
TAB = "a tab, against .editorconfig"


@pytest.fixture
def found(tmp_path):
    def check(files, edits):
        for path, text in files.items():
            (tmp_path / "checkout" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "checkout" / path).write_text(text)
        before = Folder(tmp_path / "checkout")
        return [finding.text for finding in findings(before, Edited(before, edits))]

    return check


@pytest.mark.parametrize(
    ("section", "matches"),
    [
        ("*.{c,h}", True),
        ("*.{py,{c,h}}", True),
        ("k?.[ch]", True),
        ("k{1..3}.c", True),
        ("k{3..9}.c", False),
        ("src/**", True),
        ("/src/**/*.c", True),
        ("src/*.c", False),
        ("/k2.c", False),
        ("*.[!c]", False),
    ],
)
def test_sections(found, section, matches):
    config = {".editorconfig": f"[{section}]\nindent_style = space\n"}
    assert found(config, {"src/gpu/k2.c": "\tx\n"}) == [f"src/gpu/k2.c:1: {TAB}"] * matches


@pytest.mark.parametrize(
    ("inner", "inherits"),
    [("", True), ("root = true\n", False), ("[*]\nindent_style = tab\n", False), ("[*]\nindent_style=unset\n", False)],
)
def test_the_nearest_file_wins_and_root_ends_the_search(found, inner, inherits):
    files = {".editorconfig": SPACES, "src/.editorconfig": inner}
    assert found(files, {"src/k.c": "\tx\n"}) == [f"src/k.c:1: {TAB}"] * inherits


def test_nothing_above_the_checkout_is_read(found):
    assert found({"../.editorconfig": SPACES}, {"k.c": "\tx\n"}) == []


def test_the_edited_config_counts_and_not_the_one_on_disk(found):
    assert found({".editorconfig": SPACES}, {".editorconfig": None, "k.c": "\tx\n"}) == []
    edits = {"[a]/.editorconfig": "[/k.c]\nmax_line_length = 30\n", "[a]/k.c": "x" * 31 + "\n"}
    assert found({}, edits) == ["[a]/k.c:1: over 30 columns"]


def test_a_config_as_people_write_it(found):
    config = "\ufeff[*]\r\n  # Why.\r\n  Indent_Style = Space\r\nmax_line_length = off\r\n"
    assert found({".editorconfig": config}, {"k.c": "\tx\n"}) == [f"k.c:1: {TAB}"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[*]\nindent_style space\n", ".editorconfig:2: neither a [section] nor `key = value`"),
        ("[[z-a]]\n", ".editorconfig: a section's name is not a valid pattern"),
    ],
)
def test_a_broken_config_is_one_finding_and_hides_no_other(tmp_path, config, cause):
    (tmp_path / ".editorconfig").write_text(config)
    before = Folder(tmp_path)
    assert list(findings(before, Edited(before, {"a.c": "x\n", "b.c": "x \n"}))) == [
        Finding("format", f"{cause}, so its rules were not checked. Correct it there"),
        Finding("whitespace", "b.c:1: trailing whitespace"),
    ]
