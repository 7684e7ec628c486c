"""The few CUDA driver calls that feeding TensorRT takes, so that a device needs neither PyCUDA nor cuda-python."""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

from .errors import InputError

_ADVICE = "Check the NVIDIA driver and the GPU's free memory; on a Jetson, join the `video` group."


class Gpu:
    """The first GPU's primary context, which TensorRT uses too, and one stream on it."""

    def __init__(self) -> None:
        try:
            self._driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        except OSError as error:
            raise InputError(f"This device has no CUDA driver ({error}).", _ADVICE) from error
        self._device, context, self.stream = c_int(), c_void_p(), c_void_p()
        name = ctypes.create_string_buffer(256)
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(self._device), 0)
        self._call("cuDeviceGetName", name, len(name), self._device)
        self._call("cuDevicePrimaryCtxRetain", byref(context), self._device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuStreamCreate", byref(self.stream), 0)
        self.name = name.value.decode()
        self._allocations: list[c_uint64] = []

    def _call(self, function: str, *arguments: Any) -> None:
        status = getattr(self._driver, function)(*arguments)
        if status:
            text = c_char_p()
            self._driver.cuGetErrorName(status, byref(text))
            raise InputError(f"{function} failed with {(text.value or b'error %d' % status).decode()}.", _ADVICE)

    def allocate(self, size: int) -> int:
        address = c_uint64()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
        self._allocations.append(address)
        return address.value

    def upload(self, array: np.ndarray, address: int) -> None:
        source = c_void_p(array.ctypes.data)
        self._call("cuMemcpyHtoDAsync_v2", c_uint64(address), source, c_size_t(array.nbytes), self.stream)

    def download(self, address: int, array: np.ndarray) -> None:
        destination = c_void_p(array.ctypes.data)
        self._call("cuMemcpyDtoHAsync_v2", destination, c_uint64(address), c_size_t(array.nbytes), self.stream)

    def wait(self) -> None:
        self._call("cuStreamSynchronize", self.stream)

    def close(self) -> None:
        while self._allocations:
            self._call("cuMemFree_v2", self._allocations.pop())
        self._call("cuStreamDestroy_v2", self.stream)
