# The parts of libnetsnmp that each request and response use. binding.py declares the rest.

cdef extern from "net-snmp/net-snmp-config.h":
    pass

cdef extern from "net-snmp/net-snmp-includes.h":
    ctypedef unsigned char u_char
    ctypedef unsigned long oid

    enum:
        ASN_INTEGER, ASN_COUNTER, ASN_GAUGE, ASN_TIMETICKS, ASN_COUNTER64, ASN_OCTET_STR
        ASN_IPADDRESS, ASN_OBJECT_ID, ASN_NULL, SNMP_ENDOFMIBVIEW, MAX_OID_LEN
        SNMP_VERSION_3, SNMP_MSG_RESPONSE, SNMP_MSG_REPORT, SNMP_SEC_MODEL_USM
        SNMP_SEC_LEVEL_NOAUTH, NETSNMP_CALLBACK_OP_RECEIVED_MESSAGE, STAT_USMSTATSWRONGDIGESTS

    ctypedef struct Halves "struct counter64":
        unsigned long high
        unsigned long low

    ctypedef struct RequestVarbind "netsnmp_variable_list":
        RequestVarbind *next_variable
        oid *name
        size_t name_length
        u_char type
        oid name_loc[MAX_OID_LEN]

    ctypedef struct Pdu "netsnmp_pdu":
        int command
        long errstat
        long errindex
        int securityLevel
        char *securityName
        RequestVarbind *variables

    ctypedef struct LibrarySession "netsnmp_session":
        long version
        long timeout

    ctypedef struct Transport "netsnmp_transport":
        int sock
        int (*f_recv)(Transport *, void *, int, void **, int *) noexcept

    ctypedef int (*netsnmp_callback)(int, LibrarySession *, int, Pdu *, void *) noexcept

    Pdu *snmp_pdu_create(int)
    void snmp_free_pdu(Pdu *)
    LibrarySession *snmp_sess_session(void *)
    Transport *snmp_sess_transport(void *)
    int snmp_sess_async_send(void *, Pdu *, netsnmp_callback, void *)
    int snmpv3_get_report_type(Pdu *)
    unsigned int snmp_get_statistic(int)

    # Each reads no more than the given size, and returns NULL if the element is invalid.
    u_char *asn_parse_header(u_char *, size_t *, u_char *)
    u_char *asn_parse_int(u_char *, size_t *, u_char *, long *, size_t)
    u_char *asn_parse_unsigned_int(u_char *, size_t *, u_char *, unsigned long *, size_t)
    u_char *asn_parse_unsigned_int64(u_char *, size_t *, u_char *, Halves *, size_t)
    u_char *asn_parse_objid(u_char *, size_t *, u_char *, oid *, size_t *)
    u_char *snmp_parse_var_op(u_char *, oid *, size_t *, u_char *, size_t *, u_char **, size_t *)

cdef extern from "net-snmp/library/large_fd_set.h":
    ctypedef struct DescriptorSet "netsnmp_large_fd_set":
        pass

    void netsnmp_large_fd_set_init(DescriptorSet *, int)
    void netsnmp_large_fd_setfd(int, DescriptorSet *)
    int snmp_sess_read2(void *, DescriptorSet *)

cdef extern from "net-snmp/library/snmp_secmod.h":
    ctypedef struct UsmMessage "struct snmp_secmod_incoming_params":
        u_char **scopedPdu
        size_t *scopedPduLen

    ctypedef struct SecurityModule "struct snmp_secmod_def":
        int (*decode)(UsmMessage *) noexcept

    SecurityModule *find_sec_mod(int)

ctypedef int (*ReceiveFunction)(Transport *, void *, int, void **, int *) noexcept
ctypedef int (*DecodeFunction)(UsmMessage *) noexcept

# The current varbind of a response's list, as varbinds.py parses it.
cdef struct Varbind:
    u_char *end  # where the next varbind starts
    size_t remaining_size  # of the list, from `end`
    oid name[MAX_OID_LEN]
    size_t name_length
    u_char tag
    u_char *value  # with its tag and length
    size_t content_size
