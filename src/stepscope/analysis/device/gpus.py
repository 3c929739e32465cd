"""Which GPU a rank has."""

from stepscope.analysis.recording import Recording


def device_name(recording: Recording, index: int) -> str | None:
    for window in recording.windows:
        header = window.trace.header
        listed = header.get("deviceProperties") or header.get("computeProperties")
        devices = [device for device in listed if isinstance(device, dict)] if isinstance(listed, list) else []
        names = {str(device.get("name") or "") for device in devices}
        # ROCm numbers its devices after the CPUs, so only a machine with one kind of device is certain there.
        if len(names) > 1:
            names = {str(device.get("name") or "") for device in devices if device.get("id") == index}
        if len(names) == 1 and (name := names.pop()):
            return name
    return next((device["name"] for device in recording.about.get("devices", []) if device["index"] == index), None)
