"""A real server for each file of tests, with virtual machines or with containers."""

from collections.abc import Iterator

import pytest

from host import Host, serving


@pytest.fixture(scope="session")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(scope="module")
def guests() -> Iterator[Host]:
    with serving("libvirt") as host:
        yield host


@pytest.fixture(scope="module")
def containers() -> Iterator[Host]:
    with serving("oci") as host:
        yield host
