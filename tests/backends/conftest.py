import logging

import pytest

from tests.graph_emulation import emulate_graphs


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """A device type that uses the CUDA graph code path, which is emulated on the CPU."""
    if request.param == "cuda":
        yield "cuda"
    else:
        with emulate_graphs():
            yield "cpu"


@pytest.fixture
def no_fallback(caplog):
    """Fail the test if a capture fell back to direct calls."""
    yield
    records = caplog.get_records("call")
    warnings = [record.getMessage() for record in records if record.levelno >= logging.WARNING]
    assert not [message for message in warnings if "which is slower" in message]
