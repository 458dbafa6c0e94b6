/* Makes the compiled modules, which are all linked into this library. setup.py defines LG_MODULES. */
#include <Python.h>

#define DECLARE(name, init) PyObject *init(void);
#define LIST(name, init) {name, init},
LG_MODULES(DECLARE)

static const struct {
    const char *name;
    PyObject *(*init)(void);
} modules[] = {LG_MODULES(LIST){NULL, NULL}};

static PyModuleDef *definition_of(PyObject *name) {
    for (int i = 0; modules[i].name != NULL && PyUnicode_Check(name); i++)
        if (PyUnicode_CompareWithASCIIString(name, modules[i].name) == 0)
            return (PyModuleDef *)modules[i].init();
    return NULL;
}

static PyObject *has_module(PyObject *self, PyObject *name) {
    return PyBool_FromLong(definition_of(name) != NULL);
}

static PyObject *create_module(PyObject *self, PyObject *spec) {
    PyObject *name = PyObject_GetAttrString(spec, "name");
    if (name == NULL) return NULL;
    PyModuleDef *definition = definition_of(name);
    if (definition == NULL) PyErr_Format(PyExc_ImportError, "no compiled module is named %R", name);
    Py_DECREF(name);
    return definition == NULL ? NULL : PyModule_FromDefAndSpec(definition, spec);
}

static PyMethodDef functions[] = {
    {"has_module", has_module, METH_O}, {"create_module", create_module, METH_O}, {NULL}};
static PyModuleDef library = {PyModuleDef_HEAD_INIT, .m_name = "library", .m_methods = functions};

PyMODINIT_FUNC PyInit_library(void) { return PyModuleDef_Init(&library); }
