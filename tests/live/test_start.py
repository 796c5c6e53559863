"""What `devices` leaves unloaded in its main process. Each import would cost it time."""


def test_devices_imports_nothing_heavy(lean_cli):
    imports = lean_cli("devices", "--json", env={"PYTHONPROFILEIMPORTTIME": 1}).stderr
    loaded = {line.rpartition("| ")[2].strip() for line in imports.splitlines()}
    assert "typer" in loaded and not loaded & {"pydantic", "numpy", "rich", "wgpu", "psutil"}
