"""What other folders use to read and write Arrow tables. Importing this imports pyarrow."""

from ._build import check_fits_arrow, encode_pictures, encoded_files, to_arrow
from ._columns import open_column
from ._convert import bare, column_space, element_type, first_shape, is_encoded, to_numpy
from ._file import opened
from ._layout import Footer, Layout, Range
from ._table import Table

__all__ = [
    "Footer",
    "Layout",
    "Range",
    "Table",
    "bare",
    "check_fits_arrow",
    "column_space",
    "element_type",
    "encode_pictures",
    "encoded_files",
    "first_shape",
    "is_encoded",
    "open_column",
    "opened",
    "to_arrow",
    "to_numpy",
]
