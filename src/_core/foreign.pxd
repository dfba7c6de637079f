from cpython.buffer cimport PyBUF_READ
from cpython.bytes cimport (
    PyBytes_AS_STRING, PyBytes_CheckExact, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
)
from cpython.list cimport PyList_GET_ITEM, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.set cimport PySet_Contains
from libc.float cimport DBL_MIN
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, memset

# Plain `char` is signed on x86 and unsigned on ARM, so all bytes are read through this type.
ctypedef unsigned char byte

cdef extern from "Python.h":
    ctypedef struct PyVarObject:
        pass
    ctypedef struct PyListObject:
        Py_ssize_t allocated
    ctypedef struct PyASCIIObject:
        Py_ssize_t hash
    ctypedef struct setentry:
        PyObject* key
    ctypedef struct PySetObject:
        Py_ssize_t mask
        setentry* table
    ctypedef struct PyMethodDef:
        pass
    ctypedef struct PyMethodDescrObject:
        PyMethodDef* d_method

    bint PY_LITTLE_ENDIAN
    bint CYTHON_COMPILING_IN_CPYTHON_FREETHREADING
    Py_ssize_t Py_REFCNT(PyObject* value)
    void Py_SET_SIZE(PyVarObject* value, Py_ssize_t size)
    int Py_EnterRecursiveCall(const char* where) except *
    void Py_LeaveRecursiveCall()
    object PyDescr_NewMethod(PyTypeObject* owner, PyMethodDef* method)
    bint PyType_IsSubtype(PyTypeObject* subtype, PyTypeObject* base)
    bint PyUnicode_IS_ASCII(object text)
    void* PyUnicode_DATA(object text)
    void PyUnicode_WRITE(int kind, void* data, Py_ssize_t index, uint32_t point)
    Py_ssize_t PyUnicode_GET_LENGTH(object text)
    object PyUnicode_FromOrdinal(int point)
    object PyUnicode_FromKindAndData(int kind, const void* data, Py_ssize_t size)
    object PyUnicode_New(Py_ssize_t size, Py_UCS4 largest)
    object PyUnicode_DecodeUTF8(const char* data, Py_ssize_t size, const char* errors)
    const char* PyUnicode_AsUTF8AndSize(object text, Py_ssize_t* size) except NULL
