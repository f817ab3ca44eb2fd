"""The one reader and the one writer of data files.

`reader` joins three steps. `inputs` finds the files. A format's module (`delimited`, `workbook`,
`json_records` or `columnar`) gives their cells. `columns` turns cells of text into values, in the `spelling`
that each column's `evidence` shows. The contract alone judges those values.

To add a format, name its extension in `inputs.FORMATS`, write a `reader.FormatReader` for it, and open that
in `reader._open`.
"""

from colonnade.contracts.files.errors import AmbiguousFileError, ReadError
from colonnade.contracts.files.header import Wanted
from colonnade.contracts.files.reader import read_batches
from colonnade.contracts.files.writer import spare_inputs, write, writing

__all__ = ["AmbiguousFileError", "ReadError", "Wanted", "read_batches", "spare_inputs", "write", "writing"]
