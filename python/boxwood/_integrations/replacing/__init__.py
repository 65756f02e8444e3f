"""The one way in which boxwood replaces a Python function of another library.

An integration declares a `row.Row` for each function, and hands them to a `library.Library`. Those two files import no
torch, so that a patch costs nothing until one of its functions is imported. `replacement.py` keeps the rules.
"""
