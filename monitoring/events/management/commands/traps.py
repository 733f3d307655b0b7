from argparse import Namespace

from django.conf import settings

from collectors.snmp.agent import Endpoint
from monitoring.core import heartbeats, processes
from monitoring.core.commands import PeakholdCommand
from monitoring.core.sockets import bind_udp
from monitoring.events.trap_receiver import TrapReceiver


class Command(PeakholdCommand):
    help = "Receives traps and informs at PEAKHOLD_TRAP_LISTEN. `peakhold serve` runs it."

    def run(self, options: Namespace) -> None:
        listener = bind_udp(Endpoint.from_text(settings.TRAP_LISTEN or "[::]", 162))
        heartbeats.start_heartbeat("traps")
        processes.acquire_process_lock("traps")
        TrapReceiver(listener).run()
