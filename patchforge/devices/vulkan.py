"""Any GPU with a Vulkan driver, or a software device: glslc, and the devices that ggml would take."""

import os
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path

import msgspec

from patchforge.devices.cuda import CUDA
from patchforge.devices.hip import HIP
from patchforge.devices.protocol import SOFTWARE, Backend, Gpu, Recording
from patchforge.devices.tools import Tool, first_of, version_of
from patchforge.support import process
from patchforge.support.errors import BadInput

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


_SELECTION = "GGML_VK_VISIBLE_DEVICES"
_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_INSTANCE_LAYERS", "VK_LOADER_", "MESA_VK_", "RADV_")
_LOADER = "libvulkan.so.1"
_PROBE = Path(__file__).parents[1] / "runtime/probe.comp"
_GET_A_DRIVER = "install its driver (Debian and Fedora: mesa-vulkan-drivers), and give a container /dev/dri"


def _sdk_folders() -> list[str]:
    return [f"{sdk}/bin"] if (sdk := os.environ.get("VULKAN_SDK")) else []


class Vulkan(Backend):
    name = "vulkan"
    compiler = Tool(
        "glslc",
        "for Vulkan, install it with the headers (Debian: glslc libvulkan-dev spirv-headers), or set VULKAN_SDK",
        lambda: first_of([*(f"{folder}/glslc" for folder in _sdk_folders()), "glslc"]),
        lambda program: f"glslc {version_of(program)}",
    )
    needs_gpu = True
    compiles_shaders = True
    visibility_variables = (_SELECTION,)

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self._variables = dict(variables or {})

    def started_with(self, variables: Mapping[str, str]) -> "Vulkan":
        return Vulkan(self._variables | dict(variables))

    def devices(self) -> list[Gpu]:
        return [_as_gpu(device) for device in taken_by_default(self._listed)]

    def visible_devices(self) -> list[Gpu]:
        selection = self.environment().get(_SELECTION, self._selection)
        if selection is None:
            return self.devices()
        return [_as_gpu(device) for device in taken_by_number(self._listed, selection)]

    def environment(self) -> dict[str, str]:
        """ggml takes a software device only when it is named."""
        is_software_only = self._listed and not taken_by_default(self._listed)
        return {_SELECTION: "0"} if is_software_only and self._selection is None else {}

    def driver_settings(self) -> dict[str, str]:
        given = {name: value for name, value in os.environ.items() if name.startswith(_DRIVER_VARIABLES)}
        return given | self.environment()

    def numbered_devices(self) -> list[Gpu]:
        """Under each driver, software too, in the order by which GGML_VK_VISIBLE_DEVICES counts."""
        return [_as_gpu(device) for device in self._listed]

    def why_no_device(self) -> str:
        if isinstance(self._listing, str):
            return f"A Vulkan driver is broken: {self._listing}. Name one that works in VK_DRIVER_FILES."
        if not self._listed:
            return f"Vulkan lists no device. To use a GPU, {_GET_A_DRIVER}."
        numbered = "; ".join(f"{number} is {device.name}" for number, device in enumerate(self.numbered_devices()))
        return f"{_SELECTION} is '{self._selection}', which names no device. Unset it, or choose: {numbered}."

    def warnings(self) -> list[str]:
        advice = f"Unset {_SELECTION} to use a GPU" if self.devices() else f"To use a GPU, {_GET_A_DRIVER}"
        return [
            f"Vulkan runs on {device.name}. That shows whether shaders are right, and no GPU's speed. {advice}."
            for device in self.visible_devices()
            if device.is_software
        ]

    def compiler_fault(self) -> str | None:
        """Why glslc does not compile the smallest shader."""
        flags = ("-fshader-stage=compute", "--target-env=vulkan1.2", "-O", "-o", "-")
        finished = process.run([self.compiler.require(), *flags, _PROBE], timeout=60)
        if finished.ok and finished.stdout_bytes:
            return None
        said = finished.tail(1) or "it gives no code"
        return f"{self.compiler.path} does not compile a small shader: {said}. Reinstall it."

    def processes_on(self, gpu: Gpu) -> set[int] | None:
        if gpu.is_software:
            return set()
        return next((owner.processes_on(twin) for owner, twin in _compute_devices() if twin.id == gpu.id), None)

    def sensors(self, gpu: Gpu) -> dict[str, str]:
        return next((owner.sensors(twin) for owner, twin in _compute_devices() if twin.id == gpu.id), {})

    def build_variables(self) -> dict[str, str]:
        return {"vulkan_sdk": self._sdk}

    def recording(self, folder: Path) -> Recording:
        raise BadInput("no profiler here records Vulkan's shaders. Use hip or cuda, or read a trace with --from FILE.")

    @property
    def _sdk(self) -> str:
        """The folder that holds glslc and the headers, unless CMake looks there by itself."""
        prefix = Path(os.path.realpath(self.compiler.path or "/usr/bin/glslc")).parent.parent
        is_an_sdk = prefix != Path("/usr") and (prefix / "include/vulkan/vulkan.h").is_file()
        return os.environ.get("VULKAN_SDK") or (str(prefix) if is_an_sdk else "")

    @property
    def _selection(self) -> str | None:
        return self._variables.get(_SELECTION, os.environ.get(_SELECTION))

    @property
    def _listing(self) -> list[Listed] | str:
        # What is built against an SDK runs with that one's loader.
        loaders = (f"{self._sdk}/lib/{_LOADER}", _LOADER) if self._sdk else (_LOADER,)
        return listed_by(loaders, tuple(sorted(self._variables.items())))

    @property
    def _listed(self) -> list[Listed]:
        return [] if isinstance(listing := self._listing, str) else listing


VULKAN = Vulkan()


def _compute_devices() -> list[tuple[Backend, Gpu]]:
    return [(owner, gpu) for owner in (HIP, CUDA) for gpu in owner.devices()]


def _as_gpu(device: Listed) -> Gpu:
    """One that HIP or CUDA lists too takes its id from there, and with that the guard's lock."""
    if device.kind is Kind.CPU:
        return Gpu(Vulkan.name, "cpu", f"{device.name}, {SOFTWARE}", platform.machine(), device.driver, "", device.uuid)
    twin = next((gpu for _, gpu in _compute_devices() if _is_the_same(device, gpu)), None)
    # RADV's name has the real architecture, where HSA_OVERRIDE_GFX_VERSION may give HIP another.
    named = re.search(r"\bgfx\d+\w*", device.name.lower())
    architecture = named[0] if named else twin.architecture if twin else ""
    identity, memory = twin.id if twin else f"vulkan-{device.uuid}", f"{device.memory_bytes >> 20} MiB"
    return Gpu(Vulkan.name, identity, device.name, architecture, device.driver, memory, device.uuid)


def _is_the_same(device: Listed, gpu: Gpu) -> bool:
    if gpu.sysfs:
        return (
            gpu.sysfs.parent.name == f"renderD{device.render_minor}" or gpu.sysfs.resolve().name == device.pci_address
        )
    return gpu.uuid.lower().removeprefix("gpu-").replace("-", "") == device.uuid
