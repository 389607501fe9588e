"""Tell code that is wrong from code that uses something which the emulator lacks."""

import re

from patchforge.support.errors import MachineFault

_HIP_NAME = (
    r"(?:__\w+|hip[A-Zb_]\w*|HIP\w+|(?:unsafe|safe)?[aA]tomic[A-Z]\w*|make_\w+\d|(?:rocwmma|hipcub|rocprim)\w*"
    r"|u?(?:char|short|int|long|longlong|float|double)[1-4])"
)
_GAPS = (
    rf"error: (?:use of undeclared identifier|unknown type name|no template named|use of unknown builtin) "
    rf"'({_HIP_NAME})'",
    r"error: no member named '(\w+)' in (?:namespace )?'(?:emulator::instructions|cooperative_groups|hip\w+)",
    r"error: '((?:hip|roc|rccl)\w*/[^']+)' file not found",
    r"error: (invalid (?:output|input) constraint '[^']*' in asm|invalid instruction mnemonic '[^']*')",
    rf"error: (?:no matching function for call to|call to) '({_HIP_NAME})'",
    r"error: (?:use of overloaded |invalid operands to binary expression )(.*'(?:__half|__hip_|hip_|\w+[234]').*)",
)


class Gap(MachineFault):
    """The emulator lacks something. That says nothing about a patch."""

    def __init__(self, feature: str, where: str) -> None:
        super().__init__(
            f"the emulator lacks {feature}, which is used {where}\n"
            "If HIP has that, this is the emulator's gap and says nothing about the patch. "
            "Test on a GPU, or name other operations with -o."
        )


def gap_in(error: str) -> Gap | None:
    """From the compiler's first error."""
    first = error.partition("\n")[0]
    found = next(filter(None, (re.search(pattern, first) for pattern in _GAPS)), None)
    return Gap(found[1], f"here:\n{error}") if found else None
