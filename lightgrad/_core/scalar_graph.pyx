# cython: binding=False
"""Reverse-mode differentiation of float64 scalars, on one flat array of nodes.

A node's id holds its index. Operands exist before their results, so the array is in topological order.
Methods are plain method descriptors (binding=False), which the interpreter calls fastest.
"""

from collections import namedtuple
from collections.abc import Mapping

from lightgrad.errors import ArgumentError, OutOfRangeError

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport Py_EQ, Py_NE, PyObject_RichCompare
from libc cimport math
from libc.stdint cimport INT32_MAX, int32_t, uint8_t, uint32_t, uint64_t


cdef enum Op:
    INPUT, CONSTANT, ADD, SUB, MUL, DIV, NEG, EXP, LN, POW, SQRT, TANH, RELU, SIN, COS

cdef tuple OP_NAMES = (
    "input", "constant", "add", "sub", "mul", "div", "neg", "exp", "ln", "pow", "sqrt", "tanh", "relu",
    "sin", "cos",
)

cdef enum:
    NO_NODE = -1
    FIRST_CAPACITY = 64

cdef struct Node:
    double value
    double grad
    double exponent  # of POW
    int32_t lhs  # NO_NODE in a leaf
    int32_t rhs  # NO_NODE unless the op has two operands
    uint32_t waiting  # uses that have yet to send their gradient; 0 outside backward
    uint8_t op
    uint8_t requires_grad


cdef inline double evaluate(Op op, double x, double y, double exponent) noexcept nogil:
    if op == ADD:
        return x + y
    elif op == SUB:
        return x - y
    elif op == MUL:
        return x * y
    elif op == DIV:
        return x / y
    elif op == NEG:
        return -x
    elif op == EXP:
        return math.exp(x)
    elif op == LN:
        return math.log(x)
    elif op == POW:
        return math.pow(x, exponent)
    elif op == SQRT:
        return math.sqrt(x)
    elif op == TANH:
        return math.tanh(x)
    elif op == RELU:
        return 0.0 if x <= 0.0 else x  # NaN passes through
    elif op == SIN:
        return math.sin(x)
    else:
        return math.cos(x)


cdef inline double lhs_gradient(const Node* node, const Node* nodes) noexcept nogil:
    cdef Op op = <Op>node.op
    cdef double grad = node.grad, x = nodes[node.lhs].value
    if op == ADD or op == SUB:
        return grad
    elif op == MUL:
        return grad * nodes[node.rhs].value
    elif op == DIV:
        return grad / nodes[node.rhs].value
    elif op == NEG:
        return -grad
    elif op == EXP:
        return grad * node.value
    elif op == LN:
        return grad / x
    elif op == POW:
        # x**0 is flat everywhere, though the general rule gives 0 * inf at x = 0.
        return 0.0 if node.exponent == 0.0 else grad * node.exponent * math.pow(x, node.exponent - 1.0)
    elif op == SQRT:
        return grad / (2.0 * node.value)
    elif op == TANH:
        return grad * (1.0 - node.value * node.value)
    elif op == RELU:
        return 0.0 if x <= 0.0 else grad  # the subgradient at 0 is 0, as in PyTorch
    elif op == SIN:
        return grad * math.cos(x)
    else:
        return -grad * math.sin(x)


cdef inline double rhs_gradient(const Node* node, const Node* nodes) noexcept nogil:
    cdef Op op = <Op>node.op
    if op == ADD:
        return node.grad
    elif op == SUB:
        return -node.grad
    elif op == MUL:
        return node.grad * nodes[node.lhs].value
    else:
        return -node.grad * (node.value / nodes[node.rhs].value)


cdef inline void compute(Node* node, const Node* nodes) noexcept nogil:
    cdef double y = 0.0 if node.rhs == NO_NODE else nodes[node.rhs].value
    node.value = evaluate(<Op>node.op, nodes[node.lhs].value, y, node.exponent)


cdef inline bint takes_gradient(const Node* nodes, int32_t index) noexcept nogil:
    return index != NO_NODE and nodes[index].requires_grad


