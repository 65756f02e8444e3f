"""An example of every module, from the contract cases."""

import pytest

from tests.contract.cases import CASES

# For each class, a function that builds one and a function that draws its inputs.
EXAMPLES = {type(case.module.build()): case.module for case in CASES if case.module}

every_module = pytest.mark.parametrize(("build", "draw"), EXAMPLES.values(), ids=[kind.__name__ for kind in EXAMPLES])
