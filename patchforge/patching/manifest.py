"""The schema of `patch.toml`. docs/reference.md describes each key."""

import re
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from patchforge.cxx.anchors import parse_anchor
from patchforge.support.tomlfile import Table
from patchforge.workspace.targets import BackendName

FORMAT = 1
DEFAULT_ARCHITECTURE = "gfx1151"

# In a table with `each`, these keys are Jinja text, which is filled in when the manifest is loaded.
PLACEHOLDER_KEYS = (
    *("file", "function", "parameters", "macro", "above", "below", "find"),
    *("intent", "template", "remove", "section"),
)

Value = bool | int | str | tuple[str, ...]
Item = int | str | dict[str, bool | int | str]


class Parameter(Table, frozen=True):
    description: str
    default: Value
    choices: tuple[int | str, ...] = ()
    tune: bool = False

    def __post_init__(self) -> None:
        given = self.default if isinstance(self.default, tuple) else (self.default,)
        if not isinstance(self.default, bool) and not (given and set(given) <= set(self.choices)):
            raise ValueError("`default` must be among `choices`. Add it there.")


class Repeatable(Table, frozen=True, kw_only=True):
    """A table that may stand for several. A loaded manifest has one for each turn, whose `each` holds that turn."""

    each: dict[str, tuple[Item, ...]] | None = None

    @property
    def turn(self) -> dict[str, Item]:
        """The variables of the loops that it came from."""
        return {name: items[0] for name, items in (self.each or {}).items()}


class Place(Repeatable, frozen=True, kw_only=True):
    """A file, and optionally one scope in it and an anchor in that."""

    file: str = ""
    function: str | None = None
    parameters: str | None = None
    macro: str | None = None
    above: str | None = None
    below: str | None = None
    find: str | None = None
    match_comments: bool = False

    def __post_init__(self) -> None:
        if sum(map(bool, (self.function, self.parameters, self.macro, self.above, self.below))) > 1:
            raise ValueError("keep only one of `function`, `parameters`, `macro`, `above` and `below`.")
        if self.find is not None:
            parse_anchor(self.find)


class Fact(Place, frozen=True, kw_only=True):
    """Its value is the identifier that `find` captures, or else the number of matches."""

    includes: bool = False
    changed_by_patch: bool = False


class Edit(Place, frozen=True, kw_only=True):
    action: Literal["insert-before", "insert-after", "replace", "create", "delete", "chmod", "ledger"]
    intent: str = ""
    template: str | None = None
    text: str | None = None
    remove: str = ""
    count: int | str = 1
    when: str | None = None
    verbatim: bool = False
    executable: bool = False
    section: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.action != "chmod" and (self.template is None) == (self.text is None):
            raise ValueError("give either `template` (a file) or `text`.")
        if self.action == "replace" and (not self.find or parse_anchor(self.find).has_wildcards_in_marked):
            raise ValueError(
                "`replace` needs a `find` whose replaced part is literal code, so that it can be reverted. "
                "Put `$[` and `$]` around that part."
            )


class Condition(Table, frozen=True):
    state: Literal["superseded", "too-old", "drifted"]
    when: str
    reason: str


class Notice(Table, frozen=True):
    when: str
    text: str


class Rule(Table, frozen=True):
    """A combination of parameters that is refused."""

    when: str
    reason: str


class Mutation(Repeatable, frozen=True, kw_only=True):
    name: str
    edits: tuple[Edit, ...]
    when: str | None = None


class Measuring(Table, frozen=True):
    """Edits that let the change run on a GPU it is not meant for. They never reach the checkout."""

    description: str
    backends: tuple[BackendName, ...]
    both_arms: tuple[Edit, ...] = ()
    patched_arm: tuple[Edit, ...] = ()


class Switch(Table, frozen=True):
    parameter: str
    variable: str
    off: str = "0"
    on: str = "1"


class Lift(Table, frozen=True):
    file: str = ""
    names: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    includes: bool = False
    # The harness defines these itself.
    provided: tuple[str, ...] = ()
    when: str | None = None
    # Added to every result that comes from these.
    note: str = ""


class Assembly(Table, frozen=True):
    template: str
    architecture: str = DEFAULT_ARCHITECTURE
    # Instances whose name matches may differ between the arms; all others must not.
    # Left out, it is the kernels whose own definitions the patch changes.
    changed: str = ""

    def __post_init__(self) -> None:
        try:
            re.compile(self.changed)
        except re.error as error:
            raise ValueError(f"`changed` is not a regular expression: {error}. Correct it.") from error


