"""Enrolling recordings in files, under one label or under their own."""

from typing import Any

import numpy as np

from stella_cli.config.data import DataSpec
from stella_cli.data.collection import settle_labels
from stella_cli.data.prediction import recordings_for
from stella_cli.data.recording import Recording, same_text
from stella_cli.progress import log
from stella_cli.runtime.channels import listed
from stella_cli.runtime.enrolment import Enrolment, check_label
from stella_cli.runtime.errors import InputError


def enrol_files(enrolment: Enrolment, spec: DataSpec, label: str | None) -> list[dict[str, Any]]:
    recordings = recordings_for(enrolment, spec, labelled=label is None)
    if len(subjects := {same_text(recording.subject) for recording in recordings}) > 1:
        raise InputError(f"{spec.path} holds {len(subjects)} people's recordings.", "Enrol one wearer's own.")
    labels = [label] if label is not None else settle_labels(recordings, spec)
    if not labels:
        raise InputError(f"{spec.path} has no labels.", "Name the activity with --label, or add a `label` column.")
    known = {same_text(name): name for name in enrolment.labels}
    names = [check_label(known.get(same_text(name), name)) for name in labels]
    taken = {}
    for number, name in enumerate(names):  # all is read and checked before anything is stored
        for recording in recordings:
            for bout in [slice(None)] if label is not None else _bouts(recording, number):
                enrolment.expect(recording.channels, recording.units, recording.rate_hz, recording.name)
                enrolment.push(recording.values[bout], None if recording.times is None else recording.times[bout])
                enrolment.finish()
        taken[name] = enrolment.take()
    brief = [name for name, example in taken.items() if not example.seconds]
    if 0 < len(brief) < len(taken):
        log.warning("Left out %s: shorter than the window of %g s.", listed(brief), enrolment.manifest.window_s)
        taken = {name: example for name, example in taken.items() if example.seconds}
    return [enrolment.save(name, example) for name, example in taken.items()]


def _bouts(recording: Recording, label: int) -> list[slice]:
    edges = np.flatnonzero(np.diff(recording.labels == label, prepend=False, append=False))
    return [slice(*pair) for pair in edges.reshape(-1, 2)]
