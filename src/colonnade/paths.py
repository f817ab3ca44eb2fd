"""What callers may name a file by."""

import os

FilePath = str | os.PathLike[str]
