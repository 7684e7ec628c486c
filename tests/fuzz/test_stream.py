"""Bytes on a pipe, and the manifest of the bundle that reads them."""

import io
import json
import math
import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import strategies as st

from stella_cli.runtime import golden, lines, output
from stella_cli.runtime.bundle import MANIFEST_FILE, Bundle
from stella_cli.runtime.columns import Hints
from stella_cli.runtime.decisions import UNKNOWN, Rules
from stella_cli.runtime.engines import open_engine
from stella_cli.runtime.errors import InputError, StellaError
from stella_cli.runtime.knowledge import Knowledge
from stella_cli.runtime.stream import Stream
from tests.bundles import write_bundle
from tests.fuzz.caps import JSON, NUMBERS, capped, fuzz, made_of, spelt
from tests.recordings import motion

VALUES = motion(1, seconds=4, rate=25)[:, :3].round(3).astype(float)
CLOCKS = {"seconds": lambda row: row / 25, "dates": lambda row: f"2024-03-01 10:00:{row / 25:06.3f}"}
FORMS = {
    "csv": ("time,ax,ay,az", "{},{},{},{}"),
    "spaces": ("time ax ay az", '"{}" {} {} {}'),
    "json": ("", '{{"time": "{}", "ax": {}, "ay": {}, "az": {}}}'),
}
CSV = ("csv", "seconds")
LOGS = st.tuples(st.sampled_from(list(FORMS)), st.sampled_from(list(CLOCKS)))
NOISE = made_of(
    *("9", "0", "1,", ",", ";", " ", "\t", '"', ".", "-", ":", "\n", "\r", "\0", "(", "a", "a,", "ax,", "x ", "a:"),
    *("1e38", "1e308", "inf", "nan", "time", "sampl", "rate 1", "Hz", "10:00:00", "9999-12-31 ", "aX", "label,"),
)


class Device:
    def __init__(self, folder):
        self.bundle = write_bundle(
            folder,
            units=["g"] * 3,
            channel_mean=VALUES.mean(axis=0).tolist(),
            channel_std=VALUES.std(axis=0).tolist(),
            familiar={"centres": np.eye(3, 8).tolist(), "labels": [0, 1, 2], "least_similarity": 0.1},
        )
        self.engine = open_engine(self.bundle.model_path, threads=1)

    def predicted(self, text, size=1 << 16, bundle=None, **options):
        stream = Stream(bundle or self.bundle, engine=self.engine, **options)
        batches = lines.predict_lines(stream, lines.read_lines(Pipe(text.encode(), size)), Hints())
        rows = [row for batch in output.records(batches, segments=False) for row in batch]
        for row in rows:
            assert row["label"] in (*stream.labels, UNKNOWN) and 0 <= row["confidence"] <= 1
            assert 0 <= row["start_s"] <= row["end_s"] < math.inf
        assert [row["start_s"] for row in rows] == sorted(row["start_s"] for row in rows)
        return rows


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    return Device(tmp_path_factory.mktemp("bundle"))


def log_lines(log, cells=()):
    (header, form), clock = FORMS[log[0]], CLOCKS[log[1]]
    table = [[clock(row), *values] for row, values in enumerate(VALUES.tolist())]
    for row, column, value in cells:
        table[row][column] = value
    return [header, *(form.format(*row) for row in table)]


