"""The cffi declarations of libnetsnmp's sessions and USM, compiled into `_netsnmp`."""

from cffi import FFI

HEADERS = """
#include <net-snmp/net-snmp-config.h>
#include <net-snmp/net-snmp-includes.h>
#include <net-snmp/library/lcd_time.h>
"""

CONSTANTS = """
    SNMP_VERSION_1 SNMP_VERSION_2c SNMP_VERSION_3 SNMP_MSG_GET SNMP_MSG_GETNEXT SNMP_MSG_GETBULK
    SNMP_FLAGS_DONT_PROBE SNMP_FLAGS_USER_CREATED SNMP_SEC_MODEL_USM
    SNMP_SEC_LEVEL_NOAUTH SNMP_SEC_LEVEL_AUTHNOPRIV SNMP_SEC_LEVEL_AUTHPRIV
    SNMP_ERR_TOOBIG SNMP_ERR_NOSUCHNAME SNMP_ERR_AUTHORIZATIONERROR
    SNMPERR_NOT_IN_TIME_WINDOW SNMPERR_UNKNOWN_ENG_ID SNMPERR_UNKNOWN_USER_NAME
    SNMPERR_UNSUPPORTED_SEC_LEVEL SNMPERR_AUTHENTICATION_FAILURE SNMPERR_DECRYPTION_ERR
    SNMPERR_BAD_CONTEXT
    NETSNMP_LOGHANDLER_NONE LOG_DEBUG
    NETSNMP_DS_LIBRARY_ID NETSNMP_DS_LIB_DONT_READ_CONFIGS NETSNMP_DS_LIB_DONT_PERSIST_STATE
    NETSNMP_DS_LIB_PERSISTENT_DIR
"""

DECLARATIONS = """
typedef unsigned char u_char;
typedef int... oid;
typedef int... time_t;

typedef struct snmp_session {
    long version; int retries; unsigned long flags; char *peername;
    int s_errno; int s_snmp_errno;
    u_char *community; size_t community_len;
    u_char *contextEngineID; size_t contextEngineIDLen;
    char *contextName; size_t contextNameLen;
    u_char *securityEngineID; size_t securityEngineIDLen;
    char *securityName; size_t securityNameLen;
    oid *securityAuthProto; size_t securityAuthProtoLen;
    u_char securityAuthKey[...]; size_t securityAuthKeyLen;
    oid *securityPrivProto; size_t securityPrivProtoLen;
    u_char securityPrivKey[...]; size_t securityPrivKeyLen;
    int securityModel; int securityLevel;
    ...;
} netsnmp_session;

typedef struct { int sock; ...; } netsnmp_transport;
struct usmUser;
struct enginetime_struct {
    unsigned int engineTime; unsigned int engineBoot; time_t lastReceivedEngineTime;
    unsigned int authenticatedFlag;
    ...;
};

void init_snmp(const char *);
int netsnmp_ds_set_boolean(int, int, int);
int netsnmp_ds_set_string(int, int, const char *);
void *netsnmp_register_loghandler(int, int);
const char *snmp_api_errstring(int);
const char *snmp_errstring(int);
void free(void *);

void snmp_sess_init(netsnmp_session *);
void *snmp_sess_open(netsnmp_session *);
netsnmp_session *snmp_sess_session(void *);
netsnmp_transport *snmp_sess_transport(void *);
void snmp_sess_timeout(void *);
int snmp_sess_close(void *);

int usm_lookup_auth_type(const char *);
int usm_lookup_priv_type(const char *);
const oid *sc_get_auth_oid(int, size_t *);
const oid *sc_get_priv_oid(int, size_t *);
int generate_Ku(const oid *, unsigned int, const u_char *, size_t, u_char *, size_t *);
int usm_create_user_from_session(netsnmp_session *);
struct usmUser *usm_get_user(const u_char *, size_t, const char *);
struct usmUser *usm_add_user(struct usmUser *);
struct usmUser *usm_remove_user(struct usmUser *);
struct usmUser *usm_free_user(struct usmUser *);
struct enginetime_struct *search_enginetime_list(const u_char *, unsigned int);
"""


def build_ffi() -> FFI:
    ffi = FFI()
    ffi.cdef(DECLARATIONS + "".join(f"#define {name} ...\n" for name in CONSTANTS.split()))
    ffi.set_source(
        "collectors.snmp._netsnmp",
        HEADERS,
        libraries=["netsnmp"],
        # Releases differ on whether a session is `void *` or `struct session_list *`.
        extra_compile_args=["-Wno-incompatible-pointer-types"],
    )
    return ffi
