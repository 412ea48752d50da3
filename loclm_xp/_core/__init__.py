"""Local fits on dense arrays, written against the array API. It knows nothing of tables.

Arrays keep their long axis last. Shape letters: d columns, n training rows, m queries, t responses,
P coefficients, K targets, F features, S radius rules; a block has C cells, each with Q queries
and N candidate rows, and q is any flat run of queries.
"""
