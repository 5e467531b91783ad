"""Copies the rates that `ttport calibrate` wrote into each kernel's rates.toml. Run `make plans` afterwards."""

import tomlkit
from ttport.common.files import write_text
from ttport.common.machine.cost import RATE_FILES, rates_for, terms

if __name__ == "__main__":
    rates = rates_for("wormhole_b0")
    for path in RATE_FILES:
        document = tomlkit.parse(path.read_text(encoding="utf-8"))
        for kind, lane, part, key in terms(document.unwrap()):
            document[kind][lane][part][key] = rates[kind][lane][part][key]  # type: ignore[index]
        write_text(path, document.as_string())
