import pytest

from turnprobe import pipelines


@pytest.fixture(scope="session")
def audited_base(calls, tmp_path_factory):
    """An audited run with no encoder. Tests copy it before they change it."""
    run = tmp_path_factory.mktemp("runs") / "base"
    pipelines.extract(calls, run)
    pipelines.audit(run)
    return run
