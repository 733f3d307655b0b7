import socket

import pytest
from pysnmp.proto.rfc1902 import IpAddress

from collectors.discovery import crawler
from collectors.discovery.crawler import DiscoveryStatus
from collectors.discovery.identity import DeviceIdentity
from collectors.discovery.scope import Scope
from collectors.errors import InputError
from collectors.snmp.agent import Credentials
from collectors.store.layout import DAY_S
from monitoring.core import processes
from monitoring.demo import mib_objects
from monitoring.inventory import devices, retention
from monitoring.inventory.discovery import jobs
from monitoring.inventory.models import CredentialSet, Device, Discovery, DiscoveryResult
from tests.support.live_agent import LiveAgent
from tests.support.switch import COMMUNITY
from tests.support.waiting import find_free_port

ALLOWED_PREFIX = "127.79.0.0/28"


@pytest.fixture
def udp_port(monkeypatch):
    monkeypatch.setattr(crawler, "_PROBE_TIMEOUT_S", 0.15)
    return find_free_port()


@pytest.fixture
def make_device(make_switch, udp_port):
    def start_switch(name, host, **options):
        return make_switch(name=name, ports=6, host=f"127.79.{host}", port=udp_port, **options)

    return start_switch


@pytest.fixture
def discover(peakhold):
    def run_discovery(seed, *flags, within=ALLOWED_PREFIX):
        records = peakhold(
            "discover", seed.address, "--within", within, *flags, "--community", COMMUNITY, "--json"
        )
        return [record["name"] for record in records]

    return run_discovery


