# The Python package, as pip builds it from pyproject.toml. pip brings no compiler and no C++
# libraries, so this first installs lapidary with scripts/install, which fetches them and builds
# in the checkout. The module is then a program of that installation, like any user's.
cmake_minimum_required(VERSION 3.26)

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(installed ${CMAKE_CURRENT_BINARY_DIR}/installed)
# pip's search path would hide conda's own packages from it.
execute_process(COMMAND env -u PYTHONPATH -u PYTHONNOUSERSITE ${root}/scripts/install ${installed}
  COMMAND_ERROR_IS_FATAL ANY)
load_cache(${root}/build READ_WITH_PREFIX built_ CMAKE_CXX_COMPILER)
set(CMAKE_CXX_COMPILER ${built_CMAKE_CXX_COMPILER})
unset(ENV{CXXFLAGS})
unset(ENV{LDFLAGS})

project(lapidary_python LANGUAGES CXX)
find_package(lapidary REQUIRED PATHS ${installed} NO_DEFAULT_PATH)
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind REQUIRED)

# One build serves Python 3.12 and later. Its own domain keeps its types and its translation of
# exceptions apart from those of other packages that use nanobind.
nanobind_add_module(_core STABLE_ABI NB_DOMAIN lapidary module.cc)
target_link_libraries(_core PRIVATE lapidary::lapidary)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS _core DESTINATION lapidary)
install(DIRECTORY lapidary DESTINATION . PATTERN __pycache__ EXCLUDE)
install(DIRECTORY ${installed}/share/doc/lapidary/licences DESTINATION lapidary)
file(GLOB nanobind_licences ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/*)
install(FILES ${nanobind_licences} DESTINATION lapidary/licences/nanobind)
# The licence of the hash table within nanobind is at the top of its header.
install(FILES ${nanobind_DIR}/../ext/robin_map/include/tsl/robin_growth_policy.h
  DESTINATION lapidary/licences/nanobind)
install(CODE "
  set(package \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/lapidary\")
  execute_process(COMMAND [[${Python_EXECUTABLE}]] [[${CMAKE_CURRENT_SOURCE_DIR}/bundle_libraries.py]]
    [[${installed}/lib/lapidary]] \"\${package}\" [[${CMAKE_NM}]] [[${CMAKE_STRIP}]]
    COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND [[${Python_EXECUTABLE}]] [[${CMAKE_CURRENT_SOURCE_DIR}/write_functions.py]]
    \"\${package}\" COMMAND_ERROR_IS_FATAL ANY)")
