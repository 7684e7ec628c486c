from stella_cli.commands import device_options as device
from stella_cli.commands.options import JsonOption, TargetOption, WorkspaceOption, emit


def doctor(
    target: TargetOption = "local",
    host: device.HostOption = None,
    python: device.PythonOption = None,
    timeout: device.TimeoutOption = device.TIMEOUT_S,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what is missing on this machine or on a device, and how to get it.

    Example: stella doctor --target jetson-xavier --host ssh://nvidia@jetson.local
    """
    from stella_cli.config.target import load_target
    from stella_cli.profiling.doctor import examine
    from stella_cli.profiling.hosts import parse_host
    from stella_cli.profiling.plan import Plan
    from stella_cli.reports.devices import show_checks
    from stella_cli.runtime.errors import ConstraintError

    result = examine(load_target(target), Plan(host=parse_host(host), python=python, timeout_s=timeout))
    emit(result, as_json, show_checks)
    if not result["ready"]:
        raise ConstraintError(
            f"{result['host'] or 'This machine'} cannot run models for {result['target']} yet.",
            "Apply the fixes above." if host else "Apply the fixes above, or examine the device itself with --host.",
        )
