"""Short texts that a user types or a device prints."""

import math
import re
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import strategies as st

from stella_cli.config import quantities
from stella_cli.profiling.energy import watt_hours
from stella_cli.profiling.hosts import Host, parse_host
from stella_cli.profiling.model_file import parse_shapes
from stella_cli.runtime.columns import pairs
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.telemetry import parse_tegrastats
from tests.fuzz.caps import fuzz, made_of, spelt

AMOUNTS = made_of("1", "9", "0", ".", "e", "e-320", "e300", "-", " ", "_", ",", "%", "inf", "nan", "s", "m", "MB", "Hz")
UNITS = [
    *((quantities.duration, unit, size) for unit, size in {"": 1, "ms": 1e-3, "m": 60, "h": 3600}.items()),
    *((quantities.size, unit, size) for unit, size in {"kB": 1000, "MB": 10**6, "GiB": 1024**3}.items()),
    *((quantities.rate, "kHz", 1000), (quantities.power, "mW", 1e-3)),
    *((watt_hours, "mAh", 3.7e-3), (watt_hours, "Wh", 1), (watt_hours, "Ah @ 12V", 12)),
]


@fuzz(
    60,
    number=st.decimals(Decimal("0.001"), 99_999, places=3),
    kind=st.sampled_from(UNITS),
    gap=st.sampled_from(["", " ", "\t"]),
    case=st.sampled_from([str, str.upper, str.lower]),
)
def test_an_amount_means_what_it_says(number, kind, gap, case):
    parse, unit, size = kind
    assert parse(f"{gap}{number}{gap}{case(unit)}{gap}") == pytest.approx(float(number) * size)


@fuzz(100, pieces=AMOUNTS)
def test_any_amount_can_be_computed_with_or_is_refused(pieces):
    text = spelt(pieces)
    for parse in (quantities.duration, quantities.rate, quantities.size, quantities.power):
        with suppress(ValueError):  # which Typer and Pydantic report with the option's name
            amount = parse(text)
            assert amount > 0 and math.isfinite(amount**3 + amount**-3)
    with suppress(ValueError):
        assert 0 <= quantities.fraction(text) <= 1


@fuzz(60, pieces=made_of("1", "0", ".", " ", "mAh", "Wh", "@", "V", "=", "x", ",", "acc"))
def test_capacities_shapes_and_pairs(pieces):
    text = spelt(pieces)
    with suppress(InputError):
        assert 0 < watt_hours(text) < math.inf
        assert text.strip().lower().endswith(("h", "v"))
    with suppress(InputError):
        ((name, sizes),) = parse_shapes([text]).items()
        assert f"{name}={'x'.join(map(str, sizes))}" == name + text[len(name) :].lower().replace(",", "x")
    with suppress(InputError):
        assert all(name and "," not in name + value for name, value in pairs(text).items())


NAMES = st.from_regex(r"[a-z0-9_][a-z0-9.-]{0,8}", fullmatch=True)


@fuzz(40, user=st.none() | NAMES, name=NAMES | st.ip_addresses().map(str), port=st.none() | st.integers(1, 65535))
def test_an_address_gives_its_parts(user, name, port):
    text = f"{user}@" * bool(user) + (f"[{name}]" if ":" in name else name) + f":{port}" * bool(port)
    assert parse_host(text) == parse_host(f"SSH://{text}/") == Host("ssh", name, user, port)


@fuzz(
    100,
    scheme=st.sampled_from(["", "ssh://", "adb://", "ssh://[", "ssh://a@"]),
    pieces=made_of("a", "1", ".", "@", ":", "[", "]", "%a]", "::", "%", "-", "/", " ", "-oProxyCommand=", "$(x)", "\n"),
)
def test_no_address_becomes_an_option_or_shell_code(scheme, pieces):
    with suppress(InputError):
        host = parse_host(scheme + spelt(pieces))
        assert re.fullmatch(r"(?!-)[\w.:%-]*", host.name) and re.fullmatch(r"(?!-)[\w.@-]*", host.user or "")
        try:
            assert parse_host(str(host)) == host
        except InputError:
            pytest.fail(f"{host} is printed in a form that is refused")


TEGRA = made_of("RAM ", "VDD_IN ", "VDD_", "GPU ", "CPU@", "9", "0", "-", ".", "/", "/1", "mW", "C", " ", "@", "a")


@fuzz(60, pieces=TEGRA)
def test_any_telemetry_line_gives_a_believable_reading(pieces):
    reading = parse_tegrastats(spelt(pieces))
    assert -40 < reading.get("temperature_c", 0) < 150
    assert 0 <= reading.get("power_w", 0) < 1e5
    assert 0 <= reading.get("ram_bytes", 0) < 1e14


@fuzz(40, milliwatts=st.integers(0, 200_000), tenths=st.integers(0, 1200), cut=st.integers(0, 80))
def test_a_torn_telemetry_line_gives_the_true_value_or_none(milliwatts, tenths, cut):
    line = f"RAM 2048/6851MB (lfb 3x4MB) CPU@{tenths / 10}C VDD_IN {milliwatts}mW/1mW"
    truth = {"ram_bytes": 2**31, "temperature_c": tenths / 10, "power_w": milliwatts / 1000}
    assert parse_tegrastats(line) == truth
    assert parse_tegrastats(line[:cut]).items() <= truth.items()
