"""Lets a library's own code run on masks that are never enlarged.

Libraries have dozens of functions that enlarge small masks to floats, and then only compare them. Instead of a twin
for each, the original runs, and its `interpolate` gives a tensor that only remembers what was asked (`tensors.py`).
`rows.py` declares the functions within which that happens.
"""
