"""Who the neighbours are: distances, radii, kernel weights, and the rows that queries must visit.

Nothing here sees y. docs/architecture.md explains the words and the shape letters.
"""
