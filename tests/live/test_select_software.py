"""`select` on a software renderer, whose listing it takes from the passport."""

from pathlib import Path

import pytest

from tests.support.command import missing
from tests.support.lean import loaders


@pytest.mark.thorough
def test_software_gl_that_broke_since_the_passport_is_not_pinned(lean_cli, tmp_path):
    real = next(Path("/usr/lib").glob("*/dri/swrast_dri.so"), None) or missing("llvmpipe")
    (driver := tmp_path / real.name).symlink_to(real)
    env = loaders("gl") | {"LIBGL_DRIVERS_PATH": tmp_path}
    flags = ("--allow-software", "--backend", "gl")
    lean_cli("passport", "--quick", *flags, env=env)
    assert "gl on llvmpipe" in lean_cli("select", *flags, env=env).stdout
    driver.unlink()  # Mesa opens it by name, so no stamp covers it
    assert not lean_cli("select", *flags, env=env, status=1).stdout
