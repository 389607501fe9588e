import sys
from pathlib import Path

from tests.standins import write_mlx

write_mlx(Path(sys.argv[1]))
