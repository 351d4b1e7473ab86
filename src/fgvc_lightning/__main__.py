"""`python -m fgvc_lightning`, for torchrun and srun."""

import sys

from fgvc_lightning.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
