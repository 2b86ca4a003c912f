"""Add to the wheel the matrix's TOML as JSON, for speed, and torch's exports packed, for size."""

import json
import runpy
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zlib import crc32

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Derived(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = TemporaryDirectory()
        if version == "editable":
            return
        folder = Path(self._folder.name)
        (folder / "parsed").mkdir()
        for path in Path(self.root, "matrices").rglob("*.toml"):
            raw = path.read_bytes()
            parsed = folder / f"parsed/{len(raw)}-{crc32(raw)}.json"
            parsed.write_text(json.dumps(tomllib.loads(raw.decode()), separators=(",", ":")))
        packer = runpy.run_path(f"{self.root}/resolver/stackpin/_matrix/packed_exports.py")
        exports = Path(self.root, "matrices/stackpin_matrices/measured/symbols/torch")
        packed = folder / packer["PACKED_EXPORTS"]
        packed.parent.mkdir(parents=True)
        packed.write_bytes(packer["pack"](exports))
        build_data["force_include"][str(folder)] = "stackpin_matrices"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
