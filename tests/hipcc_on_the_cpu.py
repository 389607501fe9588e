"""Takes hipcc's place, and builds for the emulator. With it, all that follows a GPU's timings runs without a GPU."""

import subprocess
import sys
from pathlib import Path

from patchforge.devices.emulator import EMULATOR

if sys.argv[1:] == ["--version"]:
    print("HIP version: 7.0.0")
    sys.exit()
source = next(Path(word) for word in sys.argv[1:] if word.endswith(".cpp"))
source.write_text(EMULATOR.respelled(source.read_text()))
flags = [word for word in sys.argv[1:] if word not in ("-x", "hip", "-O3") and not word.startswith("--offload-arch")]
sys.exit(subprocess.call(["c++", "-O1", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", *flags]))
