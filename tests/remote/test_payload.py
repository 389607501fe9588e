"""What `--on` would send, with no server."""

import pytest

from patchforge.patching.project import Project
from patchforge.remote import payload
from tests.helpers import pf


def test_only_what_the_build_reads_is_sent(toy):
    (toy / ".env").write_text("TOKEN=private\n")
    (toy / "local.h").write_text("int local;\n")
    (toy / "main.c").write_text('#include "local.h"\n')
    sent = payload.of_tree("tree", Project(toy).sources(), None).files
    assert sorted(sent) == ["tree.sent", *(f"tree/{it}" for it in ("CMakeLists.txt", "kernel.c", "local.h", "main.c"))]


@pytest.mark.parametrize("address", ["ssh://-oProxyCommand=x", "halo", "ftp://halo"])
def test_a_wrong_address_is_refused(toy, address):
    assert "not an address" in pf("build", "-C", toy, "--on", address, code=2).stderr
