import base64
import codecs
import re
import shutil
import subprocess

import pytest

from patchforge.authoring import patch_files
from patchforge.authoring.changeset import Description
from patchforge.authoring.patch_files import read_patches
from patchforge.support.errors import BadInput
from patchforge.support.files import encode
from patchforge.workspace.trees import FileChange, Folder, Mode
from tests.helpers import SAMPLES, commit_all, contents, edit, git, needs_samples

PATCHES = SAMPLES / "reports/patches"
KERNEL = "one\ntwo\n\nfour\nfive\nsix\nseven\n\nnine\n"
HUNK = "@@ -2,7 +2,7 @@\n two\n \n four\n-five\n+FIVE\n six\n seven\n \n"
EDIT = {"src/k.cu": FileChange(KERNEL, KERNEL.replace("five", "FIVE"))}
HEADERS = (
    "From 0000000000000000000000000000000000000000 Mon Sep 17 00:00:00 2001\n"
    "From: =?UTF-8?q?Zo=C3=AB?= <zoe@example.org>\nDate: Tue, 3 Feb 2026 04:05:06 +0530\n"
    "Subject: [PATCH v2 1/2] [HIP] Shout\n five\n"
)
DESCRIPTION = Description("[HIP] Shout five", "It is größer.", "Zoë <zoe@example.org>", "2026-02-03T04:05:06+05:30")


def diff(old="a/src/k.cu", new="b/src/k.cu", hunk=HUNK):
    return f"--- {old}\n+++ {new}\n{hunk}"


def creation(path):
    return diff("/dev/null", path, "@@ -0,0 +1 @@\n+new\n")


MAIL = f"{HEADERS}\nIt is größer.\n---\ndiff --git a/src/k.cu b/src/k.cu\n{diff()}"


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "checkout/src").mkdir(parents=True)
    (tmp_path / "checkout/src/k.cu").write_text(KERNEL)
    return tmp_path / "checkout"


@pytest.fixture
def read(checkout, tmp_path):
    """Reads a text or bytes as a file, or a dictionary of texts as a folder."""

    def run(saved, **options):
        source = tmp_path / "x.patch"
        if isinstance(saved, dict):
            source = tmp_path / "queue"
            source.mkdir()
            for name, text in saved.items():
                (source / name).write_text(text)
        else:
            source.write_bytes(encode(saved) if isinstance(saved, str) else saved)
        return read_patches(source, Folder(checkout), **options)

    return run


def files(imported):
    return [changeset.files for changeset in imported.changesets]


@needs_samples
@pytest.mark.parametrize(
    ("name", "command", "count"),
    [
        ("patch-edit-then-rename.patch", 'git am "$0"', 2),
        ("queue", 'git am "$0"/*', 3),
        ("patch-p0.patch", 'patch -p0 -i "$0"', 1),
        ("patch-last-newline-lost.patch", '(cat "$0"; echo) | patch -p1', 1),
        ("patch-needs-fuzz.patch", 'patch -p1 --no-backup-if-mismatch -i "$0"', 1),
    ],
)
def test_samples_give_what_the_usual_tools_give(name, command, count, tmp_path):
    base = commit_all(shutil.copytree(PATCHES / "base", tmp_path / "base", copy_function=shutil.copyfile))
    imported = read_patches(PATCHES / name, Folder(base), fuzz="fuzz" in name)
    result = contents(base)
    for changes in files(imported):
        result |= {path: change.after and encode(change.after) for path, change in changes.items()}
    subprocess.run(["sh", "-c", command, PATCHES / name], cwd=base, check=True, capture_output=True)
    assert {path: data for path, data in result.items() if data is not None} == contents(base)
    assert len(imported.changesets) == count


SAVED = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "last-newline-lost": lambda text: text[:-1],
    "end-trimmed": lambda text: text.rstrip(),
    "spaces-trimmed": lambda text: text.replace(" \n", "\n"),
    "log-above": lambda text: f"me@box:~/llama$ cat x.patch\n2026-01-02 10:00:00 INFO go\n\n{text}",
    "coloured": lambda text: re.sub(r"(?m)^([-+].+)(?<!---)$", "\x1b[1m\\1\x1b[m", text),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize(("text", "description"), [(diff(), Description()), (MAIL, DESCRIPTION)], ids=["diff", "mail"])
