"""What `make install` gives a C or C++ project, and the programs of the C guide."""

import os
import re
import subprocess

import pytest

import tokenwire

from .tokenwire_c import ROOT

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
GUIDE = "".join((ROOT / "docs" / page).read_text() for page in ("c-guide.md", "detokenizer.md"))
# Each program, and the output that the guide shows after it.
PROGRAMS = re.findall(r"```c\n(.*?)```\n\n```text\n(.*?)```", GUIDE, re.DOTALL)


def run(*command, **settings):
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("make", "-C", ROOT, "install", f"PREFIX={prefix}")
    return prefix


@pytest.fixture(scope="module")
def libdir(prefix):
    return next(prefix.rglob("libtokenwire.a")).parent


def test_every_part_has_the_same_version(prefix, libdir):
    packaged = run("pkg-config", "--modversion", libdir / "pkgconfig/tokenwire.pc")

    assert run(prefix / "bin/tokenwire", "--version") == f"tokenwire {tokenwire.__version__}\n"
    assert packaged.strip() == tokenwire.__version__


def test_the_exported_names_are_exactly_those_of_the_headers(prefix, libdir):
    def names(*arguments):
        return set(run("nm", "--defined-only", "--just-symbols", *arguments).split())

    headers = "".join(path.read_text() for path in prefix.glob("include/tokenwire/*.h"))
    declared = set(re.findall(r"^TW_API [^(]*?(\w+)\(", headers, re.MULTILINE))

    assert names("--dynamic", libdir / "libtokenwire.so") == declared
    assert all(name.startswith("tw_") for name in names("--extern-only", libdir / "libtokenwire.a"))


@pytest.mark.parametrize("compiler", ["cc -xc -std=c11", "c++ -xc++ -std=c++17"])
def test_each_header_compiles_alone(prefix, tmp_path, compiler):
    for header in prefix.glob("include/tokenwire/*.h"):
        (tmp_path / "use").write_text(f"#include <tokenwire/{header.name}>\n")
        run(*compiler.split(), *STRICT, "-fsyntax-only", f"-I{prefix}/include", tmp_path / "use")


def test_a_cmake_project_in_cxx_links_either_library(prefix, tmp_path):
    (tmp_path / "main.cpp").write_text("""
        #include <tokenwire/tokenwire.h>
        int main() {
            tw_error error{};
            tw_abort_req request{};
            request.rid = tw_str("a");
            tw_schema *schema = tw_schema_load("0.5.18", &error);
            tw_channel_close(tw_channel_open(schema, TW_PUSH, nullptr, &error));
            return !tw_message_is(tw_abort_req_build(schema, &request, &error), "AbortReq");
        }""")
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.21)
        project(user CXX)
        find_package(tokenwire 0.1 REQUIRED)
        foreach(kind tokenwire static)
          add_executable(with_${kind} main.cpp)
          target_link_libraries(with_${kind} tokenwire::${kind})
        endforeach()""")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")

    assert run(tmp_path / "build/with_tokenwire") == run(tmp_path / "build/with_static") == ""


def test_the_guide_shows_the_output_of_every_program():
    assert len(PROGRAMS) == GUIDE.count("```c\n") > 0


@pytest.mark.parametrize(("source", "output"), PROGRAMS, ids=range(len(PROGRAMS)))
def test_a_program_of_the_guide_prints_what_the_guide_says(libdir, tmp_path, source, output):
    flags = run("pkg-config", "--cflags", "--libs", libdir / "pkgconfig/tokenwire.pc").split()
    (tmp_path / "main.c").write_text(source)
    run("cc", "-std=c11", *STRICT, tmp_path / "main.c", *flags, "-o", tmp_path / "main")

    assert run(tmp_path / "main", LD_LIBRARY_PATH=str(libdir)) == output


def test_the_example_passes_customized_info_through_three_processes_in_each_transport():
    output = run("make", "--silent", "-C", ROOT, "example")

    for transport in ("pickle", "msgpack", "native"):
        assert f'{transport}:\n  first: "desserts", copied from 7 6 5 4 3 2 1 0\n' in output
