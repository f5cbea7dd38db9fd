"""The readers, one module for each kind of file or layout, and the one reading of a column.

`data.read` chooses among them. Other packages reach them only through it.
"""
