"""What `import torch` finds first in a process that `lightgrad run` has started, and in its children."""

import sys

from lightgrad.compat import install

del sys.modules[__name__]
install()  # which puts lightgrad in this module's place
