"""Run as a script, by a Python that has ttnn and need not have ttport installed."""

import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

if __name__ == "__main__":
    del sys.path[0]  # This folder, whose modules would hide others of the same name.
    # Only ttport itself is taken from the parent's environment: its numpy, for one, may be for another Python.
    spec = spec_from_file_location("ttport", Path(__file__).parents[3] / "__init__.py")
    assert spec and spec.loader
    sys.modules["ttport"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["ttport"])
    import_module("ttport.common.device.worker.server").main()
