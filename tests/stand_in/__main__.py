"""``python -m tests.stand_in MODULE ARGS`` runs a module with the stand-in for its GPU."""

import os
import runpy
import sys

os.environ["TRITON_INTERPRET"] = "1"

from tests.stand_in import card, interpreter

card.install()
interpreter.install()
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
