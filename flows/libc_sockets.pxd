from libc.stdint cimport uint16_t
from posix.uio cimport iovec

cdef extern from "<netinet/in.h>" nogil:
    struct in_addr:
        pass

    struct in6_addr:
        pass

    struct sockaddr_in:
        in_addr sin_addr

    # Its family and port are where sockaddr_in has them.
    struct sockaddr_in6:
        uint16_t sin6_family
        uint16_t sin6_port
        in6_addr sin6_addr

    uint16_t ntohs(uint16_t)

cdef extern from "<sys/socket.h>" nogil:
    enum:
        AF_INET
        MSG_DONTWAIT

    struct msghdr:
        void *msg_name
        unsigned int msg_namelen
        iovec *msg_iov
        size_t msg_iovlen

    struct mmsghdr:
        msghdr msg_hdr
        unsigned int msg_len

    int recvmmsg(int, mmsghdr *, unsigned int, int, void *)
