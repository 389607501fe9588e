"""Prints what the Vulkan loader lists, as JSON. It runs as a program of its own, since a broken driver may crash it.

Its arguments are the loader's names, of which the first that loads is used. It imports nothing of patchforge's.
"""

import ctypes
import json
import struct
import sys
from ctypes import byref, c_uint32, c_void_p

_API_1_2 = 1 << 22 | 2 << 12
# Each structure's sType.
_APPLICATION, _INSTANCE, _FEATURES_1_1, _FEATURES, _PROPERTIES = 0, 1, 49, 1000059000, 1000059001
_IDS, _DRIVER, _PCI, _DRM = 1000071004, 1000196000, 1000212000, 1000353000
# Where the fields start, after sType and pNext.
_BODY = 16
_LARGEST_STRUCTURE = 2048
_HEAP_COUNT_AT, _MAX_HEAPS, _DEVICE_LOCAL = 260, 16, 1

Structure = ctypes.Array[ctypes.c_char]


def _chained(*kinds: int) -> list[Structure]:
    """Zeroed structures, each pointing to the next. A driver passes over those that it does not know."""
    chain = [ctypes.create_string_buffer(_LARGEST_STRUCTURE) for _ in kinds]
    for structure, kind, following in zip(chain, kinds, [*map(ctypes.addressof, chain[1:]), 0], strict=True):
        struct.pack_into("IP", structure, 0, kind, following)
    return chain


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def _described(loader: ctypes.CDLL, device: c_void_p) -> dict[str, object]:
    properties, ids, driver, pci, drm = _chained(_PROPERTIES, _IDS, _DRIVER, _PCI, _DRM)
    features, features_1_1 = _chained(_FEATURES, _FEATURES_1_1)
    memory = ctypes.create_string_buffer(_LARGEST_STRUCTURE)
    loader.vkGetPhysicalDeviceProperties2(device, properties)
    loader.vkGetPhysicalDeviceFeatures2(device, features)
    loader.vkGetPhysicalDeviceMemoryProperties(device, memory)
    kind, name = struct.unpack_from("16xI256s", properties, _BODY)
    driver_id, driver_name, driver_release = struct.unpack_from("I256s256s", driver, _BODY)
    has_render_node, render_minor = struct.unpack_from("4xI24xq", drm, _BODY)
    heap_count, *heaps = struct.unpack_from("=I" + "QI4x" * _MAX_HEAPS, memory, _HEAP_COUNT_AT)
    sizes = [
        size for size, flags in zip(heaps[: 2 * heap_count : 2], heaps[1::2], strict=False) if flags & _DEVICE_LOCAL
    ]
    return {
        "name": _text(name),
        "kind": kind,
        "uuid": ids.raw[_BODY : _BODY + 16].hex(),
        "driver_id": driver_id,
        "driver": f"{_text(driver_name)} {_text(driver_release)}".strip(),
        "memory_bytes": sum(sizes),
        "pci_address": "{:04x}:{:02x}:{:02x}.{:x}".format(*struct.unpack_from("4I", pci, _BODY)),
        "render_minor": render_minor if has_render_node else None,
        "has_16_bit_storage": bool(struct.unpack_from("I", features_1_1, _BODY)[0]),
    }


def _devices(loader: ctypes.CDLL) -> list[dict[str, object]]:
    (application,), (wanted,) = _chained(_APPLICATION), _chained(_INSTANCE)
    struct.pack_into("PIPII", application, _BODY, 0, 0, 0, 0, _API_1_2)
    struct.pack_into("IP", wanted, _BODY, 0, ctypes.addressof(application))
    instance, count = c_void_p(), c_uint32()
    if loader.vkCreateInstance(wanted, None, byref(instance)):
        return []
    loader.vkEnumeratePhysicalDevices(instance, byref(count), None)
    handles = (c_void_p * count.value)()
    loader.vkEnumeratePhysicalDevices(instance, byref(count), handles)
    return [_described(loader, c_void_p(handle)) for handle in handles[: count.value]]


def main(names: list[str]) -> None:
    for name in names:
        try:
            loader = ctypes.CDLL(name)
        except OSError:
            continue
        # On a line of its own, since drivers and layers print too.
        print(f"\n{json.dumps(_devices(loader))}", flush=True)
        return
    print("[]")


if __name__ == "__main__":
    main(sys.argv[1:])
