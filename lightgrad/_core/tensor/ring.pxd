# A circular list that runs through its members and does not own them. A ring's head has no object.

from cpython.object cimport PyObject


cdef struct Link:
    Link* previous
    Link* next  # NULL when not in a ring
    PyObject* member


cdef inline void start_ring(Link* head) noexcept:
    head.previous = head
    head.next = head


cdef inline void append_link(Link* head, Link* link, object member) noexcept:
    link.member = <PyObject*>member
    link.previous = head.previous
    link.next = head
    head.previous.next = link
    head.previous = link


cdef inline void remove_link(Link* link) noexcept:
    if link.next != NULL:
        link.previous.next = link.next
        link.next.previous = link.previous
        link.next = NULL


cdef inline bint is_alive(PyObject* member) noexcept:
    """False for an object that is being destroyed but has not yet withdrawn the pointers to itself."""
    return member != NULL and member.ob_refcnt > 0