def test_files_as_people_save_them(read, form, text, description):
    (changeset,) = read(SAVED[form](text)).changesets
    assert (changeset.files, changeset.description) == (EDIT, description)


@pytest.mark.parametrize("hunk_end", ["\n", "\r\n"])
@pytest.mark.parametrize("header_end", ["\n", "\r\n"])
@pytest.mark.parametrize("file_end", ["\n", "\r\n"])
def test_a_file_keeps_its_line_ends(read, checkout, file_end, header_end, hunk_end):
    (checkout / "src/k.cu").write_text(KERNEL, newline=file_end)
    head, body = diff().split("@@\n")
    (changes,) = files(read(f"{head}@@\n".replace("\n", header_end) + body.replace("\n", hunk_end)))
    assert changes["src/k.cu"].after == EDIT["src/k.cu"].after.replace("\n", file_end)


def test_attributes_and_other_encodings_change_no_byte(read, checkout):
    (checkout / ".gitattributes").write_text("* text eol=crlf\n")
    attributes = diff("a/.gitattributes", "b/.gitattributes", "@@ -1 +1,2 @@\n * text eol=crlf\n+*.h ident\n")
    (changes,) = files(read(diff().replace("FIVE", "\udce9") + attributes))
    assert changes["src/k.cu"].after == KERNEL.replace("five", "\udce9")


def test_an_encoded_mail(read):
    body = base64.encodebytes(MAIL.partition("\n\n")[2].encode()).decode()
    mail = f"{HEADERS}Content-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: base64\n\n{body}"
    (changeset,) = read(mail).changesets
    assert (changeset.files, changeset.description) == (EDIT, DESCRIPTION)


def test_a_mailbox_that_lost_its_first_line(read):
    second = f"{HEADERS}\n{creation('b/new')}"
    assert files(read(MAIL.partition("\n")[2] + second)) == [EDIT, {"new": FileChange(None, "new\n")}]


def test_an_author_without_an_address_keeps_the_credit(read):
    (changeset,) = read(f"From: zoe\nIssue: 70\nSubject: Shout\n\n{diff()}").changesets
    assert changeset.description == Description("Shout", "", "zoe <unknown@localhost>")


def test_prose_above_a_diff_describes_it(read):
    (changeset,) = read(f"# Shout\n#\n# It is louder.\n\nIndex: src/k.cu\n{'=' * 67}\n{diff()}").changesets
    assert changeset.description == Description("Shout", "It is louder.")


@pytest.mark.parametrize("command", [("format-patch", "--stdout", "--cover-letter", "-1"), ("show",)])
@pytest.mark.parametrize("prefix", [[], ["a/", "b/"], ["a/vendor/llama.cpp/", "b/vendor/llama.cpp/"]])
def test_all_that_git_records(read, checkout, command, prefix):
    for name in ("gone", "run me.sh", "copied"):
        (checkout / name).write_text(f"{name}\n" * 9)
    commit_all(checkout)
    (checkout / "src/k.cu").rename(checkout / "src/größe 2.cu")
    edit(checkout / "src/größe 2.cu", "five", "FIVE")
    (checkout / "gone").unlink()
    (checkout / "run me.sh").chmod(0o755)
    (checkout / "empty").touch()
    shutil.copy(checkout / "copied", checkout / "copy")
    vendored = "vendor" in "".join(prefix)
    commit_all(checkout, "Move\n\nWhy.")
    options = ["--no-renames"] if vendored else ["-C", "-C"]
    options += [f"--src-prefix={prefix[0]}", f"--dst-prefix={prefix[1]}"] if prefix else ["--no-prefix"]
    text = git(checkout, *command, *options)
    git(checkout, "checkout", "-q", "HEAD^")
    (changeset,) = read(text).changesets
    assert changeset.files == {
        "src/k.cu": FileChange(KERNEL, None),
        "src/größe 2.cu": FileChange(None, KERNEL.replace("five", "FIVE")),
        "gone": FileChange("gone\n" * 9, None),
        "run me.sh": FileChange("run me.sh\n" * 9, "run me.sh\n" * 9, Mode.PLAIN, Mode.EXECUTABLE),
        "empty": FileChange(None, ""),
        "copy": FileChange(None, "copied\n" * 9),
    }
    about = changeset.description
    assert (about.summary, about.message, about.author) == ("Move", "Why.", "Test <test@example.org>")
    assert about.date == git(checkout, "log", "-1", "--format=%aI", "main").replace("Z", "+00:00")


