"""Slow, marking and lossy links, made with tc and nftables on the way in to a host."""

from testbed.network import Host

_ROCE = "udp dport 4791"


def limit_rate(host: Host, bits_per_second: float, buffer_bytes: int) -> None:
    """Slows the switch's port that leads to `host`, which must be in a cluster."""
    if host.switch_port is None:
        raise ValueError("the host is not on a switch")
    switch, port = host.switch_port
    switch.configure(f"tc qdisc add dev {port} root tbf rate {bits_per_second:.0f}bit "
                     f"burst 128k limit {buffer_bytes}")


def _filter(host: Host, rule: str) -> None:
    host.configure("nft add table inet shaping")
    host.configure("nft add chain inet shaping arrivals '{ type filter hook input priority 0; }'")
    host.configure(f"nft add rule inet shaping arrivals {_ROCE} {rule}")


def mark_above(host: Host, senders: list[Host], packets_per_second: float) -> None:
    """Marks the packets that exceed this rate by more than a burst of 32.

    This needs no marking qdisc, which many kernels lack. It counts packets because a limit in
    bytes allows a whole second's burst, and so the senders must not send batches.
    """
    for sender in senders:
        sender.configure("ip link set eth0 gso_max_segs 1")
    _filter(host, f"limit rate over {packets_per_second:.0f}/second burst 32 packets "
                  "ip ecn ect0 ip ecn set ce")


def mark_everything(host: Host) -> None:
    _filter(host, "ip ecn ect0 ip ecn set ce")


def drop_at_random(host: Host, percent: int) -> None:
    """A veth carries a batch of segments as one packet, so whole batches are lost."""
    _filter(host, f"numgen random mod 100 < {percent} drop")
