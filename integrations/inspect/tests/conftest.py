"""Two state folders, for virtual machines and for containers, and the ways to serve them."""

from collections.abc import Iterator

import pytest

from host import Host, prepared, provider_settings, serving


@pytest.fixture(scope="session")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(scope="session")
def libvirt() -> Iterator[Host]:
    with prepared("libvirt") as host:
        yield host


@pytest.fixture(scope="session")
def oci() -> Iterator[Host]:
    with prepared("oci") as host:
        yield host


@pytest.fixture(scope="module")
def guests(libvirt: Host) -> Iterator[Host]:
    with serving(libvirt):
        yield libvirt


@pytest.fixture(scope="module")
def containers(oci: Host) -> Iterator[Host]:
    with serving(oci):
        yield oci


@pytest.fixture
def unserved(oci: Host) -> Iterator[Host]:
    """The provider must start a server of its own, for containers."""
    with provider_settings(PLUMBLINE_STATE=oci.state, PLUMBLINE_BACKEND="oci"):
        yield oci
    oci.clear()
