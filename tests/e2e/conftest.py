import signal
from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("agent_apis", "browser", "schemas", "serving", "soak")

from browser import launch  # noqa: E402
from serving import MODELS, Server, serve  # noqa: E402


def pytest_configure(config: pytest.Config) -> None:
    # The client says this of every call to /v1/completions.
    config.addinivalue_line("filterwarnings", "ignore:deprecated:DeprecationWarning")
    # Under nohup, the programs under test would inherit an ignored SIGHUP.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(scope="module")
def chromium():
    with launch() as browser:
        yield browser


@pytest.fixture(scope="module")
def glm() -> Iterator[Server]:
    """The tiny GLM-5 in float32, opened by its middle shard."""
    shard = MODELS / "glm5-tiny" / "split" / "model-bf16-00002-of-00003.gguf"
    flags = ["--dtype", "float32", "--served-model-name", "glm", "--max-model-len", "512"]
    with serve(shard, *flags) as server:
        yield server
