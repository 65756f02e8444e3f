"""Exported programs, as a user stores and loads them."""

import io

import torch


def saved(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()


def loaded(contents):
    """As a module."""
    return torch.export.load(io.BytesIO(contents)).module()


def reloaded(program):
    return loaded(saved(program))