@pytest.mark.parametrize(
    "names",
    [
        ("src/k.cu", "src/k.cu"),
        ("./src/k.cu", "./src/k.cu"),
        ("i/src/k.cu", "w/src/k.cu"),
        ("llama.cpp.orig/src/k.cu", "llama.cpp/src/k.cu"),
        ("src/k.cu.orig\t2026-01-02 03:04:05 UTC", "src/k.cu"),
        ("src/k.cu", "src/k.cu.new"),
        ("a/vendor/llama.cpp/src/k.cu", "b/vendor/llama.cpp/src/k.cu"),
        ("/home/me/old/src/k.cu", "/home/me/new/src/k.cu"),
        ("../old/src/k.cu", "../new/src/k.cu"),
    ],
)
def test_path_prefixes(read, names):
    assert files(read(diff(*names))) == [EDIT]


@pytest.mark.parametrize(("folder", "strip"), [("", None), ("", 1), ("vendor/", None)])
def test_a_bare_rename_beside_an_edit(read, checkout, folder, strip):
    (checkout / "old").write_text("x\n")
    old, new, kernel = (folder + name for name in ("old", "new", "src/k.cu"))
    rename = f"diff --git a/{old} b/{new}\nsimilarity index 100%\nrename from {old}\nrename to {new}\n"
    text = f"{rename}diff --git a/{kernel} b/{kernel}\n{diff(f'a/{kernel}', f'b/{kernel}')}"
    assert files(read(text, strip=strip)) == [EDIT | {"old": FileChange("x\n", None), "new": FileChange(None, "x\n")}]


def test_an_ambiguous_prefix_needs_strip(read, checkout):
    (checkout / "k.cu").write_text(KERNEL)
    assert files(read(diff())) == [EDIT]
    with pytest.raises(BadInput, match="`--strip 0` or `--strip 1`"):
        read(diff("src/k.cu", "src/k.cu"))
    assert list(files(read(diff("src/k.cu", "src/k.cu"), strip=1))[0]) == ["k.cu"]


def test_a_new_file_is_not_taken_for_its_namesake(read):
    assert files(read(creation("b/tools/src/k.cu"))) == [{"tools/src/k.cu": FileChange(None, "new\n")}]


def test_a_patch_that_only_creates_follows_the_others(read):
    imported = read({"1.patch": creation("b/vendor/new.h"), "2.patch": diff("a/vendor/src/k.cu", "b/vendor/src/k.cu")})
    assert files(imported) == [{"new.h": FileChange(None, "new\n")}, EDIT]
    assert "--strip 2" in imported.notices[0]


def test_a_folder_is_read_in_natural_order(read):
    cover = HEADERS.replace("1/2", "0/2") + f"\nInterdiff:\n{creation('b/no')}"
    again = diff(hunk=HUNK.replace("+FIVE", "+5").replace("-five", "-FIVE"))
    imported = read({"10-b.diff": again, "9-a.patch": diff(), "0-cover.patch": cover, "README": "Hello"})
    assert [changes["src/k.cu"].after.split()[3] for changes in files(imported)] == ["FIVE", "5"]
    assert imported.notices == []


def test_a_series_file_gives_order_and_levels(read):
    series = "# Ours\n\nz -p0 # first\n#unused.patch\na.patch\n"
    imported = read({"series": series, "z": creation("b/new"), "a.patch": diff(), "unused.patch": "?"})
    assert files(imported) == [{"b/new": FileChange(None, "new\n")}, EDIT]


