# Reading an upstream's JSON values, which may have any type. Every reader does this in every frame.

def as_object(value, /):
    """The value if it is an object, and else `{}`: for where a wrong type is no cause to fail."""
    return value if type(value) is dict else {}


def object_of(value, field, /):
    """The value, which must be an object. Raises `MalformedReply`, naming `field`, otherwise."""
    if type(value) is not dict:
        raise wrong_type(field, value)
    return value


def list_of(value, /):
    """The value as a list: empty for a blank value, and of one entry for any other lone value."""
    return value if type(value) is list else [value] if value else []


def name_of(value, field, /):
    """A type, name or reason as a string, or None if it is blank. Raises for any other type."""
    if not value:
        return None
    if type(value) is not str:
        raise wrong_type(field, value)
    return value


def label_of(value, field, /):
    """An id or index as it came. It is only ever a key, so only an object or list raises."""
    if type(value) is dict or type(value) is list:
        raise wrong_type(field, value)
    return value


def text_of(Assembler stream not None, value, /):
    """The text that the model wrote, also where a server has parsed it and sends 4 for "4"."""
    if type(value) is str:
        return value
    if value is None or (type(value) in (dict, list) and not value):
        return ""
    stream.quirk("content_as_json")
    return dumps(value).decode()


cpdef bint is_blank(value) except -1:
    """Whether a value is a placeholder: nothing, or only zeros and empty values."""
    if not value:
        return True
    if type(value) is not dict and type(value) is not list:
        return False
    Py_EnterRecursiveCall("")
    try:
        for child in (<dict>value).values() if type(value) is dict else value:
            if not is_blank(child):
                return False
        return True
    finally:
        Py_LeaveRecursiveCall()


cpdef bint covers(later, earlier) except -1:
    """Whether one form of a thing holds all that another, perhaps unfinished, form does."""
    if later is earlier or later == earlier:
        return True
    if type(later) is not type(earlier) or type(later) not in (dict, list, str):
        return is_blank(earlier)
    if type(later) is str:
        return (<str>later).startswith(earlier)
    Py_EnterRecursiveCall("")
    try:
        if type(later) is dict:
            for name, value in (<dict>earlier).items():
                if not covers((<dict>later).get(name), value):
                    return False
            return True
        for entry, value in zip(later, earlier):
            if not covers(entry, value):
                return False
        return len(later) >= len(earlier)
    finally:
        Py_LeaveRecursiveCall()


cdef inline bint is_among(name, frozenset names) except -1:
    """Whether a name is in a set.

    A payload's names are interned, so a known one is the very object that the set holds, nearly
    always at the place of its hash or just after. Finding it there is only a short cut.
    """
    cdef PySetObject* known = <PySetObject*>names
    cdef Py_ssize_t place
    if type(name) is str:
        place = (<PyASCIIObject*>name).hash & known.mask
        while place <= known.mask and known.table[place].key != NULL:
            if known.table[place].key == <PyObject*>name:
                return True
            place += 1
    return PySet_Contains(names, name)


def unread(dict fields not None, frozenset known not None, /):
    """The fields that hold something and are not `known`."""
    return {k: v for k, v in fields.items() if v and not is_among(k, known)}


def stated(dict fields not None, frozenset known not None, /):
    """The fields that are neither null nor `known`."""
    return {k: v for k, v in fields.items() if v is not None and not is_among(k, known)}


def has_any(dict fields not None, frozenset names not None, /):
    """Whether an object has any of these fields, at a cost that follows its own size."""
    for name in fields:
        if PySet_Contains(names, name):
            return True
    return False


def filled_names(dict fields not None, frozenset known not None, holds, /):
    """The names of the fields that hold something and are not `known`.

    A text or list does unless it is empty. `holds(name, value)` judges any other value but null.
    """
    cdef list names = []
    cdef bint is_plain
    for name, value in fields.items():
        is_plain = type(value) is str or type(value) is list
        if value is None or (is_plain and not value) or is_among(name, known):
            continue
        if is_plain or holds(name, value):
            names.append(name)
    return names


def report_unread(
    Assembler stream not None, dict fields not None, frozenset read not None, str path, /
):
    """Report each field that is not among those `read`."""
    for name, value in fields.items():
        if not is_among(name, read) and not is_blank(value):
            stream.lose(f"{path}.{name}", "native_field", "the field has no known form")


def report_conflict(Assembler stream not None, str path not None, /):
    """Report a field that was stated twice, with values that do not agree."""
    stream.lose(path, "conflicting_field", "it was stated twice, and only one value stands")


cdef enum:
    MAX_SYNONYM_ROWS = 8


@cython.final
cdef class Synonyms:
    """Values in the object called `name`, each with the dotted paths where servers put it."""

    cdef dict tree  # for each name, its row and rank, or the tree of its own members
    cdef list labels

    def __cinit__(self, str name not None, *rows):
        if len(rows) > MAX_SYNONYM_ROWS:
            raise ValueError("a table of synonyms has too many rows")
        self.tree = {}
        self.labels = [f"{name}.{next(iter(paths)).rpartition('.')[2]}" for paths in rows]
        for row, paths in enumerate(rows):
            for rank, path in enumerate(paths):
                *parents, last = [intern(step) for step in path.split(".")]
                node = self.tree
                for parent in parents:
                    node = node.setdefault(parent, {})
                node.setdefault(last, (row, rank))

    def pick(self, Assembler stream not None, dict fields not None, /):
        """Each row's first value that is not zero, since servers put zeros under unused names.

        Any other that is neither zero nor the same is reported.
        """
        cdef Py_ssize_t[MAX_SYNONYM_ROWS] ranks
        cdef list values = [None] * len(self.labels)
        self.gather(stream, fields, self.tree, values, ranks)
        return values

    cdef int gather(
        self, Assembler stream, dict fields, dict tree, list values, Py_ssize_t* ranks
    ) except -1:
        cdef Py_ssize_t row, rank
        for name, value in fields.items():
            if value is None or (node := tree.get(name)) is None:
                continue
            if type(node) is dict:
                if type(value) is dict:
                    self.gather(stream, <dict>value, <dict>node, values, ranks)
                continue
            row, rank = <tuple>node
            known = values[row]
            if known and value and known != value:
                report_conflict(stream, self.labels[row])
            if known is None or (value and (not known or rank < ranks[row])):
                values[row] = value
                ranks[row] = rank
        return 0
