"""The demo's fictional vendor: its enterprise MIB, and the profile that reads it."""

from collectors.snmp.values import Oid, format_oid

ENTERPRISE = (1, 3, 6, 1, 4, 1, 32473, 1)  # under the number reserved for documentation, RFC 5612
FABRIC = (*ENTERPRISE, 1)
RX_POWER = (*ENTERPRISE, 2)
TX_POWER = (*ENTERPRISE, 3)
QUEUE_DISCARDS = (*ENTERPRISE, 4)
LATE_COLLISIONS: Oid = (1, 3, 6, 1, 2, 1, 10, 7, 2, 1, 8)
QUEUE_FRACTIONS = (0.93, 0.07)  # of a port's discards
LATE_COLLISIONS_PER_PACKET = 0.002

PROFILE = f"""\
applies_to = "{format_oid(ENTERPRISE)}"

[[sensor]]
kind = "fabric"
oid = "{format_oid(FABRIC)}"
name = "Fabric"

[[sensor]]
kind = "rx_power"
oid = "{format_oid(RX_POWER)}"
scale = 0.01
port = {{ index = 0 }}

[[sensor]]
kind = "tx_power"
oid = "{format_oid(TX_POWER)}"
scale = 0.01
port = {{ index = 0 }}

[[sensor]]
kind = "queue_drops"
type = "counter"
oid = "{format_oid(QUEUE_DISCARDS)}"
name = "Queue {{1}}"
port = {{ index = 0 }}
"""
