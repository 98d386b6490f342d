import subprocess
import sys
import zipfile
from importlib import metadata

from roberta_jax.launch.package import installed_versions, write_wheel


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_the_wheel_holds_the_linked_folders_and_the_tpu_extra(tmp_path):
    wheel = write_wheel(tmp_path)
    files = contents(wheel)
    assert {"roberta_jax/launch/tpu.py", "roberta_jax/configs/__init__.py"} <= set(files)
    assert not any("__pycache__" in name for name in files)
    [packed] = metadata.distributions(path=[str(wheel)])
    assert 'jax[tpu]; extra == "tpu"' in packed.requires
    assert {str(file) for file in packed.files} == set(files)


def test_an_installed_wheel_packs_itself_again(tmp_path):
    wheel = write_wheel(tmp_path)
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-compile", "--target=site"]
    subprocess.run([sys.executable, "-m", "pip", *install, wheel], check=True)
    (tmp_path / "again").mkdir()
    pack = (
        "import pathlib, sys; sys.path.insert(0, 'site');"
        "from roberta_jax.launch.package import write_wheel; write_wheel(pathlib.Path('again'))"
    )
    # -S hides the checkout and every dependency.
    subprocess.run([sys.executable, "-IS", "-c", pack], check=True)
    assert contents(tmp_path / "again" / wheel.name) == contents(wheel)


def test_the_constraints_name_only_versions_that_an_index_can_have():
    pins = installed_versions().splitlines()
    assert f"jax=={metadata.version('jax')}" in pins
    assert not [pin for pin in pins if "+" in pin or pin.startswith("roberta")]
