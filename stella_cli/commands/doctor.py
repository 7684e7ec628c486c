from stella_cli.commands import device_options as device
from stella_cli.commands.options import JsonOption, TargetOption, WorkspaceOption, emit


def doctor(
    target: TargetOption = "local",
    host: device.HostOption = None,
    python: device.PythonOption = None,
    timeout: device.TimeoutOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what this machine or a device lacks, and how to get it.

    Example: stella doctor --target jetson-xavier --host ssh://nvidia@jetson.local
    """
    from stella_cli.config.target import load_target
    from stella_cli.profiling.doctor import examine
    from stella_cli.reports.devices import show_checks
    from stella_cli.runtime.errors import ConstraintError

    result = examine(load_target(target), device.plan(host, python=python, timeout_s=timeout))
    emit(result, as_json, show_checks)
    if not result["ready"]:
        raise ConstraintError(
            f"{result['host'] or 'This machine'} cannot run models for {result['target']} yet.",
            "Apply the fixes above." if host else "Apply the fixes above, or examine the device itself with --host.",
        )
