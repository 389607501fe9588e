"""What every backend answers. The defaults are those of one that has no GPU."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from patchforge.devices.tools import Tool
from patchforge.support.errors import BadInput

# Ends the name of a device that only imitates a GPU, also in stored results.
SOFTWARE = "software on the CPU"


@dataclass(frozen=True)
class Gpu:
    """One device, as its driver lists it."""

    backend: str
    id: str
    name: str
    architecture: str
    driver: str
    memory: str
    uuid: str
    sysfs: Path | None = None
    # The number by which the AMD driver's list of processes names it.
    kfd_id: str = ""

    @property
    def is_software(self) -> bool:
        return self.name.endswith(SOFTWARE)


@dataclass(frozen=True)
class Recording:
    """How a profiler records a program into one folder."""

    # Goes before the program's own command.
    launcher: tuple[str, ...]
    # Patterns for the trace's name in that folder.
    traces: tuple[str, ...]
    # Turns what was recorded into the trace, where that is a step of its own.
    conversion: tuple[str, ...] = ()


class Backend:
    """One way to compile and run GPU code. All that differs between the backends is here."""

    name: str
    compiler: Tool
    other_tools: tuple[Tool, ...] = ()
    needs_gpu = False
    # It runs kernels faithfully, but says nothing about their speed.
    is_emulated = False
    # Its compiler takes shaders and no C++, for any device. So it has no lifted kernels, and needs no architecture.
    compiles_shaders = False
    # Whether code under the macros of AMD's compiler is compiled.
    takes_amd_branches = False
    # For a harness that does not compile without them, since it defines a name that the backend has gained.
    fallback_flags: tuple[str, ...] = ()
    # Make its compiler say what each kernel spills, and link a library that uses the runtime of whoever loads it.
    spill_flags: tuple[str, ...] = ()
    plugin_flags: tuple[str, ...] = ()
    example_architecture = ""
    # The first is the one to recommend.
    visibility_variables: tuple[str, ...] = ()
    # Those that change what its compiler makes.
    compiler_variables: tuple[str, ...] = ()
    # Patterns for the files that its compiler reads without naming them. They may use the variables that it prints
    # with -v, and its own name as a variable for the folder that it lies in.
    compiler_parts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name

    def installed_at(self, folder: str) -> "Backend":
        """The same backend with the toolkit in that folder, whatever the environment names."""
        raise BadInput(f"the {self} backend does not use ROCm. Take `rocm` out of the arm, or set its backend to hip.")

    def overrides(self) -> dict[str, str]:
        """Variables that win over the user's, for a toolkit that was named."""
        return {}

    def started_with(self, variables: Mapping[str, str]) -> "Backend":
        """The same backend as a program with these variables sees it, where they may choose a driver or a device."""
        return self

    def devices(self) -> list[Gpu]:
        """All the GPUs that the driver lists."""
        return []

    def visible_devices(self) -> list[Gpu]:
        """Those that a program started now would see, in its order. A software device may be among them."""
        return self.devices()

    @property
    def device(self) -> Gpu | None:
        return next(iter(self.visible_devices()), None)

    def why_no_device(self) -> str:
        return "`patchforge doctor` shows what can run here."

    def unlisted_devices(self) -> list[str]:
        """A sentence for hardware that is there, and that the driver does not offer."""
        return []

    def processes_on(self, gpu: Gpu) -> set[int] | None:
        """None when the driver does not list them."""
        return None

    def sensors(self, gpu: Gpu) -> dict[str, str]:
        return {}

    def program_folders(self) -> list[str]:
        """Where its programs may lie outside PATH."""
        return []

    def environment(self) -> dict[str, str]:
        """What its compiler, and the programs that this builds, need."""
        return {}

    def driver_settings(self) -> dict[str, str]:
        """Variables that a result records on this backend alone."""
        return {}

    def warnings(self) -> list[str]:
        """What is wrong with the way in which it is set up."""
        return []

    def build_variables(self) -> dict[str, str]:
        """What a target's commands may use on this backend alone."""
        return {}

    def release_used(self, files: Collection[str]) -> str | None:
        """Its version line, if a build that read these files used it through another program than its compiler."""
        return None

    def kernel_flags(self, architecture: str) -> tuple[str, ...]:
        """To compile a harness."""
        raise NotImplementedError

    def respelled(self, source: str) -> str:
        """A harness as this backend's compiler must be given it."""
        return source

    def wave_size(self, architecture: str) -> int:
        return 32

    def recording(self, folder: Path) -> Recording:
        """Raises BadInput if the profiler is missing."""
        raise NotImplementedError


def selected(devices: Sequence[Gpu], selection: str | None) -> list[Gpu]:
    """The devices that a variable such as CUDA_VISIBLE_DEVICES names, by number or UUID."""
    if selection is None:
        return list(devices)
    wanted = [word.strip().lower() for word in selection.split(",") if word.strip()]
    return [
        gpu
        for word in wanted
        for index, gpu in enumerate(devices)
        if word == str(index) or (word.startswith("gpu-") and gpu.uuid.lower().startswith(word))
    ]
