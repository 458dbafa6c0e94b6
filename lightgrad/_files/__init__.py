"""Reading and writing files."""

import os
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
