import subprocess
import sys

IMPORTS = """
from flows.imports import without_collecting

with without_collecting():
    import torch._dynamo
"""


def test_a_command_that_imported_torch_ends_in_silence():
    ended = subprocess.run([sys.executable, "-c", IMPORTS], capture_output=True, text=True, check=True)
    assert ended.stderr == ""
