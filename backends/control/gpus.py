"""What a GPU's settings are and can be, and the commands with which its owner sets them."""

import re
import shlex
from collections.abc import Sequence
from pathlib import PurePath

import psutil

from energy.control import Gpu
from energy.errors import EnergyError

from ..meters.linux import cards
from ..meters.linux.sources import scaled
from ..nvidia import ask, is_sliced, name_of, numbered_boards, nvml
from .guard import AMD_ID, NVIDIA_ID, PCI


def read_gpu(gpu_id: str) -> Gpu:
    found = _nvidia(gpu_id) if re.fullmatch(NVIDIA_ID, gpu_id) else _amd(gpu_id)
    if not found:
        raise EnergyError("The GPU does not answer.", "Check it with `energy doctor`.")
    return found


def _nvidia(uuid: str) -> Gpu | None:
    with nvml():
        for number, board in numbered_boards().items():
            if ask("nvmlDeviceGetUUID", board) != uuid:
                continue
            limit_mw = ask("nvmlDeviceGetPowerManagementLimit", board)
            range_mw = ask("nvmlDeviceGetPowerManagementLimitConstraints", board)
            memory_mhz = max(ask("nvmlDeviceGetSupportedMemoryClocks", board) or [0])
            clocks_mhz = ask("nvmlDeviceGetSupportedGraphicsClocks", board, memory_mhz) or []
            return Gpu(
                uuid,
                name_of(board),
                str(number),
                limit_w=limit_mw / 1000 if limit_mw and range_mw else None,
                enforced_w=(ask("nvmlDeviceGetEnforcedPowerLimit", board) or limit_mw or 0) / 1000,
                least_w=range_mw[0] / 1000 if range_mw else 0,
                clocks_mhz=tuple(sorted(set(clocks_mhz))),
                sliced=is_sliced(board),
            )
    return None


def _amd(address: str) -> Gpu | None:
    for card in cards.at_slots([cards.slot(address)]):
        return Gpu(
            address,
            card.device,
            address,
            limit_w=card.limit_w or None,
            enforced_w=card.limit_w or 0,
            least_w=max(scaled(card.sensors / "power1_cap_min", 1e-6) or 0, 1),
            sliced=card.partitioned,
        )
    return None


def command(
    addresses: Sequence[str],
    limit_w: float | None,
    clocks_mhz: tuple[int, int] | None,
    lasting: bool,
    then_remove: PurePath | None = None,
) -> str:
    if all(re.fullmatch(AMD_ID, address) for address in addresses):
        files = " ".join(f"{PCI}/{address}/hwmon/hwmon*/power1_cap" for address in addresses)
        return f"echo {round(1e6 * (limit_w or 0))} | sudo tee {files}"
    # Without persistence, Linux's driver forgets its settings when the last program has ended.
    options = ["-pm 1"] if lasting and not psutil.WINDOWS else []
    if limit_w:
        options.append(f"-pl {limit_w:g}")
    if clocks_mhz:
        options.append("-lgc {},{}".format(*clocks_mhz) if any(clocks_mhz) else "-rgc")
    steps = [f"nvidia-smi -i {','.join(addresses)} {one}" for one in options]
    if not psutil.WINDOWS:
        steps += [f"rm {shlex.quote(str(then_remove))}"] if then_remove else []
        return " && ".join(f"sudo {step}" for step in steps)
    # PowerShell 5.1 has no `&&` and cmd no `;`, but both run `cmd /c "..."`. They would read quotes
    # inside it differently, and `cd` needs none for a path with spaces.
    steps += [f"cd /d {then_remove.parent}", f"del {then_remove.name}"] if then_remove else []
    return f'cmd /c "{" && ".join(steps)}"' if steps[1:] else "".join(steps)
