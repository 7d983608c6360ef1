"""What other folders use to read and write Arrow tables. Importing this imports pyarrow."""

from ._build import check_fits_arrow, encode_pictures, encoded_files, to_arrow
from ._columns import open_column
from ._convert import element_type, is_encoded, to_numpy
from ._file import opened
from ._table import Footer, Range, Table

__all__ = [
    "Footer",
    "Range",
    "Table",
    "check_fits_arrow",
    "element_type",
    "encode_pictures",
    "encoded_files",
    "is_encoded",
    "open_column",
    "opened",
    "to_arrow",
    "to_numpy",
]
