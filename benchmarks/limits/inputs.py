"""Generators of inputs of any size, and the resource limits for processing them."""

MB = 1 << 20
MAX_MEMORY_BYTES = 2 << 30
MAX_DURATION_S = 120
MAX_REJECTION_S = 10


def generate_hops(count: int) -> str:
    return "".join(f"{n} 192.0.2.{n % 250 + 1} 1 ms\n" for n in range(1, count + 1))


def generate_traces(count: int) -> str:
    heading = "traceroute to 192.0.2.16 (192.0.2.16), 30 hops max\n"
    return "".join(
        heading + generate_hops(15).replace(" 1 ms", f" {n + 1} ms") for n in range(count)
    )


def generate_hosts(count: int) -> list[str]:
    return [f"127.90.{n // 250}.{n % 250 + 1}" for n in range(count)]


def generate_device_list(count: int) -> str:
    """The devices are in a zone without a poller, so no packet is sent to them."""
    return "address,community,poller zone\n" + "".join(
        f"{host},x,unpolled\n" for host in generate_hosts(count)
    )


def generate_prefixes(count: int) -> str:
    return "".join(f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}/32 net{n}\n" for n in range(count))


def generate_mrtg_targets(count: int) -> str:
    note = "PageTop[t{0}]: " + "<td>A port</td>" * 80
    return "".join(f"Target[t{n}]: `true`\n{note.format(n)}\n" for n in range(count))
