"""The one reader and the one writer of data files.

The reader turns spellings into values, and the contract alone judges them. To read the source, start at
`reader`, then `delimited` and `sheets`.
"""

from colonnade.contracts.files.batch import Batch
from colonnade.contracts.files.errors import AmbiguousFileError, ReadError
from colonnade.contracts.files.reader import read_batches
from colonnade.contracts.files.writer import spare_inputs, write, writing

__all__ = ["AmbiguousFileError", "Batch", "ReadError", "read_batches", "spare_inputs", "write", "writing"]
