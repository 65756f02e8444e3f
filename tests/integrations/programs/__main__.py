"""Runs every program, and saves the results in the file that is named."""

import pkgutil
import sys
import traceback
from importlib import import_module

import torch

from tests.integrations import programs

results = {}
for entry in pkgutil.iter_modules(programs.__path__):
    if entry.name != "__main__":
        for name, program in vars(import_module(f"{programs.__name__}.{entry.name}")).items():
            if name.startswith("program_"):
                torch.manual_seed(0)
                try:
                    # What it would draw next is a result too.
                    results[f"{entry.name}.{name}"] = program(), torch.rand(1)
                except Exception:
                    results[f"{entry.name}.{name}"] = traceback.format_exc()
torch.save(results, sys.argv[1])
