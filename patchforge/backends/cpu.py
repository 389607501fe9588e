"""An upstream's own CPU build. It runs no GPU kernel."""

from patchforge.backends.protocol import Backend
from patchforge.backends.tools import HOST_COMPILER


class Cpu(Backend):
    name = "cpu"
    compiler = HOST_COMPILER


CPU = Cpu()