cdef inline int32_t* await_use(Node* nodes, int32_t index, int32_t* end) noexcept nogil:
    """Counts one use of an interior node, and queues it at `end` on the first. Returns the new end."""
    if takes_gradient(nodes, index) and nodes[index].op != INPUT:
        nodes[index].waiting += 1
        if nodes[index].waiting == 1:
            end[0] = index
            return end + 1
    return end


cdef inline int32_t* deliver(Node* nodes, int32_t index, double grad, int32_t* end) noexcept nogil:
    """Adds one use's gradient, and queues an interior node at `end` on its last. Returns the new end."""
    nodes[index].grad += grad
    if nodes[index].op != INPUT:
        nodes[index].waiting -= 1
        if nodes[index].waiting == 0:
            end[0] = index
            return end + 1
    return end


cdef Py_ssize_t propagate(Node* nodes, int32_t output, int32_t* queue) noexcept nogil:
    """Kahn's algorithm on the ancestors of `output` alone. Lists them in `queue` and returns their number."""
    cdef const Node* node
    cdef int32_t* cursor = queue
    cdef int32_t* end = await_use(nodes, output, queue)
    while cursor != end:
        node = &nodes[cursor[0]]
        end = await_use(nodes, node.lhs, end)
        end = await_use(nodes, node.rhs, end)
        cursor += 1

    cursor = queue
    end = deliver(nodes, output, 1.0, queue)
    while cursor != end:
        node = &nodes[cursor[0]]
        if takes_gradient(nodes, node.lhs):
            end = deliver(nodes, node.lhs, lhs_gradient(node, nodes), end)
        if takes_gradient(nodes, node.rhs):
            end = deliver(nodes, node.rhs, rhs_gradient(node, nodes), end)
        cursor += 1
    return end - queue


cdef uint64_t last_graph = 0


@cython.final
@cython.freelist(64)
cdef class NodeId:
    """Names a node of one graph. `int(id)` is its position there, but an id is never taken for a number."""

    cdef uint64_t graph
    cdef int32_t index

    def __init__(self):
        raise TypeError("NodeId: ids come from a graph's methods, and from its `nodes`")

    def __index__(self):
        return self.index

    def __float__(self):
        raise TypeError(f"expected a number, got {self!r}; graph.value(id) is a node's value")

    def __hash__(self):
        return self.index

    def __richcmp__(self, other, int comparison):
        if not isinstance(other, NodeId):
            return NotImplemented
        if self.graph != (<NodeId>other).graph:
            return comparison == Py_NE if comparison in (Py_EQ, Py_NE) else NotImplemented
        return PyObject_RichCompare(self.index, (<NodeId>other).index, comparison)

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    def __repr__(self):
        return f"NodeId({self.index})"


cdef inline NodeId id_of(AutogradGraph graph, Py_ssize_t index):
    cdef NodeId id = NodeId.__new__(NodeId)
    id.graph, id.index = graph.number, <int32_t>index
    return id


