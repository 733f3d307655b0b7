"""Initialises libnetsnmp without MIBs, configuration files or persistent state."""

import os
import threading

from collectors.snmp._netsnmp import ffi, lib

__all__ = ["LOCK", "ffi", "lib"]

# The library's tables are global, and cffi lets other threads run during a call.
LOCK = threading.RLock()


def _initialise_library() -> None:
    os.environ.update(MIBS="", MIBDIRS="", MIBFILES="")
    for option in (lib.NETSNMP_DS_LIB_DONT_READ_CONFIGS, lib.NETSNMP_DS_LIB_DONT_PERSIST_STATE):
        lib.netsnmp_ds_set_boolean(lib.NETSNMP_DS_LIBRARY_ID, option, 1)
    lib.netsnmp_ds_set_string(
        lib.NETSNMP_DS_LIBRARY_ID, lib.NETSNMP_DS_LIB_PERSISTENT_DIR, os.devnull.encode()
    )
    lib.netsnmp_register_loghandler(lib.NETSNMP_LOGHANDLER_NONE, lib.LOG_DEBUG)
    lib.init_snmp(b"peakhold")


_initialise_library()
