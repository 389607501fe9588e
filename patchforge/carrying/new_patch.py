"""Write a patch folder, and keep it only if it reproduces the change byte for byte."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec
import tomli_w

from patchforge import tomlfile
from patchforge.carrying.changes import Change
from patchforge.carrying.derive import derive
from patchforge.checkouts import Checkout
from patchforge.errors import BadInput, Failed
from patchforge.files import encode
from patchforge.patching.catalog import Patch
from patchforge.patching.manifest import FORMAT, Edit, Manifest
from patchforge.patching.render import Renderer
from patchforge.trees import Edited, FileChange, Folder, Mode

_DEFAULTS = msgspec.to_builtins(Edit(file="", action="delete", text="\0"))


def as_template(text: str) -> str:
    """Jinja that renders to this text. It would otherwise read `{{` as its own, and unify line ends."""
    special = r"\{(?=[{%#\r\ufeff])|[\r\ufeff]"
    return re.sub(special, lambda found: '{{ "' + found[0].encode("unicode_escape").decode() + '" }}', text)


def write_patch(
    folder: Path, checkout: Checkout, changes: Sequence[Change], summary: str, requires: Sequence[str] = ()
) -> Manifest:
    if folder.exists():
        raise BadInput(f"{folder} exists. Choose another name, or remove that folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".new-") as scratch:
        draft = Path(scratch, folder.name)
        draft.mkdir()
        modes = {c.path: Mode.EXECUTABLE if c.executable else Mode.PLAIN for c in changes}
        derived = (e for c in changes for e in derive(c.path, FileChange(c.before, c.after, *[modes[c.path]] * 2)))
        edits = [_stored(edit, draft, number) for number, edit in enumerate(derived, 1)]
        document = {"format": FORMAT, "target": checkout.target.name, "summary": summary, "requires": list(requires)}
        # A multi-line TOML string would lose its carriage returns.
        tables = (
            "[[edits]]\n" + tomli_w.dumps(edit, multiline_strings="\r" not in str(edit.get("remove"))) for edit in edits
        )
        try:
            (draft / "patch.toml").write_bytes("\n".join((tomli_w.dumps(document), *tables)).encode())
        except UnicodeEncodeError as error:
            raise BadInput("the changed lines or their neighbours are not UTF-8. Convert that file first.") from error
        manifest = tomlfile.load(draft / "patch.toml", Manifest)
        original = Edited(Folder(checkout.root), {change.path: change.before for change in changes})
        patched = Renderer(Patch(folder.name, draft, manifest), checkout.layout).apply(original, {})
        for change in changes:
            if patched.read(change.path) != change.after:
                raise Failed(
                    f"the patch would not reproduce {change.path}, so none was written. Please report this edit."
                )
        draft.rename(folder)
    return manifest


def _stored(edit: Edit, folder: Path, number: int) -> dict[str, object]:
    table = {
        key: value for key, value in msgspec.to_builtins(edit).items() if value != _DEFAULTS[key] or key == "action"
    }
    text = as_template(table.pop("text"))
    if text.count("\n") <= 1:
        return table | {"text": text}
    name = re.sub(r"[^\w.-]", "_", f"{number:02}-{edit.function or Path(edit.file).stem}{Path(edit.file).suffix}.j2")
    (folder / name).write_bytes(encode(text))
    return table | {"template": name}
