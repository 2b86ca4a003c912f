import shutil

import pytest

from stackpin._matrix import store
from tests.support.binaries import container, library
from tests.support.index import LoopbackIndex

TRACKED = """
pythons = ["3.10", "3.11", "3.12"]
cuda_sonames = ["libcudart", "libcudnn"]

[[packages]]
name = "torch"
since = { x86_64 = "2.0", aarch64 = "2.0" }
core = ["torch/lib/libtorch_cuda.so"]

[[packages]]
name = "kernels"
since = { x86_64 = "1.0" }
core = ["kernels/_C.*"]
reviewed = { "==7.0" = "the build flags name the first set" }
skip = { "==8.0" = "a debug build" }

[[packages]]
name = "stub"
since = { x86_64 = "0" }
sdists = true

[[packages]]
name = "cudnn"
pinned_by = ["torch"]
core = ["*/libops.so.*"]
read = ["*/libops.so.*"]
"""


@pytest.fixture
def bundled(tmp_path, monkeypatch):
    """A bundled matrix that tracks four small packages and has measured none."""
    root = tmp_path / "bundled"
    root.mkdir()
    for name in ("gpus.toml", "cuda.toml"):
        shutil.copy(store.bundled_root() / name, root)
    (root / "tracked.toml").write_text(TRACKED)
    monkeypatch.setattr(store, "bundled_root", lambda: root)
    return root


class GpuIndex(LoopbackIndex):
    def kernels(self, version, fatbin=None, requires=(), *, path="kernels/_C", **symbols):
        members = {f"{path}.abi3.so": library(fatbin or container("70 80"), **symbols)}
        tags = ["cp311-abi3-manylinux_2_28_x86_64"]
        return self.add("kernels", version, requires, tags=tags, members=members)[0]

    def torch(self, version, exports, requires=(), cpu="x86_64"):
        members = {"torch/lib/libtorch_cpu.so": library(exports=exports)}
        if cpu == "x86_64":
            members["torch/lib/libtorch_cuda.so"] = library(container("70 80"))
        tags = [f"cp{python}-cp{python}-manylinux_2_28_{cpu}" for python in (310, 311)]
        return self.add("torch", version, requires, tags=tags, members=members)


@pytest.fixture
def index(monkeypatch):
    with GpuIndex() as server:
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        monkeypatch.setenv("STACKPIN_HTTP_RETRIES", "0")
        yield server
