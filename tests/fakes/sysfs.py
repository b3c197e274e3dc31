"""A made-up /sys whose sensors follow a known true power, as the kernel's do: when read."""

from pathlib import Path
from time import perf_counter

from fakes import backend

_steps = []  # each change of the true power


def draw(watts):
    _steps.append((perf_counter(), watts))


def _joules(time_s):
    ends_s = [min(step_s, time_s) for step_s, _ in _steps[1:]] + [time_s]
    return sum(
        w * max(end_s - step_s, 0) for (step_s, w), end_s in zip(_steps, ends_s, strict=True)
    )


class Sysfs:
    """A part's `share` is its part of the true power, which `draw` sets."""

    def __init__(self, root):
        _steps[:] = [(-1e3, backend.IDLE_W)]
        self.root = root
        self.live = {}  # by file, what gives its text
        self._hwmons = 0

    def write(self, folder, **files):
        folder = self.root / folder
        folder.mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (folder / name).write_text(f"{value() if callable(value) else value}\n")
            self.live.pop(folder / name, None)
            if callable(value):
                self.live[folder / name] = value
        return folder

    def read_text(self, path, *arguments, _read=Path.read_text, **options):
        text = _read(path, *arguments, **options)
        return f"{self.live[path]()}\n" if path in self.live else text

    def hwmon(self, name, address="0000:03:00.0", about=None, **files):
        folder = self.write(f"hwmon/hwmon{self._hwmons}", name=name, **files)
        self._hwmons += 1
        (folder / "device").symlink_to(self.write(f"devices/{address}", **about or {}))
        return folder

    def hold(self, pid, address):
        """This process has a model in the memory of this GPU."""
        client = f"drm-pdev:\t{address}\ndrm-memory-vram:\t3000000 KiB"
        return self.write(f"proc/{pid}/fdinfo", **{"7": client})

    def ina3221(self, address, **shares):
        files = {}
        for n, (label, share) in enumerate(shares.items(), 1):
            files |= {f"in{n}_label": label, f"in{n}_input": 5000}
            files[f"curr{n}_input"] = microwatts(share / 5000)
        return self.hwmon("ina3221", address, **files)

    def battery(self, name="BAT0", **files):
        return self.write(
            f"supplies/{name}", **{"type": "Battery", "status": "Discharging"} | files
        )

    def charger(self, online):
        self.write("supplies/AC", type="Mains", online=online)


def microjoules(share=1.0):
    return lambda: round(share * 1e6 * _joules(perf_counter()))


def microwatts(share=1.0, period_s=0.02):
    """The mean over the last whole period, with a trace of noise."""

    def value():
        tick = perf_counter() // period_s
        joules = _joules(tick * period_s) - _joules((tick - 1) * period_s)
        return round(share * 1e6 * joules / period_s * (1 + 2e-4 * (tick % 3 - 1)))

    return value