class Pipe(io.BytesIO):
    def __init__(self, data, size):
        super().__init__(data)
        self.size = max(size, len(data) // 200)

    def read1(self, most):
        return super().read1(min(most, self.size))


@fuzz(30, log=LOGS, size=st.integers(1, 200), ending=st.sampled_from(["\n", "\r\n", "\r"]), place=st.integers(20, 100))
def test_every_form_gives_the_same_answer_however_it_arrives(device, log, size, ending, place):
    text = log_lines(log)
    text.insert(place, "rebooting...")
    expected = device.predicted("\n".join(log_lines(CSV)))
    assert len(expected) == 3
    assert device.predicted(ending.join(text), size) == expected


@fuzz(80, log=LOGS, noise=NOISE, place=st.integers(0, 3) | st.integers(0, 100), column=st.integers(0, 30))
def test_noise_anywhere_gives_sound_predictions_or_a_refusal(device, log, noise, place, column):
    text = log_lines(log)
    text[place] = text[place][:column] + spelt(noise) + text[place][column:]
    with suppress(InputError):
        device.predicted("\n".join(text))


@fuzz(40, header=NOISE, row=NOISE, rows=st.sampled_from([1, 3, 60]))
def test_any_table_is_read_or_refused(device, header, row, rows):
    with suppress(InputError):
        device.predicted("\n".join([spelt(header), *[spelt(row)[: 600_000 // rows]] * rows]))


@fuzz(
    80,
    log=LOGS,
    cells=st.lists(st.tuples(st.integers(0, 99), st.integers(0, 3), NUMBERS), max_size=5),
    check_scale=st.booleans(),
)
def test_wild_values_and_times_give_sound_predictions_or_a_refusal(device, log, cells, check_scale):
    with suppress(InputError):
        device.predicted("\n".join(log_lines(log, cells)), check_scale=check_scale)


@fuzz(30, row=st.integers(0, 99), column=st.integers(1, 3), glitch=NUMBERS)
def test_one_garbled_value_spoils_only_its_own_windows(device, row, column, glitch):
    clean, garbled = (device.predicted("\n".join(log_lines(CSV, cells))) for cells in ([], [(row, column, glitch)]))
    assert len(garbled) >= len(clean) - 1  # a missing value at either end shortens the recording
    assert row < 75 or garbled[0] == clean[0]


@pytest.mark.parametrize("fragment", ["a,", "ax,", "sampl", "a:", 'a:"', "(", "9", "1:00"])
def test_a_long_line_costs_no_more_than_its_length(device, fragment):
    line = fragment * (200_000 // len(fragment))
    with capped(), suppress(InputError):
        device.predicted("\n".join([line, *log_lines(CSV)[1:]]))
    with capped(), suppress(InputError):
        device.predicted("\n".join([line, *log_lines(CSV)]))


@fuzz(30, size=st.integers(2, 40), jumps=st.dictionaries(st.integers(0, 99), st.sampled_from([-9, -0.05, 0, 0.1, 9])))
def test_small_pushes_answer_as_soon_as_single_samples_do(device, size, jumps):
    times = np.cumsum([jumps.get(row, 0.04) if row % 9 == 0 else 0.04 for row in range(100)])
    grouped, single = (Stream(device.bundle, engine=device.engine, stride_s=0.2) for _ in range(2))
    for start in range(0, 100, size):
        rows = slice(start, start + size)
        expected = [each for pair in zip(VALUES[rows], times[rows], strict=True) for each in single.push(*pair)]
        assert [each[:4] for each in grouped.push(VALUES[rows], times[rows])] == [each[:4] for each in expected]


FIELDS = [
    *("labels", "labels.0", "channels", "channels.0", "units", "units.0", "channel_mean", "channel_mean.0"),
    *("channel_std", "channel_std.0", "rate_hz", "window_samples", "stride_s", "scheme", "run", "target", "format"),
    *("model_bytes", "model_sha256", "accuracy.validation", "quantization", "golden", "golden.0", "golden.0.window"),
    *("golden.0.scores", "model", "model.state_shape", "model.scenarios", "model.personal", "familiar"),
    *("familiar.centres", "familiar.centres.0", "familiar.labels", "familiar.labels.0", "familiar.least_similarity"),
]


@fuzz(200, field=st.sampled_from(FIELDS), value=NUMBERS | JSON, erase=st.integers(0, 9).map(lambda n: n == 9))
def test_any_manifest_serves_or_is_refused(device, tmp_path_factory, field, value, erase):
    document = json.loads((device.bundle.folder / MANIFEST_FILE).read_text())
    *path, last = (int(key) if key.isdigit() else key for key in field.split("."))
    table = document
    for key in path:
        table = table[key]
    table[last] = value
    if erase:
        del table[last]
    folder = shutil.copytree(device.bundle.folder, tmp_path_factory.getbasetemp() / "changed", dirs_exist_ok=True)
    (folder / MANIFEST_FILE).write_text(json.dumps(document))
    with suppress(StellaError):
        changed = Bundle.open(folder)
        Knowledge(changed).listing()
        assert all(0 <= scores["macro_f1"] <= 1 for scores in changed.manifest.accuracy.values())
        golden.replay(device.engine, changed.manifest, [{"name": "window", "shape": [1, 3, 50], "dtype": "float32"}])
        device.predicted("\n".join(log_lines(CSV)), bundle=changed, rules=Rules(3, 0, True))
