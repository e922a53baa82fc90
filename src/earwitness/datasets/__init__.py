"""Readers of the field's data sets and tables, and scene rendering."""