@pytest.fixture
def outside_socket(udp_port):
    """A socket outside the allowed prefixes, which must receive no packet."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as outside_socket:
        outside_socket.bind(("127.79.1.1", udp_port))
        outside_socket.setblocking(False)
        yield outside_socket


def get_skipped_outcomes():
    return {
        (result.name or result.addresses): result.outcome
        for result in DiscoveryResult.objects.exclude(
            outcome__in=[DiscoveryStatus.ADDED, DiscoveryStatus.KNOWN]
        )
    }


def test_discovery_follows_lldp_cdp_and_every_route_table(make_device, discover):
    core, by_lldp, by_cdp, by_route, by_old_route, by_oldest_route = (
        make_device(name, f"0.{number}") for number, name in enumerate("abcdef", 1)
    )
    core.connect_port(1, by_lldp, 1)
    by_lldp.add_objects(
        {
            "E.9.9.23.1.2.1.1.4.2.1": b"\x7f\x4f\0\3",
            "E.9.9.23.1.2.1.1.6.2.1": "c(FOX123)",
            "E.9.9.23.1.2.1.1.7.2.1": "eth4",
        }
    )
    by_cdp.add_objects({"M.4.24.7.1.7.1.4.0.0.0.0.0.2.0.0.1.4.127.79.0.4": 1})
    by_route.add_objects({"M.4.24.4.1.4.0.0.0.0.0.0.0.0.0.127.79.0.5": IpAddress("127.79.0.5")})
    by_old_route.add_objects({"M.4.21.1.7.0.0.0.0": IpAddress("127.79.0.6")})
    assert discover(core) == list("abcdef")
    assert by_oldest_route.agent.requests
    assert [port.name for port in Device.objects.get(name="b").ports.filter(is_trunk=True)] == [
        "eth1",
        "eth2",
    ]
    assert Device.objects.get(name="c").ports.get(name="eth4").interval_s == 20


def test_discovery_address_outside_the_prefixes_is_never_contacted(
    make_device, discover, outside_socket, peakhold, udp_port
):
    core = make_device("core", "0.1")
    for port, address in zip(
        core.ports, ("127.79.1.1", "::ffff:127.79.1.1", "224.0.0.1", "0.0.0.0", ""), strict=False
    ):
        core.extra_objects |= mib_objects.build_lldp_neighbour(
            port.ifindex, f"outside{port.ifindex}", bytes(6), "eth1", address
        )
    core.add_objects({"M.4.21.1.7.0.0.0.0": IpAddress("127.79.1.1")})
    assert discover(
        core, "--sweep", "--within", "224.0.0.1/32", "--within", "::ffff:127.79.1.1/128"
    ) == ["core"]
    with pytest.raises(InputError, match="outside the prefixes"):
        peakhold(
            "discover",
            f"127.79.1.1:{udp_port}",
            "--within",
            ALLOWED_PREFIX,
            "--community",
            COMMUNITY,
        )
    with pytest.raises(InputError, match="outside the prefixes"):
        peakhold(
            "discover",
            f"localhost:{udp_port}",
            "--within",
            ALLOWED_PREFIX,
            "--community",
            COMMUNITY,
        )
    with pytest.raises(BlockingIOError):
        outside_socket.recv(1)
    outcomes = {
        result.name: result.outcome
        for result in Discovery.objects.first().results.filter(name__startswith="outside")
    }
    assert outcomes == {
        f"outside{number}": DiscoveryStatus.OUT_OF_SCOPE for number in range(1, 5)
    } | {"outside5": DiscoveryStatus.NO_ADDRESS}


@pytest.mark.parametrize(
    "host",
    [
        "224.0.0.1",
        "0.0.0.0",
        "255.255.255.255",
        "::ffff:10.0.0.1",
        "ff02::1",
        "fe80::1",
        "example.org",
    ],
)
def test_scope_default_routes_allow_only_unicast_hosts(host):
    scope = Scope.from_text("0.0.0.0/0, ::/0")
    assert (scope.allows_host(host), scope.allows_host("192.0.2.1")) == (False, True)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--within 127.79.0.1/28", "did you mean 127.79.0.0/28"),
        ("--within lan", "not a prefix"),
        ("--within 127.0.0.0/8 --sweep", "at most 65,536"),
    ],
)
def test_discover_invalid_prefixes_are_refused(peakhold, flags, expected_message):
    with pytest.raises(InputError, match=expected_message):
        peakhold("discover", "127.79.0.1", "--community", "c", *flags.split())


def test_discovery_credentials_are_tried_in_order_and_stored_per_device(make_device, discover):
    core = make_device("core", "0.1")
    old = make_device("old", "0.2", community="legacy")
    core.connect_port(1, old, 1)
    assert discover(core, "--community", "legacy") == ["core", "old"]
    assert [device.agent.credentials.community for device in Device.objects.all()] == [
        COMMUNITY,
        "legacy",
    ]
    jobs.change_credentials(CredentialSet.objects.first(), Credentials(community="rotated"))
    assert [device.agent.credentials.community for device in Device.objects.all()] == [
        COMMUNITY,
        "rotated",
    ]


def test_discovery_merges_addresses_of_one_device_but_not_devices_of_one_name(
    make_device, discover, udp_port
):
    core = make_device("core", "0.1")
    router = make_device("router", "0.2")
    same_name_router = make_device("router", "0.3")
    same_name_router.mac = b"\2other"
    second_address = LiveAgent(
        router.agent.objects, community=COMMUNITY, host="127.79.0.9", port=udp_port
    )
    core.add_lldp_neighbour(core.ports[0], router, router.ports[0])
    core.add_lldp_neighbour(core.ports[1], router, router.ports[1], address="127.79.0.9")
    core.connect_port(3, same_name_router, 1)
    assert discover(core) == ["core", "router", "router"]
    assert discover(core) == ["core", "router", "router"]
    second_address.stop()
    assert get_skipped_outcomes() == {"router": DiscoveryStatus.DUPLICATE}


def test_discovery_phones_and_access_points_are_skipped_unless_included(make_device, discover):
    core = make_device("core", "0.1")
    phone = make_device("phone", "0.2")
    access_point = make_device("ap", "0.3")
    unreachable = make_device("unreachable", "0.4")
    for port, other, capabilities in zip(
        core.ports, (phone, access_point, unreachable), (0x24, 0x30, 0x20), strict=False
    ):
        core.add_lldp_neighbour(port, other, other.ports[0], capabilities=capabilities)
    unreachable.set_unresponsive()
    assert discover(core, "--sweep") == ["core"]
    assert get_skipped_outcomes() == {
        "phone": DiscoveryStatus.SKIPPED,
        "ap": DiscoveryStatus.SKIPPED,
        "unreachable": DiscoveryStatus.NO_RESPONSE,
    }
    assert phone.agent.requests == access_point.agent.requests == []
    assert [port.is_trunk for port in Device.objects.get().ports.all()[:3]] == [False, False, True]
    assert discover(core, "--include-endpoints") == ["ap", "core", "phone"]


def test_discovery_sweep_finds_unadvertised_device_at_a_bounded_rate(
    make_device, discover, monkeypatch
):
    core = make_device("core", "0.1")
    make_device("isolated", "0.14")
    sleep_durations = []
    sleep = crawler.asyncio.sleep
    assert discover(core) == ["core"]
    monkeypatch.setattr(
        crawler.asyncio, "sleep", lambda seconds: sleep_durations.append(seconds) or sleep(0)
    )
    assert discover(core, "--sweep") == ["core", "isolated"]
    assert sleep_durations.count(1 / crawler.SWEEP_HOSTS_PER_S) == 13


def test_discovery_repeated_run_adds_new_devices_but_not_removed_ones(make_device, discover, clock):
    core = make_device("core", "0.1")
    removed = make_device("removed", "0.2")
    new_device = make_device("new_device", "0.3")
    core.connect_port(1, removed, 1)
    discover(core)
    devices.remove_device(Device.objects.get(name="removed"))
    core.connect_port(2, new_device, 1)
    removed.agent.requests.clear()
    for wait_s, expected_names in (
        (DAY_S - 60, ["core"]),
        (120, ["core", "new_device"]),
        (40 * DAY_S, ["core", "new_device"]),
    ):
        clock.advance_time(wait_s)
        retention.purge_expired_rows()
        jobs.run_due_discoveries()
        assert [device.name for device in Device.objects.exclude_removed()] == expected_names
    assert (removed.agent.requests, get_skipped_outcomes()) == (
        [],
        {"removed": DiscoveryStatus.EXCLUDED},
    )


def test_discover_no_device_found_is_an_error(make_device, peakhold):
    with pytest.raises(InputError, match="No device was found"):
        peakhold(
            "discover",
            make_device("core", "0.1").address,
            "--within",
            ALLOWED_PREFIX,
            "--community",
            "wrong",
        )


def test_discovery_page_starts_a_run_and_shows_the_results(site, make_device, admin_client):
    core = make_device("core", "0.1")
    remote = make_device("<far>", "0.2")
    core.add_lldp_neighbour(core.ports[0], remote, remote.ports[0], address="192.0.2.7")
    form = {
        "seeds": core.address,
        "prefixes": ALLOWED_PREFIX,
        "repeat_hours": 24,
        "version": "2c",
        "community": "first-try",
        "level": "priv",
        "auth_protocol": "MD5",
        "priv_protocol": "DES",
    }
    assert "starting" in admin_client.post("/discovery/new/", form, follow=True).text
    path = Discovery.objects.get().get_absolute_url()
    admin_client.post(f"{path}credentials/", form | {"community": COMMUNITY})
    admin_client.post(f"{path}credentials/{CredentialSet.objects.last().pk}/earlier/")
    assert [stored.credentials.community for stored in CredentialSet.objects.all()] == [
        COMMUNITY,
        "first-try",
    ]
    jobs.run_due_discoveries()
    page = admin_client.get(path).text
    assert all(
        text in page
        for text in (
            "worked for 1 device",
            "&lt;far&gt;",
            "outside the allowed prefixes",
            "LLDP on core eth1",
        )
    )
    assert COMMUNITY not in page


def test_discovery_exception_in_one_scan_does_not_stop_the_crawl(
    make_device, discover, monkeypatch
):
    seed = make_device("seed", "0.1")
    faulty = make_device("faulty", "0.2")
    healthy = make_device("healthy", "0.3")
    seed.connect_port(1, faulty, 1)
    seed.connect_port(2, healthy, 1)
    real_scan = crawler.scan_device

    async def fail_for_one_device(agent, *arguments, **options):
        if agent.endpoint == faulty.agent.target.endpoint:
            raise IndexError
        return await real_scan(agent, *arguments, **options)

    monkeypatch.setattr(crawler, "scan_device", fail_for_one_device)
    assert sorted(discover(seed)) == ["healthy", "seed"]
    assert "IndexError" in DiscoveryResult.objects.get(outcome=DiscoveryStatus.FAILED).detail


def test_identity_same_name_with_nothing_to_compare_is_another_device():
    with_mac = DeviceIdentity.from_values("switch", "", ["02:00:00:00:00:01"], [])
    assert with_mac.is_same_device(with_mac)
    assert not with_mac.is_same_device(DeviceIdentity.from_values("switch", "", [], ["192.0.2.1"]))


def test_discover_command_interrupted_beside_a_worker_leaves_the_run_due(
    make_device, discover, monkeypatch
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    seed = make_device("core", "0.1")
    with monkeypatch.context() as patches, processes.use_process_lock("worker"):
        patches.setattr(jobs, "save_results", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            discover(seed)
    jobs.run_due_discoveries()
    assert [device.name for device in Device.objects.all()] == ["core"]
