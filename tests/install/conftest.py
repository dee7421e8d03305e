import pytest

from support.harness import InstallHarness


@pytest.fixture
def harness(sandbox, configure):
    return InstallHarness(sandbox)


@pytest.fixture
def server(harness, serve, configure):
    server = serve(harness.folder)
    harness.sandbox.use_channels(f"{server.url}/channel")
    configure(PIP_INDEX_URL=f"{server.url}/index")
    return server
