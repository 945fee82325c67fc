#!/usr/bin/env bash
# install_test.sh BUILD_FOLDER CMAKE COMPILER NINJA: packs the build, unpacks it elsewhere, and uses it.
set -euo pipefail
build=$1 cmake=$2 compiler=$3
fixtures=$(dirname "$(readlink -f "$0")")/../fixtures/data
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${cmake%/*}/cpack" --config "$build/CPackConfig.cmake" -B packed >log 2>&1 || { cat log && exit 1; }
if grep -A3 'CMake Warning' log; then exit 1; fi
home="$scratch/moved here"
mkdir "$home"
tar xf packed/lapidary-*.tar.gz -C "$home" --strip-components 1
rm -r packed
manual=$home/share/doc/lapidary

lapidary() { env -i "$home/bin/lapidary" "$@"; }
shopt -s nullglob
strays=$(ldd "$home"/lib/lapidary/{lapidary,liblapidary_[aw]*.so} | grep '=>' | grep -vF "$home/" |
  grep -Ev 'lib(c|m|dl|rt|pthread|resolv|util)\.so' || true)
[[ -z $strays ]] || { echo "the program needs libraries from outside the archive: $strays" && exit 1; }

# Every library that is not ours has a licence, and so has each that is compiled into ours.
for library in "$home"/lib/lapidary/lib* json.hpp Core toml.h highway.h xxhash.h; do
  [[ ${library##*/} != liblapidary* && ! -L $library ]] || continue
  package=$(awk -v name="${library##*/}" '$1 == name { print $2 }' "$manual/licences/index.txt")
  [[ -n $package && -n $(find "$manual/licences/$package" -type f -size +0) ]] ||
    { echo "the archive has no licence for ${library##*/}" && exit 1; }
done

lapidary train --data "$manual/docs" --steps 2 --out base --json
lapidary finetune --model base --data "$manual/examples/finetune/chats.jsonl" --lora-rank 4 --steps 2 --out tuned
if [[ -f $build/liblapidary_arrow.so ]]; then
  lapidary inspect --model tuned --data "$fixtures/chats-zstd.parquet" | grep '7 records'
fi
lapidary eval --model tuned --baseline base --data "$manual/examples/finetune/chats.jsonl"
lapidary export --model tuned --out tuned.gguf
for command in $(lapidary --help | sed -n 's/^  \([a-z]*\) .*/\1/p'); do
  lapidary "$command" --help | grep "lapidary $command --"
done

# The examples, unedited, as one project of a user's.
[[ ! -e $home/include/lapidary/train/run ]] || { echo "inner headers are installed" && exit 1; }
mkdir project
cat >project/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.25)
project(examples LANGUAGES CXX)
add_subdirectory("$manual/examples/library" library)
add_subdirectory("$manual/examples/finetune_and_chat" chat)
find_package(lapidary 0.1 REQUIRED)
add_executable(attention "$manual/examples/attention/main.cc")
target_link_libraries(attention PRIVATE lapidary::lapidary)
END
"$cmake" -S project -B outside -G Ninja -DCMAKE_PREFIX_PATH="$home" \
  -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_MAKE_PROGRAM="$4" >/dev/null
"$cmake" --build outside
outside/library/train_a_step
outside/attention

# Such a program finds the modules too.
chats=$fixtures/chats.jsonl
[[ ! -f $build/liblapidary_arrow.so ]] || chats=$fixtures/chats-zstd.parquet
env -i outside/chat/finetune_and_chat base "$chats" chatty Hello
[[ -s chatty/adapter_model.safetensors ]]
if [[ -f $build/liblapidary_mpi.so ]]; then
  mpirun=$(sed -n 's/^MPIEXEC_EXECUTABLE:FILEPATH=//p' "$build/CMakeCache.txt")
  "$fixtures/../../support/mpirun.sh" "$mpirun" -n 2 outside/chat/finetune_and_chat base "$chats" two Hello 2>log ||
    { cat log && exit 1; }
  grep '^ranks  *2' log
fi
