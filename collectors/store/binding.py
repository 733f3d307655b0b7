"""The cffi declarations of librrd, compiled into `_librrd` when the package is built.

Only the `_r` calls are declared: the others parse times in static variables, and follow
RRDCACHED_ADDRESS, which would bypass the journal.
"""

from cffi import FFI

DECLARATIONS = """
typedef int... time_t;

#define RRD_SKIP_PAST_UPDATES ...

typedef enum { RD_I_VAL, RD_I_CNT, RD_I_STR, RD_I_INT, RD_I_BLO } rrd_info_type_t;
typedef union { unsigned long u_cnt; double u_val; char *u_str; int u_int; ...; } rrd_infoval_t;
typedef struct rrd_info_t {
    char *key; rrd_info_type_t type; rrd_infoval_t value; struct rrd_info_t *next;
} rrd_info_t;

int rrd_create_r(const char *, unsigned long, time_t, int, const char **);
int rrd_updatex_r(const char *, const char *, int, int, const char **);
int rrd_fetch_r(
    const char *, const char *, time_t *, time_t *, unsigned long *, unsigned long *, char ***,
    double **
);
time_t rrd_last_r(const char *);
rrd_info_t *rrd_info_r(const char *);
void rrd_info_free(rrd_info_t *);
void rrd_freemem(void *);
char *rrd_get_error(void);
void rrd_clear_error(void);
"""


def build_ffi() -> FFI:
    ffi = FFI()
    ffi.cdef(DECLARATIONS)
    ffi.set_source("collectors.store._librrd", "#include <rrd.h>", libraries=["rrd"])
    return ffi
