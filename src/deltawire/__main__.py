"""`python -m deltawire`."""

import sys

from deltawire.cli import main

sys.exit(main())
