"""An unpickler for numbers in dicts, lists, tuples and sets, whose time and memory are linear in the file size.

Restricting `find_class` stops code execution, but not hashing: a deeply nested dict key overflows the C stack, and a
key with shared subtuples takes exponential time. So the opcodes are checked first, and those that would create a dict
or a set are replaced by ones that create containers which do not hash.
"""

import io
import pickle
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from visadj_plugin.errors import InputError

_MAX_STRING_LENGTH = 64
_STRUCT_CODES = {np.dtype(code).str[1:]: code for code in "bBhHiIqQefd"}
_NEW_DICT = b"ccollections\nOrderedDict\n)R"
_OPCODE_REPLACEMENTS = {
    pickle.EMPTY_DICT: _NEW_DICT,
    pickle.MARK + pickle.DICT: _NEW_DICT,
    pickle.EMPTY_SET: pickle.EMPTY_LIST,
    pickle.ADDITEMS: pickle.APPENDS,
    pickle.FROZENSET: pickle.LIST,
}


class UnhashedDict:
    """The keys and values of a pickled dict, in file order."""

    def __init__(self, items: list | None = None):
        self.keys: list = []
        self.values: list = []
        if items is not None:  # Python 2 pickles an OrderedDict as a list of items.
            for key, value in items:
                self[key] = value
            items.clear()  # A file could pass one long list many times.

    def __setitem__(self, key: object, value: object) -> None:
        self.keys.append(key)
        self.values.append(value)

    def __iter__(self) -> Iterator:
        return iter(self.keys)

    def __len__(self) -> int:
        return len(self.keys)


class _ScalarType:
    """Substitute for `numpy.dtype`, whose `__setstate__` does not validate its input."""

    byte_order = "<"

    def __init__(self, code: str, align: bool, copy: bool):
        self.code = _STRUCT_CODES[str.lstrip(code, "<>")]

    def __setstate__(self, state: tuple) -> None:
        self.byte_order = ">" if state[1] == ">" else "<"


def _unpack_scalar(dtype: _ScalarType, data: bytes | str) -> float:
    return struct.unpack(dtype.byte_order + dtype.code, data.encode("latin1") if isinstance(data, str) else data)[0]


_ALLOWED_GLOBALS: dict[tuple[str, str], Callable] = {
    ("numpy", "dtype"): _ScalarType,
    ("numpy.core.multiarray", "scalar"): _unpack_scalar,
    ("numpy._core.multiarray", "scalar"): _unpack_scalar,
    ("_codecs", "encode"): lambda text, encoding: text,
    ("collections", "OrderedDict"): UnhashedDict,
    ("collections", "defaultdict"): lambda factory=None: UnhashedDict(),
    **{
        (module, name): lambda items: items
        for module in ("builtins", "__builtin__")
        for name in ("list", "set", "frozenset")
    },
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable:
        if (module, name) not in _ALLOWED_GLOBALS:
            raise InputError(
                f"would run code ({f'{module}.{name}'!r}), so it was not loaded. "
                "Save the graph as a dict of tuples and lists of numbers."
            )
        return _ALLOWED_GLOBALS[module, name]


def _compile_opcode_pattern(file_size: int) -> re.Pattern[bytes]:
    """Return a pattern for a run of allowed opcodes with their arguments. `pickletools` documents each opcode."""

    def build_string_pattern(length_padding: str) -> str:
        return "|".join(rf"\x{length:02x}{length_padding}.{{{length}}}" for length in range(_MAX_STRING_LENGTH + 1))

    line = rf"[^\n]{{0,{_MAX_STRING_LENGTH}}}\n"
    # The unpickler allocates its memo up to the largest index, so that index is limited by the file size.
    high_bytes = rf".[\x00-\x{file_size >> 24:02x}]" if file_size >> 24 else rf"[\x00-\x{file_size >> 16:02x}]\x00"
    alternatives = [
        r"[\x85\x86\x87\x94\]eaRbltsu)N\x88\x89\x93]",  # containers, MEMOIZE, REDUCE, BUILD, constants, STACK_GLOBAL
        r"\((?!d)",  # MARK
        r"[Khq\x80].|M..|[Jj]....|G.{8}",  # binary numbers, memo access, PROTO
        rf"r..{high_bytes}|p\d{{1,{len(str(file_size))}}}\n",  # LONG_BINPUT, PUT
        rf"[UC\x8a\x8c](?:{build_string_pattern('')})",  # strings and integers with a 1-byte length
        rf"[XTB](?:{build_string_pattern(r'\x00{3}')})",  # strings with a 4-byte length
        rf"[FILSVg]{line}|c{line}{line}",  # the text opcodes of protocol 0, GLOBAL
    ]
    return re.compile(f"(?:{'|'.join(alternatives)})*+".encode(), re.DOTALL)


def _rewrite_opcodes(data: bytes) -> bytes:
    """Return `data` with `_OPCODE_REPLACEMENTS` applied, up to its STOP or its first opcode that is not allowed."""
    pattern, output, position = _compile_opcode_pattern(len(data)), bytearray(), 0
    while allowed_run := pattern.match(data, position):
        output += allowed_run[0]
        position = allowed_run.end()
        opcode = data[position : position + (2 if data.startswith(pickle.MARK, position) else 1)]
        if opcode == pickle.FRAME:  # Frames are optional, and replacements would invalidate their lengths.
            position += 9
        elif opcode in _OPCODE_REPLACEMENTS:
            output += _OPCODE_REPLACEMENTS[opcode]
            position += len(opcode)
        else:
            output += opcode if opcode == pickle.STOP else b""
            break
    return bytes(output)


def load_restricted_pickle(data: bytes) -> Any:
    """Unpickle `data` of Python 2 or 3. Dicts become `UnhashedDict`, sets lists, and NumPy scalars Python numbers.

    Raises:
        InputError: `data` is corrupt, or contains any other type. The message has no subject, so that the caller
            can prefix the path.
    """
    try:
        return _RestrictedUnpickler(io.BytesIO(_rewrite_opcodes(data)), encoding="latin1").load()
    except InputError:
        raise
    except Exception as error:  # A corrupt pickle can raise any exception type.
        raise InputError(
            f"is truncated or is not a pickle of numbers ({str(error)[:80] or type(error).__name__}). "
            "Replace it with an intact graph pickle."
        ) from error
