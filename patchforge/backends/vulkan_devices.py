"""The devices that the Vulkan loader lists, and those of them that ggml takes."""

import re
import sys
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path

import msgspec

from patchforge.support import process

_LISTING = Path(__file__).with_name("vulkan_listing.py")
_TIMEOUT_S = 30
# Of two drivers for one GPU, ggml takes the earlier: RADV, AMDVLK, AMD's closed one, Intel's two, NVIDIA's, NVK,
# Qualcomm's, Turnip and Dozen. The numbers are VkDriverId's.
_DRIVER_ORDER = (3, 2, 1, 6, 5, 4, 24, 8, 18, 23)


class Kind(IntEnum):
    """VkPhysicalDeviceType."""

    OTHER = 0
    INTEGRATED = 1
    DISCRETE = 2
    VIRTUAL = 3
    CPU = 4


class Listed(msgspec.Struct, frozen=True):
    """One device under one driver."""

    name: str
    kind: Kind
    uuid: str
    driver_id: int
    driver: str
    memory_bytes: int
    pci_address: str
    render_minor: int | None
    has_16_bit_storage: bool


@cache
def listed_by(loaders: tuple[str, ...], variables: tuple[tuple[str, str], ...]) -> list[Listed] | str:
    """In the loader's order, or else why there is no list."""
    finished = process.run([sys.executable, "-I", "-S", _LISTING, *loaders], env=dict(variables), timeout=_TIMEOUT_S)
    if answer := re.search(r"^\[(\{.*\})?\]$", finished.stdout, re.MULTILINE):
        return msgspec.json.decode(answer[0], type=list[Listed])
    return f"the program that lists its devices {finished.ending}"


def taken_by_default(devices: Sequence[Listed]) -> list[Listed]:
    """Each GPU once, and never a software device."""
    taken: dict[str, Listed] = {}
    for device in devices:
        if device.kind in (Kind.INTEGRATED, Kind.DISCRETE) and device.has_16_bit_storage:
            if device.uuid in taken and _rank(device) < _rank(taken[device.uuid]):
                del taken[device.uuid]
            taken.setdefault(device.uuid, device)
    return list(taken.values()) or [device for device in devices if device.kind is not Kind.CPU][:1]


def taken_by_number(devices: Sequence[Listed], selection: str) -> list[Listed]:
    """ggml reads up to the first word that is no number, and takes nothing if one is out of range."""
    numbers = [int(number) for number in re.findall(r"\d+", re.split(r"[^\d\s,]", selection)[0])]
    return [devices[number] for number in numbers] if all(number < len(devices) for number in numbers) else []


def _rank(device: Listed) -> int:
    return (*_DRIVER_ORDER, device.driver_id).index(device.driver_id)