class Harness(Table, frozen=True):
    check: str
    lift: tuple[Lift, ...]
    bench: str | None = None
    assembly: Assembly | None = None
    wave_sizes: tuple[int, ...] = (32,)
    # What the harness takes out of the kernels. Every figure from it says so.
    omits: str = ""


class ProfiledKernel(Table, frozen=True):
    name: str
    # One entry for each leading template argument; `*` accepts any.
    arguments: tuple[str, ...] = ()
    selects: str | None = None


class Profile(Table, frozen=True):
    kernels: tuple[ProfiledKernel, ...]
    phase: Literal["decode", "prefill"] = "decode"
    parameter: str | None = None
    # Kernels that the patch adds, which must not run in decode.
    prefill_only: tuple[str, ...] = ()


class ReachingWork(Table, frozen=True):
    """The work that reaches the change, where the target's usual work would not."""

    models: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    # A pattern for the parameters of the test cases from which the emulator draws a sample.
    cases: str = ""
    # Those that its benchmark needs, where the usual number would settle too little.
    rounds: Annotated[int, Meta(ge=3, le=1000)] | None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.cases)
        except re.error as error:
            raise ValueError(f"`cases` is not a regular expression: {error}. Correct it.") from error


class Ledger(Table, frozen=True):
    cause: str = ""
    change: str = ""
    way_back: str = ""
    test: str = ""
    upstream: str = ""


class Manifest(Table, frozen=True):
    """Once loaded, every place has its `file` and no loop is left. The turns of a fact are `name[0]` and so on."""

    target: str
    summary: str
    edits: tuple[Edit, ...]
    format: int = FORMAT
    # For the tables that name none.
    file: str = ""
    requires: tuple[str, ...] = ()
    # A command that names no patch leaves it out, unless the checkout holds it.
    on_request: bool = False
    # The commit that the patch was last fitted to, and the one by which upstream had taken it in.
    base: str = ""
    merged: str = ""
    # What `export` puts in the patch's mail, with the summary.
    author: str = ""
    date: str = ""
    message: str = ""
    # Folders that hold the patch as it once rendered, so that checkouts which have that text can be updated.
    earlier: tuple[str, ...] = ()
    indent: int = 0
    backends: tuple[BackendName, ...] = ()
    # The operations or tests that `test` runs. With none, it runs all that the target has.
    operations: tuple[str, ...] = ()
    reached_by: ReachingWork = ReachingWork()
    # An expression for the patterns of the GPU architectures on which the change is active.
    gate: str | None = None
    parameters: dict[str, Parameter] = {}
    refuse: tuple[Rule, ...] = ()
    facts: dict[str, Fact] = {}
    derived: dict[str, str] = {}
    conditions: tuple[Condition, ...] = ()
    notices: tuple[Notice, ...] = ()
    marks: tuple[Place, ...] = ()
    witness: tuple[Edit, ...] = ()
    measuring: Measuring | None = None
    switch: Switch | None = None
    mutations: tuple[Mutation, ...] = ()
    harness: Harness | None = None
    tune_with: Literal["kernel", "bench"] = "kernel"
    profile: Profile | None = None
    ledger: Ledger = Ledger()

    def __post_init__(self) -> None:
        if self.format > FORMAT:
            raise ValueError(f"format {self.format} is newer than this patchforge reads. Upgrade patchforge.")
        if any(edit.count == "all" for edit in self.edits):
            raise ValueError('`count = "all"` is for mutations only. State the number of matches.')
        if not all(re.fullmatch(r"([0-9a-f]{7,64})?", commit) for commit in (self.base, self.merged)):
            raise ValueError("`base` and `merged` name commits by their hash. Give what `git rev-parse` prints.")
        if self.author and not re.fullmatch(r"[^<>\n]*<[^<>\n]*>", self.author):
            raise ValueError("write `author` as `Name <address>`.")
        if self.date and not _is_moment(self.date):
            raise ValueError("write `date` as `2026-01-31T12:00:00+01:00`.")


def files_named(manifest: Manifest, *, created: bool = False) -> list[str]:
    """Each `file` of a loaded manifest. Those that the patch creates are left out unless asked for."""
    edits = [*manifest.edits, *manifest.witness, *(edit for mutation in manifest.mutations for edit in mutation.edits)]
    edits += manifest.measuring.both_arms + manifest.measuring.patched_arm if manifest.measuring else ()
    files = [edit.file for edit in edits if created or edit.action != "create"]
    files += [place.file for place in (*manifest.facts.values(), *manifest.marks)]
    files += [lift.file for lift in manifest.harness.lift] if manifest.harness else []
    return list(dict.fromkeys(files))


def _is_moment(text: str) -> bool:
    try:
        return datetime.fromisoformat(text).tzinfo is not None
    except ValueError:
        return False
