"""What leaves the machine holds nothing private, and what the user wrote stays."""

import socket

from tests.helpers import contents, edit, git, pf


def test_exports_and_the_pr_folder_name_no_host_no_folder_and_no_other_edit(toy, isolated, tmp_path):
    (toy / "notes.c").write_text("// private notes\n")
    edit(toy / "main.c", "abort();", "abort(); // private edit")
    pf("bench", "-C", toy, env={"CFLAGS": f"-I{tmp_path}/headers"})
    pf("pr", "faster", "-C", toy, "--out", "pr", code=1)
    (isolated / "pr/READINESS.md").unlink()  # The author's own list, whose commands must work as they stand.
    published = pf("results", "export").stdout + b"".join(contents(isolated / "pr").values()).decode(errors="replace")
    for private in (str(tmp_path), str(isolated), f'"{socket.gethostname()}"', "private notes", "private edit"):
        assert private not in published
    kept = pf("results", "export", "--private").stdout
    assert str(toy) in kept and f'"{socket.gethostname()}"' in kept


def test_the_diff_of_a_checkout_with_autocrlf_applies_upstream(toy, isolated, tmp_path):
    git(toy, "clone", "-q", "-c", "core.autocrlf=true", ".", tmp_path / "windows")
    pf("apply", "-C", tmp_path / "windows")
    pf("pr", "faster", "-C", tmp_path / "windows", "--out", "pr", code=1)
    git(toy, "apply", isolated / "pr/change.diff")
    assert b"return 120;\n" in contents(toy)["kernel.c"] and b"\r" not in contents(toy)["kernel.c"]


def test_no_file_that_the_author_wrote_in_is_overwritten(toy, isolated):
    names = ("PR.md", "PR.new.md", "READINESS.md")
    for name in names:
        pf("pr", "faster", "-C", toy, "--out", "pr", code=1)
        with (isolated / "pr" / name).open("a") as file:
            file.write("My own words.\n")
    pf("pr", "faster", "-C", toy, "--out", "pr", code=1)
    assert sum(b"My own words." in text for text in contents(isolated / "pr").values()) == len(names)
