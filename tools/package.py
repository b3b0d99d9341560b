"""package.py BUILD OUTPUT_DIRECTORY: makes a tarball, a .deb and a wheel of a finished build, or a
zip file of a Windows build. It is also pip's build backend."""

import base64
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

SOURCE = Path(__file__).parents[1]
VERSION = re.findall(r"project\(Tutti VERSION (\S+)", (SOURCE / "CMakeLists.txt").read_text())[0]
SUMMARY = "MPI 5.0, which also runs programs built for MPICH, Intel MPI and Open MPI"


def run_command(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def install_build(build: Path, prefix: Path) -> Path:
    run_command("cmake", "--install", build, "--strip", "--prefix", prefix)
    return prefix


def set_root_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    return member


def make_tarball(build: Path, staging_directory: Path, output_directory: Path) -> Path:
    path = output_directory / f"tutti-{VERSION}-linux-{platform.machine()}.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        archive.add(
            install_build(build, staging_directory), f"tutti-{VERSION}", filter=set_root_owner
        )
    return path


def make_zip(build: Path, staging_directory: Path, output_directory: Path) -> Path:
    name = install_build(build, staging_directory / f"tutti-{VERSION}").name
    return Path(
        shutil.make_archive(
            f"{output_directory}/{name}-windows-x86_64", "zip", staging_directory, name
        )
    )


def create_symlink(link_path: Path, target: Path) -> None:
    link_path.parent.mkdir(parents=True, exist_ok=True)
    link_path.symlink_to(os.path.relpath(target, link_path.parent))


def make_deb(build: Path, staging_directory: Path, output_directory: Path) -> Path:
    """Installs under /usr/lib/tutti. As with Debian's other MPIs, the commands have a suffix."""
    usr = staging_directory / "usr"
    prefix = install_build(build, usr / "lib/tutti")
    for program in (prefix / "bin").iterdir():
        name = program.name + ".tutti" * (program.name != "tutti")
        create_symlink(usr / "bin" / name, program)
        create_symlink(
            usr / f"share/man/man1/{name}.1", prefix / f"share/man/man1/{program.name}.1"
        )
        if (completion := prefix / "share/bash-completion/completions" / program.name).exists():
            create_symlink(usr / "share/bash-completion/completions" / name, completion)
    create_symlink(usr / "share/doc/tutti/copyright", prefix / "share/doc/tutti/LICENSE")

    architecture = run_command("dpkg", "--print-architecture")
    fields = {
        "Package": "tutti",
        "Version": VERSION,
        "Architecture": architecture,
        "Maintainer": "The Tutti authors",
        "Section": "libs",
        "Priority": "optional",
        "Depends": f"libc6 (>= {platform.libc_ver()[1]})",
        "Suggests": "gcc, g++, gfortran",
        "Description": SUMMARY,
    }
    (staging_directory / "DEBIAN").mkdir(mode=0o755)
    (staging_directory / "DEBIAN/control").write_text(
        "".join(f"{k}: {v}\n" for k, v in fields.items())
    )
    staging_directory.chmod(0o755)
    path = output_directory / f"tutti_{VERSION}_{architecture}.deb"
    run_command(
        "dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", staging_directory, path
    )
    return path


def prepare_wheel_libraries(lib: Path) -> None:
    """mpi4py takes the first of libmpi.so, libmpi.so.12 and libmpi.so.40 that it finds here, and
    its own wheels are not built for the standard ABI. A wheel cannot hold links, so those that only
    the linker follows become scripts for it."""
    (lib / "libmpi.so").unlink()
    for path in list(lib.glob("*.so")):
        target = path.readlink()
        path.unlink()
        path.write_text(f"INPUT({target})\n")
    shutil.copy(lib / "tutti/libmpi.so.12", lib)


def make_wheel(build: Path, staging_directory: Path, output_directory: Path) -> Path:
    name, tag = f"tutti_mpi-{VERSION}", "py3-none-" + sysconfig.get_platform().replace("-", "_")
    prepare_wheel_libraries(install_build(build, staging_directory / f"{name}.data/data") / "lib")
    dist_info = staging_directory / f"{name}.dist-info"
    dist_info.mkdir()
    metadata = f"Metadata-Version: 2.1\nName: tutti-mpi\nVersion: {VERSION}\nSummary: {SUMMARY}\n"
    (dist_info / "METADATA").write_text(metadata)
    (dist_info / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")

    path, record = output_directory / f"{name}-{tag}.whl", ""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as wheel:
        for file in sorted(filter(Path.is_file, staging_directory.rglob("*"))):
            data = file.read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{file.relative_to(staging_directory)},sha256={digest},{len(data)}\n"
            wheel.write(file, file.relative_to(staging_directory))
        wheel.writestr(f"{dist_info.name}/RECORD", f"{record}{dist_info.name}/RECORD,,\n")
    return path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    with TemporaryDirectory() as temporary_directory:
        build = Path(temporary_directory, "build")
        subprocess.check_call(["cmake", "-S", SOURCE, "-B", build])
        subprocess.check_call(["cmake", "--build", build, "-j", str(os.cpu_count())])
        return make_wheel(build, Path(temporary_directory, "stage"), Path(wheel_directory)).name


def main(build: Path, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    is_windows = (build / "bin/mpi_abi.dll").exists()
    for make in [make_zip] if is_windows else [make_tarball, make_wheel, make_deb]:
        if make is make_deb and not shutil.which("dpkg-deb"):
            print("tutti: no .deb, because dpkg-deb is not installed")
            continue
        with TemporaryDirectory() as staging_directory:
            print(make(build, Path(staging_directory), output_directory))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
