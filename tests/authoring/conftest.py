import shutil

import pytest

from tests.authoring.test_rebase import KERNEL
from tests.helpers import commit_all


@pytest.fixture
def repo(toy, isolated):
    shutil.rmtree(isolated / "patches/faster")
    (toy / "kernel.c").write_text(KERNEL)
    return commit_all(toy)
