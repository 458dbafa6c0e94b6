# Finds the region that an address lies in. A region is entered in each cell that it touches, on a grid
# coarse enough that those are few. Memory is reused, so of several regions at one address the latest counts.

from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.replay.steps cimport Region, Vector


cdef enum:
    BUCKET_BITS = 12  # to begin with

cdef struct Node:
    int64_t cell  # with its level in the low bits
    int region, next  # node 0 ends a chain

cdef struct Grid:
    int bucket_bits, levels  # a bit for each level that is in use
    int free  # a chain of nodes


cdef inline int64_t cell_of(const char* address, int level) noexcept:
    return <int64_t>(<size_t>address >> (6 + 3 * level) << 4 | level)


cdef inline int* bucket_of(const Grid* grid, Vector buckets, int64_t cell) noexcept:
    return <int*>buckets.data + (<uint64_t>cell * 0x9E3779B97F4A7C15ULL >> (64 - grid.bucket_bits))


cdef inline int spread_out(Grid* grid, Vector buckets, Vector nodes) except -1:
    grid.bucket_bits = max(grid.bucket_bits + 2, BUCKET_BITS)
    buckets.size = 0
    buckets.grow(sizeof(int) << grid.bucket_bits)
    cdef Node* node = <Node*>(nodes.data if nodes.size else nodes.grow(sizeof(Node)))
    cdef int* head
    cdef int i
    for i in range(1, nodes.size // <int64_t>sizeof(Node)):
        if node[i].region:
            head = bucket_of(grid, buckets, node[i].cell)
            node[i].next, head[0] = head[0], i
    return 0


cdef inline int enter_region(Grid* grid, Vector buckets, Vector nodes, const Region* regions,
                             int number) except -1:
    cdef const Region* new = &regions[number]
    cdef const Region* old
    cdef int level = 0, i
    cdef int* link
    cdef Node* node
    while new.nbytes > <int64_t>512 << 3 * level:
        level += 1
    grid.levels |= 1 << level
    if nodes.size >= <int64_t>sizeof(Node) << grid.bucket_bits or not nodes.size:
        spread_out(grid, buckets, nodes)
    cdef int64_t cell = cell_of(new.start, level)
    while new.nbytes and cell <= cell_of(new.start + new.nbytes - 1, level):
        link = bucket_of(grid, buckets, cell)
        while link[0]:  # what lay here before is dead
            i, node = link[0], <Node*>nodes.data + link[0]
            old = &regions[node.region]
            if node.cell == cell and -old.nbytes < old.start - new.start < new.nbytes:
                link[0] = node.next
                node.region, node.next, grid.free = 0, grid.free, i
            else:
                link = &node.next
        i = grid.free or nodes.size // sizeof(Node)
        node = <Node*>nodes.data + i if grid.free else <Node*>nodes.grow(sizeof(Node))
        link = bucket_of(grid, buckets, cell)
        grid.free = node.next
        node[0], link[0] = Node(cell, number, link[0]), i
        cell += 16
    return 0


cdef inline int find_region(const Grid* grid, Vector buckets, Vector nodes, const Region* regions,
                            const char* address) noexcept:
    """0 if there is none."""
    cdef int level = 0, found = 0, i
    cdef const Node* node
    while grid.levels >> level:
        i = bucket_of(grid, buckets, cell_of(address, level))[0] if grid.levels >> level & 1 else 0
        while i:
            node = <const Node*>nodes.data + i
            if 0 <= address - regions[node.region].start < regions[node.region].nbytes:
                found = max(found, node.region)
            i = node.next
        level += 1
    return found