cdef class AutogradGraph:
    """A graph of float64 scalars. Each op computes its value at once and returns the new node's id.

    >>> graph = AutogradGraph()
    >>> x = graph.input(3.0)
    >>> y = graph.mul(x, x)
    >>> graph.backward(y)
    >>> graph.value(y), graph.grad(x)
    (9.0, 6.0)
    """

    cdef uint64_t number  # never reused
    cdef Node* array
    cdef Py_ssize_t size, capacity
    cdef int32_t* visited  # the interior nodes of the latest backward pass; as long as `array`
    cdef Py_ssize_t visited_count
    cdef Py_ssize_t first_changed  # the lowest leaf that was set since the last forward pass

    def __cinit__(self):
        global last_graph
        last_graph += 1
        self.number, self.first_changed = last_graph, INT32_MAX

    def __init__(self):
        pass  # refuses arguments, which __cinit__ would ignore

    def __dealloc__(self):
        PyMem_Free(self.array)
        PyMem_Free(self.visited)

    def __len__(self):
        return self.size

    def __repr__(self):
        return f"<AutogradGraph of {self.size} nodes>"

    @property
    def nodes(self):
        """A live, read-only mapping from id to AutogradNode."""
        return NodeMapping(self)

    def input(self, double value):
        """input(value): a leaf that receives a gradient."""
        return add_leaf(self, INPUT, value)

    def constant(self, double value):
        """constant(value): a leaf that receives no gradient."""
        return add_leaf(self, CONSTANT, value)

    def add(self, a, b):
        """add(a, b): a + b."""
        return add_binary(self, ADD, a, b)

    def sub(self, a, b):
        """sub(a, b): a - b."""
        return add_binary(self, SUB, a, b)

    def mul(self, a, b):
        """mul(a, b): a * b."""
        return add_binary(self, MUL, a, b)

    def div(self, a, b):
        """div(a, b): a / b."""
        return add_binary(self, DIV, a, b)

    def pow(self, base, double exponent):
        """pow(base, exponent): the node `base` to a fixed power. The exponent is a number, not an id."""
        return add_unary(self, POW, base, exponent)

    def neg(self, a):
        """neg(a): -a."""
        return add_unary(self, NEG, a, 0.0)

    def exp(self, a):
        """exp(a): e to the power a."""
        return add_unary(self, EXP, a, 0.0)

    def ln(self, a):
        """ln(a): the natural logarithm."""
        return add_unary(self, LN, a, 0.0)

    def sqrt(self, a):
        """sqrt(a): the square root."""
        return add_unary(self, SQRT, a, 0.0)

    def tanh(self, a):
        """tanh(a): the hyperbolic tangent."""
        return add_unary(self, TANH, a, 0.0)

    def relu(self, a):
        """relu(a): max(a, 0)."""
        return add_unary(self, RELU, a, 0.0)

    def sin(self, a):
        """sin(a): the sine of an angle in radians."""
        return add_unary(self, SIN, a, 0.0)

    def cos(self, a):
        """cos(a): the cosine of an angle in radians."""
        return add_unary(self, COS, a, 0.0)

    def value(self, id):
        """value(id): the node's value, or None for another graph's id."""
        cdef int32_t index = find(self, id, "value")
        return None if index == NO_NODE else self.array[index].value

    def grad(self, id):
        """grad(id): the node's gradient, or None for another graph's id or a node that needs none."""
        cdef int32_t index = find(self, id, "grad")
        return self.array[index].grad if takes_gradient(self.array, index) else None

    def set_value(self, id, double value):
        """set_value(id, value): changes an input or a constant. Other nodes follow at the next forward()."""
        cdef int32_t index = require(self, id, "set_value")
        cdef Node* node = &self.array[index]
        if node.lhs != NO_NODE:
            raise ArgumentError(
                f"set_value: node {index} is the result of {OP_NAMES[node.op]}, not an input or a constant"
            )
        node.value = value
        self.first_changed = min(self.first_changed, index)

    def forward(self):
        """forward(): brings every value up to date after set_value."""
        refresh(self)

    def backward(self, output_id):
        """backward(output_id): adds the output's derivatives to the inputs' gradients.

        Interior nodes keep the derivatives of the latest output only.
        """
        cdef int32_t output = require(self, output_id, "backward")
        # A mixture of old and new values would give the gradient of no function at all.
        refresh(self)
        cdef Py_ssize_t position
        for position in range(self.visited_count):
            self.array[self.visited[position]].grad = 0.0
        self.visited_count = 0
        if self.array[output].requires_grad:
            self.visited_count = propagate(self.array, output, self.visited)

    def zero_grad(self):
        """zero_grad(): resets every gradient to 0.0."""
        cdef Py_ssize_t index
        for index in range(self.size):
            self.array[index].grad = 0.0
        self.visited_count = 0


cdef inline int32_t find(AutogradGraph graph, id, str caller) except -2:
    if type(id) is not NodeId:
        refuse_operand(id, caller)
    return (<NodeId>id).index if (<NodeId>id).graph == graph.number else NO_NODE


cdef int refuse_operand(id, str caller) except -1:
    raise TypeError(f"{caller}: expected a NodeId, got {id!r}; for a number, use graph.constant(number)")


