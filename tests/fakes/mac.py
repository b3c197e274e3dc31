"""Stand-ins for a Mac's programs, which stream the real formats in real time.

`FakeMac` puts them in a folder for PATH. Run as a script, this file is each of those programs.
The true power is a step function that a test sets, so every figure has a known answer.
"""

import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter, sleep, time

IDLE_W = 1.0
SHARES = {"cpu": 0.25, "gpu": 0.75, "ane": 0.0}  # of the chip's power
DRAM_SHARE, SRAM_W = 0.2, 0.01


def system_watts(chip_watts):
    return 5 + 2.5 * chip_watts


class FakeMac:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        (folder / "power").write_text(f"0 {IDLE_W}\n")
        (folder / "calls").touch()
        self.behave()
        run = f'exec "{sys.executable}" -I -S "{__file__}" "{folder}" "${{0##*/}}" "$@"'
        for name in ("sudo", "powermetrics", "macmon", "caffeinate"):
            self.install(name, run)
        self.install(
            "sysctl", 'case "$2" in hw.model) echo Mac16,8;; *) echo Simulated Apple chip;; esac'
        )
        self.install("sw_vers", 'case "$1" in -buildVersion) echo 24F74;; *) echo 15.5;; esac')
        self.set_state()

    def install(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def set_state(self, source="AC", mode="lowpowermode 0", heat=0):
        self.install(
            "pmset",
            f"""if [ "$2" = batt ]; then echo "Now drawing from '{source} Power'"; """
            f"else printf 'Currently in use:\\n standby 1\\n {mode}\\n sleep 1 (by Zoom)\\n'; fi",
        )
        self.install("notifyutil", f'echo "$2 {heat}"')

    def behave(self, **behaviour):
        """Replace how the programs behave, running ones included; see their uses of `_asked`."""
        (self.folder / "next").write_text(json.dumps(behaviour))
        (self.folder / "next").replace(self.folder / "behaviour")

    def set_watts(self, chip_watts):
        with (self.folder / "power").open("a") as file:
            file.write(f"{perf_counter()} {chip_watts}\n")

    def calls(self, program):
        """The process id and arguments of each start of a program."""
        rows = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [(pid, arguments) for name, pid, arguments in rows if name == program]


def _asked(name, default=None):
    return json.loads((FOLDER / "behaviour").read_text()).get(name, default)


def _joules(start_s, end_s):
    steps = [line.split() for line in (FOLDER / "power").read_text().splitlines()]
    times = [min(max(float(time_s), start_s), end_s) for time_s, _ in steps] + [end_s]
    return sum(float(watts) * (times[i + 1] - times[i]) for i, (_, watts) in enumerate(steps))


def _samples(arguments):
    """The true mean power of back-to-back intervals, with their lengths and wall-clock ends."""
    sleep(_asked("delay_s", 0))
    interval_s = int(arguments[arguments.index("-i") + 1]) / 1e3 * _asked("stretch", 0.1)
    start_s = perf_counter()
    while True:
        sleep(interval_s)
        end_s = perf_counter()
        seconds = end_s - start_s
        chip_w = _joules(start_s, end_s) / seconds
        watts = {rail: share * chip_w for rail, share in SHARES.items()}
        watts |= {"dram": DRAM_SHARE * chip_w, "system": system_watts(chip_w)}
        stamp = datetime.fromtimestamp(time() + _asked("clock_step_s", 0), UTC)
        yield watts | _asked("watts", {}), seconds, stamp
        start_s = end_s


def _stream(records, noise):
    """Write records; a stopped or dying sampler leaves half of one."""
    stopped = []
    signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
    for number, record in enumerate(records):
        if _asked("noise"):
            os.write(2, noise * 2000)  # more than a pipe holds, within a few records
        if stopped or _asked("die"):
            os.write(1, record[: len(record) // 2])
            sys.exit(_asked("die"))
        if number == _asked("damage_record"):
            record = record[: len(record) // 2] + b"\n"
        sleep(_asked("late_s", 0) * (number % 3 != 2))
        sys.stdout.buffer.write(record)
        sys.stdout.flush()


def plist(millijoules, seconds, stamp, pressure="Nominal"):
    """One record, with the bulk and the repeated keys of a real one."""
    states = "<dict><key>freq</key><integer>600</integer></dict>\n" * 400
    energies = "".join(
        f"<key>{rail}_energy</key><integer>{mj}</integer>\n"
        f"<key>{rail}_power</key><real>{mj / seconds:g}</real>\n"
        for rail, mj in millijoules.items()
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
<key>is_delta</key><true/>
<key>elapsed_ns</key><integer>{round(seconds * 1e9)}</integer>
<key>timestamp</key><date>{stamp:%Y-%m-%dT%H:%M:%SZ}</date>
<key>processor</key>
<dict>
<key>clusters</key>
<array><dict><key>dvfm_states</key><array>{states}</array></dict></array>
{energies}</dict>
<key>thermal_pressure</key><string>{pressure}</string>
<key>gpu</key>
<dict>
<key>idle_ratio</key><real>0.5</real>
<key>dvfm_states</key><array>{states}</array>
<key>idle_ratio</key><real>0.5</real>
<key>gpu_energy</key><integer>{2 * millijoules.get("gpu", 0) + 1}</integer>
</dict>
</dict>
</plist>
""".encode()


def macmon_line(watts, stamp):
    chip_w = sum(watts[rail] for rail in SHARES)
    fields = {f"{rail}_power": watts[rail] for rail in SHARES}
    fields |= {"ram_power": watts["dram"], "gpu_ram_power": SRAM_W, "sys_power": watts["system"]}
    fields |= {"all_power": chip_w + watts["dram"], "temp": {"cpu_temp_avg": 50.0}}
    if stamp:
        fields["timestamp"] = stamp.isoformat()
    return json.dumps(fields) + "\n"


def _powermetrics(arguments):
    if _asked("virtual"):
        sys.exit("ERROR: cannot find the IO registry entry for IODeviceTree:/arm-io/pmgr")

    def records():
        total, told = dict.fromkeys(SHARES, 0.0), dict.fromkeys(SHARES, 0)
        for number, (watts, seconds, stamp) in enumerate(_samples(arguments)):
            total = {rail: mj + 1e3 * watts[rail] * seconds for rail, mj in total.items()}
            whole = {rail: int(mj) - told[rail] for rail, mj in total.items()}
            told = {rail: int(mj) for rail, mj in total.items()}
            record = plist(whole, seconds, stamp, _asked("pressure", "Nominal"))
            if _asked("intel"):
                record = record.replace(b"cpu_energy", b"package_joules")
            yield b"\0" * bool(number) + record

    _stream(records(), b"Second underflow occured.\n")


def _macmon(arguments):
    if arguments == ["--version"]:
        print("macmon 0.9.0")
        return
    if _asked("virtual"):
        sys.exit('Error: "Failed to get channels"')
    lines = (
        macmon_line(watts, None if _asked("old") else stamp).encode()
        for watts, _, stamp in _samples(arguments)
    )
    _stream(lines, b"note: a sensor was slow\n")


def _sudo(arguments):
    policy = _asked("sudo", "open")  # or "password", "forgetful" or "denied"
    if arguments[0] in ("-v", "-b"):
        with Path("/dev/tty").open("r+b", buffering=0) as terminal:
            terminal.write(arguments[2].encode())
            if terminal.readline() != b"secret\n":
                sys.exit("sudo: 1 incorrect password attempt")
        if arguments[0] == "-b":
            subprocess.Popen(arguments[3:], process_group=0)
        elif policy != "forgetful":
            (FOLDER / "cached").write_text(str(os.getsid(0)))
        return
    if policy == "denied":
        sys.exit("Sorry, user guest is not allowed to execute 'powermetrics' as root.")
    cached = FOLDER / "cached"  # a password holds only in the session where it was typed
    if policy != "open" and not (cached.exists() and cached.read_text() == str(os.getsid(0))):
        sys.exit("sudo: a password is required")
    command = subprocess.Popen(arguments[1:])
    # A user's signal may not reach root's sudo at all; where it does, sudo passes it on.
    relay = signal.SIG_IGN if _asked("unreachable") else lambda *_: command.terminate()
    signal.signal(signal.SIGTERM, relay)
    sys.exit(command.wait())


def _caffeinate(arguments):
    while os.getppid() == int(arguments[arguments.index("-w") + 1]):
        sleep(0.1)


if __name__ == "__main__":
    FOLDER, program, given = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as in a C program
    with (FOLDER / "calls").open("a") as calls:
        calls.write(json.dumps([program, os.getpid(), given]) + "\n")
    globals()[f"_{program}"](given)
