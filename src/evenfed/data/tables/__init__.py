"""Users' tables, however they were saved.

`loading` turns a source into a `Table` of cells, free of its dialect. `numbers`, `dates` and `labels` read
a column's cells. `reading` makes a federation of them, and `new_rows` the rows to predict.

`fit_rows` marks the rows that may decide how a column is read, which test rows never do.
"""

from evenfed.data.tables.loading import load_table
from evenfed.data.tables.new_rows import read_new_rows
from evenfed.data.tables.reading import read_table
from evenfed.data.tables.table import Table

__all__ = ["Table", "load_table", "read_new_rows", "read_table"]
