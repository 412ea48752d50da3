"""Compiled CPU engines: `pairs` visits every candidate pair, `running` sweeps along a line."""
