import contextlib
import sys
from types import SimpleNamespace

import pynvml
import pytest

from stella_cli.profiling.energy import sensed
from stella_cli.runtime import facts, telemetry
from tests.devices.parts import wait_until

CHIP = "sys/bus/i2c/devices/7-0040"


def tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


@pytest.mark.parametrize(
    ("line", "watts", "celsius"),
    [
        (
            "01-02-2026 10:00:00 RAM 100/6851MB CPU@46.5C PMIC@50C VDD_IN 2763mW/2846mW VDD_SOC 650mW/7mW",
            2.763,
            46.5,
        ),
        ("RAM 100/3956MB (lfb 1x4MB) GR3D_FREQ 0%@76 PLL@24C PMIC@100C POM_5V_IN 1200/1300 POM_5V_GPU 40/40", 1.2, 24),
        (
            "RAM 100/30000MB cv0@-256C tj@51.2C/51.2C VDD_GPU_SOC 2000mW/1mW/3mW VIN_SYS_5V0 3000mW",
            5,
            51.2,
        ),
        ("RAM 100/15000MB SWAP 0/7000MB APE 150 GPU@33C GPU 500/500 CPU 1000/900 VDDRQ 250/250 SYS5V 250/1", 2, 33),
        ("RAM 100/6851MB CPU [0%@1190,off] GR3D_FREQ 0%@[305,305] GPU@40C", None, 40),
    ],
)
def test_tegrastats_of_each_jetpack_is_read(line, watts, celsius):
    reading = telemetry.parse_tegrastats(line)
    assert (reading.get("power_w"), reading["temperature_c"], reading["ram_bytes"]) == (watts, celsius, 100 * 2**20)


def test_ina3221_is_read_in_both_layouts(tmp_path):
    rails = {"in1_label": "VDD_IN", "in1_input": 5000, "curr1_input": 600, "in7_label": "Sum of shunt voltages"}
    rails |= {"in2_label": "VDD_SOC", "in2_input": 5000, "curr2_input": 100}
    new = {f"{CHIP}/name": "ina3221", **{f"{CHIP}/hwmon/hwmon4/{name}": value for name, value in rails.items()}}
    assert telemetry.ina3221(tree(tmp_path / "new", new))() == {"power_w": 3}
    rails = {
        "rail_name_0": "GPU",
        "in_power0_input": 1500,
        "rail_name_1": "CPU",
        "in_power1_input": 500,
        "rail_name_2": "NC",
    }
    old = {f"{CHIP}/name": "ina3221x", **{f"{CHIP}/iio:device0/{name}": value for name, value in rails.items()}}
    assert telemetry.ina3221(tree(tmp_path / "old", old))() == {"power_w": 2}
    (tmp_path / "new" / CHIP / "hwmon/hwmon4/curr1_input").unlink()
    assert telemetry.ina3221(tmp_path / "new")() == {}


def test_rapl_counts_packages_only_and_survives_its_counter_wrapping(tmp_path, monkeypatch):
    zone = "sys/class/powercap/intel-rapl:0"
    files = {"/name": "package-0", "/energy_uj": 9_000_000, "/max_energy_range_uj": 10**7, ":0/name": "core"}
    tree(tmp_path, {zone + name: value for name, value in files.items()})
    monkeypatch.setattr(telemetry, "time", SimpleNamespace(monotonic=iter([0, 2]).__next__))
    source = telemetry.rapl(tmp_path)
    tree(tmp_path, {f"{zone}/energy_uj": 5_000_000})
    assert source() == {"power_w": 3}


def test_nvml_gives_what_the_gpu_supports(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    calls = {"nvmlInit": dict, "nvmlShutdown": dict, "nvmlDeviceGetHandleByIndex": str}
    calls |= {"nvmlDeviceGetPowerUsage": lambda _: 45_000, "nvmlDeviceGetTemperature": unsupported}
    for name, call in (calls | {"nvmlDeviceGetMemoryInfo": lambda _: pynvml.c_nvmlMemory_t(used=7)}).items():
        monkeypatch.setattr(pynvml, name, call)
    with contextlib.ExitStack() as cleanup:
        assert telemetry.nvml(cleanup)() == {"power_w": 45, "vram_bytes": 7}
        monkeypatch.setitem(sys.modules, "pynvml", None)
        assert telemetry.nvml(cleanup)() == {}


def test_the_recorder_samples_the_hottest_real_sensor(tmp_path):
    zones = {"0/type": "cpu", "0/temp": 48500, "1/type": "PMIC-Die", "1/temp": 100000, "2/type": "off", "2/temp": ""}
    tree(tmp_path, {f"sys/class/thermal/thermal_zone{name}": value for name, value in zones.items()})
    with telemetry.Recorder(False, tmp_path) as recorder:
        assert wait_until(lambda: recorder.readings)[0]["temperature_c"] == 48.5


def test_vram_is_what_the_model_added():
    readings = [{"time_s": time, "vram_bytes": used} for time, used in ((0, 100), (2, 900), (3, 700))]
    record = {"telemetry": {"readings": readings, "idle_span_s": [0, 1]}, "back_to_back": {"span_s": [2, 3]}}
    assert sensed(record) == {"peak_vram_bytes": 800}


def test_a_jetsons_power_mode_is_named(tmp_path):
    modes = (
        "# < POWER_MODEL ID=8 NAME=OLD >\n< POWER_MODEL ID=0 NAME=MODE_15W >\n< POWER_MODEL ID=8 NAME=MODE_20W_6CORE >"
    )
    tree(tmp_path, {"var/lib/nvpmodel/status": "pmode:0008 fmode:quiet", "etc/nvpmodel.conf": modes})
    assert facts.power_mode(tmp_path) == "MODE_20W_6CORE"
