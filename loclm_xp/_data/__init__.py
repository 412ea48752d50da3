"""From what users hold (tables, arrays, lists) to dense arrays, and the schema that repeats it."""