cdef inline int32_t require(AutogradGraph graph, id, str caller) except -1:
    cdef int32_t index = find(graph, id, caller)
    if index == NO_NODE:
        raise OutOfRangeError(f"{caller}: {id!r} belongs to another graph")
    return index


cdef int grow(AutogradGraph graph) except -1:
    if graph.capacity == INT32_MAX:
        raise MemoryError(f"an AutogradGraph holds at most {INT32_MAX} nodes")
    cdef Py_ssize_t capacity = min(max(2 * graph.capacity, FIRST_CAPACITY), INT32_MAX)
    graph.array = <Node*>resized(graph.array, capacity * sizeof(Node))
    graph.visited = <int32_t*>resized(graph.visited, capacity * sizeof(int32_t))
    graph.capacity = capacity
    return 0


cdef void* resized(void* memory, size_t size) except NULL:
    memory = PyMem_Realloc(memory, size)
    if memory == NULL:
        raise MemoryError(f"cannot allocate {size} bytes for an AutogradGraph")
    return memory


cdef inline Node* append(AutogradGraph graph, Op op, int32_t lhs, int32_t rhs) except NULL:
    if graph.size == graph.capacity:
        grow(graph)
    cdef Node* node = &graph.array[graph.size]
    graph.size += 1
    node.op = op
    node.lhs = lhs
    node.rhs = rhs
    node.requires_grad = op == INPUT or takes_gradient(graph.array, lhs) or takes_gradient(graph.array, rhs)
    node.grad = node.exponent = 0.0
    node.waiting = 0
    return node


cdef inline NodeId add_leaf(AutogradGraph graph, Op op, double value):
    cdef Node* node = append(graph, op, NO_NODE, NO_NODE)
    node.value = value
    return id_of(graph, graph.size - 1)


cdef inline NodeId add_unary(AutogradGraph graph, Op op, a, double exponent):
    cdef Node* node = append(graph, op, require(graph, a, <str>OP_NAMES[<int>op]), NO_NODE)
    node.exponent = exponent
    compute(node, graph.array)
    return id_of(graph, graph.size - 1)


cdef inline NodeId add_binary(AutogradGraph graph, Op op, a, b):
    cdef str name = <str>OP_NAMES[<int>op]
    cdef Node* node = append(graph, op, require(graph, a, name), require(graph, b, name))
    compute(node, graph.array)
    return id_of(graph, graph.size - 1)


cdef void refresh(AutogradGraph graph) noexcept:
    cdef Py_ssize_t index
    for index in range(graph.first_changed, graph.size):
        if graph.array[index].lhs != NO_NODE:
            compute(&graph.array[index], graph.array)
    graph.first_changed = INT32_MAX


AutogradNode = namedtuple(
    "AutogradNode", ["op", "inputs", "value", "grad", "requires_grad", "exponent"], module=__name__
)
AutogradNode.__doc__ = "A snapshot of one node. `op` names the method that made it; `exponent` is pow's."


cdef class NodeReader:
    """Makes each AutogradNode on request, so that a look at a huge graph costs nothing."""

    cdef AutogradGraph graph

    def __cinit__(self, AutogradGraph graph not None):
        self.graph = graph

    def __len__(self):
        return self.graph.size

    def __iter__(self):
        return (id_of(self.graph, index) for index in range(self.graph.size))

    def __getitem__(self, id):
        cdef int32_t index = find(self.graph, id, "nodes") if type(id) is NodeId else NO_NODE
        if index == NO_NODE:
            raise KeyError(id)
        cdef Node node = self.graph.array[index]
        return AutogradNode(
            op=OP_NAMES[node.op],
            inputs=tuple([id_of(self.graph, source) for source in (node.lhs, node.rhs) if source != NO_NODE]),
            value=node.value,
            grad=node.grad if node.requires_grad else None,
            requires_grad=node.requires_grad != 0,
            exponent=node.exponent if node.op == POW else None,
        )

    def __repr__(self):
        return f"<nodes of {self.graph!r}>"


class NodeMapping(NodeReader, Mapping):
    __slots__ = ()
