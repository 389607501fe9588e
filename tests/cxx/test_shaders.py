"""Anchors in GLSL."""

import tomllib

import pytest

from patchforge.authoring.derive import as_rendered, derive
from patchforge.cxx.source import Source
from patchforge.patching.manifest import Edit
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.trees import FileChange, Mode
from tests.helpers import git, pf, state

SHADER = """#version 450
#extension GL_EXT_control_flow_attributes : enable

layout(local_size_x = 64) in;
layout (push_constant) uniform parameter { uint count; } p;
layout (binding = 0) buffer A { float data[]; };

#define HALVE(x) \\
    ((x) / 2.0)

// Don't call main() { from here.
float load(const uint at) {
    return data[at]; // data[at] = 0.0;
}

#if defined(CLEAR)
void main() [[subgroup_uniform_control_flow]] {
    data[0] = 0.0;
}
#else
void main() {
    [[unroll]] for (uint at = 0; at < 4; ++at) {
        data[at] = HALVE(load(at));
    }
}
#endif
"""


def test_functions_are_found_among_layouts_attributes_and_branches():
    source = Source(SHADER)
    bodies = [SHADER[slice(*function.whole)] for function in source.functions("main")]
    assert [(body.startswith("void main()"), body.count("\n")) for body in bodies] == [(True, 2), (True, 4)]
    assert not source.functions("layout")


@pytest.mark.parametrize("file", ["a.comp", "a.glsl"])
def test_an_anchor_does_not_match_in_a_comment(file):
    edit = as_rendered(Edit(file=file, action="replace", find="] = $[0.0$];", text="1.0"))
    assert edit.make(SHADER) == SHADER.replace("data[0] = 0.0", "data[0] = 1.0")
    with pytest.raises(DoesNotFit):
        edit.make(SHADER.replace("data[0] = 0.0;", "// data[0] = 0.0;"))


def test_a_derived_edit_holds_on_to_its_function():
    [edit] = derive("a.comp", FileChange(SHADER, SHADER.replace("at < 4", "at < 8"), Mode.PLAIN, Mode.PLAIN))
    later = SHADER + "void other() {\n    [[unroll]] for (uint at = 0; at < 4; ++at) {\n    }\n}\n"
    assert as_rendered(edit).make(later) == later.replace("at < 4", "at < 8", 1)


@pytest.mark.parametrize(
    ("find", "text"),
    [
        ("return data[$[at$]]; // data[at] = 0.0;", "at + 1"),
        ("#define $[HALVE$](x) \\", "HALF"),
        ("data[0] = 0.0;$|", " // Only the first."),
    ],
)
def test_an_edit_from_when_shaders_were_plain_text_still_goes_in_and_out(find, text):
    edit = as_rendered(Edit(file="a.comp", action="replace", find=find, text=text))
    assert text in edit.make(SHADER)
    assert edit.unmake(edit.make(SHADER)) == SHADER


@pytest.mark.slow
def test_every_real_shader_takes_a_patch_in_its_main(snapshot, tmp_path):
    real, folder = snapshot("0.3.34") / "ggml/src/ggml-vulkan/vulkan-shaders", tmp_path / "ggml"
    (folder / "src/ggml-cuda").mkdir(parents=True)
    (folder / "src/ggml-cuda/mmq.cuh").touch()
    shaders = {folder / "src" / path.name: path.read_text() for path in real.glob("*.comp")}
    shaders = {path: text for path, text in shaders.items() if "void main() {\n" in text}
    assert len(shaders) > 100
    for path, text in shaders.items():
        path.write_text(text)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "shaders")
    for path, text in shaders.items():
        path.write_text(text.replace("void main() {\n", "void main() {\n    memoryBarrierImage();\n", 1))
    where = ("-C", folder, "--patches", tmp_path / "patches")
    (tmp_path / "patches").mkdir()
    pf("new", "fence", *where)
    edits = tomllib.loads((tmp_path / "patches/fence/patch.toml").read_text())["edits"]
    assert [edit.get("function") for edit in edits] == ["main"] * len(shaders)
    changed = git(folder, "diff", "--no-ext-diff")
    pf("revert", "fence", *where)
    assert not git(folder, "diff", "--no-ext-diff") and state(folder, "fence", *where[2:]) == "applicable"
    pf("apply", "fence", *where)
    assert git(folder, "diff", "--no-ext-diff") == changed