def test_fuzz_is_taken_only_on_request_and_shown(read, checkout):
    moved = "above\n" * 10 + KERNEL.replace("two", "2") + "x\n" * 9 + "y\nz\n"
    (checkout / "src/k.cu").write_text(moved)
    text = diff() + "@@ -17,4 +17,4 @@\n x\n x\n-y\n+Y\n z\n"
    with pytest.raises(BadInput, match=r"src/k.cu:15\. Pass `--fuzz`"):
        read(text)
    imported = read(text, fuzz=True)
    assert files(imported)[0]["src/k.cu"].after == moved.replace("five", "FIVE").replace("y", "Y")
    assert [notice.partition(": ")[2] for notice in imported.notices] == [
        "fuzz put a hunk at src/k.cu:15. Check that it belongs there."
    ]


GIT_NEW = "diff --git a/{0} b/{0}\nnew file mode {1}\n"


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("", "holds no patch"),
        (bytes(range(256)), "no unified diff"),
        ("*** a/src/k.cu\n--- b/src/k.cu\n***************\n", "diff -u"),
        ({}, "holds no patch"),
        (f"{HEADERS}\nThanks!\n", "holds no patch"),
        ({"series": "lost.patch\n"}, "line 1 of its series file: there is no file lost.patch"),
        ({"series": "a -R\n", "a": diff()}, "only -pN"),
        (diff().replace("four", "4"), r"x.patch: it does not apply .*src/k.cu:2.*commit that it was made on"),
        (diff("a/lost.cu", "b/lost.cu"), "lost.cu: No such file"),
        (diff("src/lost.cu", "src/lost.cu"), "has no src/lost.cu"),
        (MAIL + MAIL, r"patch 2 \(\[HIP\] Shout five\): it is already applied"),
        (diff().partition("+FIVE")[0], "damaged"),
        (diff(hunk=""), "damaged"),
        (creation("b/new") + "+uncounted\n", "damaged"),
        (f"{diff()}diff --git a/src/k.cu b/k.cu\nrename from src/k.cu\nrename to k.cu\n", "a file of its own"),
        (creation("src/new.cu"), "--strip N"),
        (creation("b/src/k.cu"), "already exists"),
        (creation("b/src/k.cu/inner"), "does not apply"),
        (creation("b/" + "x" * 300), "too long"),
        (creation('"b/x\\ny"'), "line break"),
        (creation("b/new").replace("+new", "+\0"), "new is binary"),
        (f"Binary files a/logo.png and b/logo.png differ\n{diff()}", "logo.png is binary"),
        (GIT_NEW.format("x", 100644) + "GIT binary patch\nliteral 1\nIcmZPo000310RR91\n\n", "x is binary"),
        (GIT_NEW.format("x", 120000) + creation("b/x"), "x is a link"),
        (GIT_NEW.format("x", 160000) + creation("b/x"), "submodule"),
    ],
    ids=lambda value: re.sub(r"\W+", "-", str(value))[:24],
)
def test_refusals_name_the_cause(read, saved, message):
    with pytest.raises(BadInput, match=message):
        read(saved)


@pytest.mark.parametrize("path", ["../escaped", "src/../../escaped", ".git/escaped", "{}/escaped"])
def test_no_path_leads_outside(read, tmp_path, path):
    with pytest.raises(BadInput, match="outside the checkout"):
        read(creation(path.format(tmp_path)), strip=0)
    assert not list(tmp_path.rglob("escaped"))


def test_a_missing_source_and_a_wrong_strip(read, checkout):
    with pytest.raises(BadInput, match="No such file"):
        read_patches(checkout / "lost", Folder(checkout))
    with pytest.raises(BadInput, match="Choose from 0 to 2"):
        read(diff(), strip=3)


def test_limits(read):
    with pytest.raises(BadInput, match="limit of 16 MiB"):
        read(b"x" * (patch_files.MAX_BYTES + 1))
    with pytest.raises(BadInput, match="limit of 1000 patches"):
        read(MAIL * (patch_files.MAX_PATCHES + 1))
