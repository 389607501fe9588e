"""What leaves the machine holds nothing private, and what the user wrote stays."""

import json
import socket
from pathlib import Path

import pytest

from tests.helpers import contents, edit, git, pf
from tests.results.logs import written


def test_exports_and_the_pr_folder_name_no_host_no_folder_and_no_other_edit(toy, isolated, tmp_path):
    (toy / "notes.c").write_text("// private notes\n")
    edit(toy / "main.c", "abort();", "abort(); // private edit")
    pf("bench", "-C", toy, env={"CFLAGS": f"-I{tmp_path}/headers -isystem{tmp_path}/more"})
    pf("pr", "faster", "-C", toy, "--out", "pr", code=1)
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


@pytest.mark.parametrize("folder", [f"{Path.home()}/My Models/private work", "../private/models", r"D:\private"])
def test_a_models_folder_is_not_exported(folder):
    row = {"model_filename": f"{folder}/m.gguf", "model_type": "demo", "n_prompt": 8, "n_gen": 0, "avg_ts": 1}
    pf("import", written("run.jsonl", json.dumps(row)))
    crash = written("died.log", f"main: error: failed to load model '{folder}/m.gguf'\n")
    pf("import", "--keep-going", crash, code=1)
    exported = pf("results", "export").stdout
    assert "m.gguf" in exported and "private" not in exported
