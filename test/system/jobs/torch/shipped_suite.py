"""Runs torch's own tests of a backend with three ranks, and writes each one's outcome: shipped_suite.py FILE [REGEX]"""

import json
import multiprocessing
import os
import re
import sys
import tempfile
import unittest

os.environ.update(BACKEND="gloo", WORLD_SIZE="3", TEMP_DIR=tempfile.mkdtemp(), OMP_NUM_THREADS="1")

import torch._dynamo  # noqa: F401 (or else each rank of each test would import it)
from torch.testing._internal import common_distributed

# These skip only once the ranks have started.
common_distributed.skip_if_no_gpu = unittest.skip("needs a GPU")
common_distributed.skip_if_lt_x_gpu = lambda count, **_: unittest.skip("needs a GPU")

from torch.testing._internal.distributed import distributed_test  # noqa: E402


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)


outcomes = {}
for name in unittest.defaultTestLoader.getTestCaseNames(Suite):
    if re.search(sys.argv[2] if len(sys.argv) > 2 else "", name):
        result = unittest.TestResult()
        unittest.TestSuite([Suite(name)]).run(result)
        failures = [text for _, text in result.errors + result.failures]
        outcomes[name] = failures[0] if failures else "skipped" if result.skipped else "passed"
        print(name, outcomes[name], flush=True)
with open(sys.argv[1], "w") as file:
    json.dump(outcomes, file)
