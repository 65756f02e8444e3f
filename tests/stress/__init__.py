"""Tests that take minutes or many gigabytes. They run only when named, as by `make stress`."""
