#!/usr/bin/env bash
# Runs copies of scripts/run and scripts/test against stand-ins for the package manager, CMake,
# nvidia-smi and nvcc, which record their calls.
set -euo pipefail
source_root=$(dirname "$(readlink -f "$0")")/../..
scratch=$(readlink -f "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

mkdir bin stand-ins
for tool in bash cat cksum cp dirname flock grep ln mkdir mktemp nproc readlink rm rmdir sed sleep \
  stat tr uname
do ln -s "$(command -v $tool)" bin/; done

cat >stand-ins/manager <<'END'
#!/usr/bin/env bash
echo "manager $*" >>"$SCRATCH/calls"
echo "chatter on stdout"
while [[ $1 != --prefix ]]; do shift; done
mkdir -p "$2/bin"
cp "$SCRATCH"/stand-ins/{cmake,ctest} "$2/bin"
cp "$SCRATCH/stand-ins/cmake" "$2/bin/$(uname -m)-conda-linux-gnu-g++"
[[ $* != *cuda-nvcc* ]] || cp "$SCRATCH/stand-ins/nvcc" "$2/bin"
[[ ! -e $SCRATCH/break-manager ]]
END
cat >stand-ins/cmake <<'END'
#!/usr/bin/env bash
echo "cmake $*" >>"$SCRATCH/calls"
[[ ! -e $SCRATCH/break-cmake ]] || { echo "Missing or too old: hwy" >&2 && exit 1; }
cat >/dev/null
if [[ $1 == -S ]]; then
  folder=$2/build
  [[ $4 == release ]] || folder+=-$4
  mkdir -p "$folder"
  : >"$folder/CMakeCache.txt"
  exit
fi
mkdir "$SCRATCH/building" && sleep 0.05 && rmdir "$SCRATCH/building" || exit 1
echo "[0/2] Re-checking globbed directories..."
[[ ! -e $2/lapidary ]] || { echo "ninja: no work to do." && exit; }
echo "[1/1] Linking" && cp "$SCRATCH/stand-ins/lapidary" "$2"
END
cat >stand-ins/ctest <<'END'
#!/usr/bin/env bash
echo "ctest $*" >>"$SCRATCH/calls"
END
cat >stand-ins/lapidary <<'END'
#!/usr/bin/env bash
printf '[%s]' "$PWD" "$@" "$(cat)"
exit "${STATUS:-0}"
END
cat >stand-ins/nvidia-smi <<'END'
#!/usr/bin/env bash
echo "nvidia-smi" >>"$SCRATCH/calls"
cat "$SCRATCH/gpus"
grep -q , "$SCRATCH/gpus"
END
cat >stand-ins/nvcc <<'END'
#!/usr/bin/env bash
echo "nvcc $*" >>"$SCRATCH/calls"
[[ $1 != --version ]] || { echo "Cuda compilation tools, release 13.0, V13.0.88" && exit; }
[[ ! -e $SCRATCH/break-nvcc ]] || { echo "fatal error: cublasLt.h is missing" >&2 && exit 1; }
END
chmod +x stand-ins/*

new_checkout() {
  checkout=$scratch/$1
  mkdir -p "$checkout/scripts"
  cp "$source_root"/scripts/{run,test,setup.sh,cuda.sh} "$checkout/scripts"
  cp "$source_root"/{environment*.yml,CMakePresets.json} "$checkout"
}

isolated() {
  env -i PATH="$scratch/bin" HOME="$scratch/home" CUDA_HOME="$scratch/cuda" SCRATCH="$scratch" \
    STATUS="${STATUS:-0}" LAPIDARY_PRESET="${PRESET:-}" LAPIDARY_WERROR="${WERROR:-}" \
    LAPIDARY_CUDA="${CUDA:-}" LAPIDARY_CUDA_ARCHITECTURES="${ARCHITECTURES:-}" \
    LAPIDARY_HIP_ARCHITECTURES="${HIP:-}" "$@" <<<input
}

# script NAME ARGUMENT...: leaves the files calls, out, errors and status.
script() {
  : >calls
  local status=0
  isolated "$checkout/scripts/$1" "${@:2}" >out 2>errors || status=$?
  echo $status >status
}

# expect FILE PATTERN: the whole file matches the glob.
expect() {
  # shellcheck disable=SC2053
  [[ $(<"$1") == $2 ]] && return
  printf 'line %s: %s should match\n%s\nbut holds\n%s\n' "${BASH_LINENO[0]}" "$1" "$2" "$(<"$1")"
  exit 1
}

echo "With no tools at all, one line says what to install."
new_checkout plain
script run
expect status 1
expect errors "lapidary: cannot build without: c++ cmake ninja pkg-config. Install micro*lists."

echo "With the system's tools, CMake's verdict on the libraries is passed on."
for tool in c++ cmake ninja pkg-config; do cp stand-ins/cmake bin/$tool; done
touch break-cmake
script run
expect status 1
expect errors "*Missing or too old: hwy"
rm break-cmake
script run
expect status 0
expect calls "cmake -S $checkout --preset release --fresh -D*OFF"$'\n'"cmake --build*"
rm bin/{c++,cmake,ninja,pkg-config}

echo "An install that failed starts again, and what the system's compiler built is dropped."
cp stand-ins/manager bin/conda
touch break-manager
script run
expect status 1
rm break-manager
script run "two words" ./relative
expect calls "manager create*--override-channels --channel conda-forge gxx=*--target lapidary*"
expect errors "*Linking"
expect out "\[$scratch]\[two words]\[./relative]\[input]"

echo "When all is up to date, only the program speaks, and its status is kept."
STATUS=3 script run
expect status 3
expect errors ""
expect calls "cmake --build*"

echo "The tests are configured once, and stay so."
test ! -e "$checkout/.env-test"
WERROR=1 script test -R Rope
expect calls "manager*boost*TESTS=ON*PATH=$checkout/.env;$checkout/.env-test *all*ctest*-R Rope"
script run
expect calls "cmake --build*"
script test
expect calls "cmake --build*"

echo "A failed build runs nothing."
touch break-cmake
script run
expect status 1
expect out ""
rm break-cmake

echo "A changed package list makes a new environment."
echo "  - zlib  # A comment." >>"$checkout/environment.yml"
script run
expect calls "manager create* zlib"$'\n'"cmake -S*"

echo "pip's clones share an environment that outlasts them."
for installs in 1 0; do
  (
    new_checkout pip-req-build-$installs
    script run
    grep -c "^manager.*--prefix $scratch/home/.cache/lapidary/pip.env " calls >installs || true
    expect installs $installs
  )
done

echo "Runs at once take turns, and a path with spaces keeps its environment elsewhere."
mv bin/conda bin/micromamba
new_checkout "with spaces"
: >calls
isolated "$checkout/scripts/run" &>/dev/null &
isolated "$checkout/scripts/run" &>/dev/null
wait $!
grep -c "^manager.*--prefix $scratch/home/.cache/lapidary/" calls >installs
expect installs 1
test -x "$checkout/.env/bin/cmake"

# with_gpus LINE...: what nvidia-smi lists, as after a restart.
with_gpus() {
  printf '%s\n' "$@" >gpus
  rm -rf "$checkout/.cache"
}

# The glob for the calls of a run that configures with no toolkit.
without_cuda="*-DCMAKE_CXX_COMPILER=+([! ])"$'\n'"cmake --build*"

echo "Without a GPU, a toolkit is left alone. A failing nvidia-smi is quoted once, and asked again."
checkout=$scratch/plain
mkdir -p cuda/bin
cp stand-ins/nvcc cuda/bin
script run
expect calls "cmake --build*"
cp stand-ins/nvidia-smi bin
with_gpus "No devices were found"
script run
expect calls "$without_cuda"
expect errors "*without CUDA: nvidia-smi says: No devices were found*"
script run
expect calls "nvidia-smi"$'\n'"cmake --build*"
expect errors ""

echo "With GPUs, the system's toolkit compiles for each kind that is new enough."
WERROR=1 script test
with_gpus "9.0, 580.95.05" "7.0, 580.95.05" "9.0, 580.95.05" "7.5, 580.95.05"
script run
expect calls "*nvcc -ccbin $checkout/.env/bin/*WERROR=ON*COMPILER=$scratch/cuda/bin/nvcc *"
expect calls "*-DLAPIDARY_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=90-real;75-real *"
expect errors "lapidary: configuring*nvcc"

echo "Neither the driver nor the toolkit is asked twice."
script run
expect calls "cmake --build*"
expect errors ""

echo "CUDA can be forbidden, and asked for."
CUDA=0 script run
expect calls "$without_cuda"
with_gpus "No devices were found"
CUDA=1 script run
expect calls "*ARCHITECTURES=75-real;80-real;89-real;90;120-real *"
CUDA=1 ARCHITECTURES="86;120" script run
expect calls "*ARCHITECTURES=86;120 *"
CUDA=1 ARCHITECTURES=70 script run
expect errors "*ARCHITECTURES is 70: list numbers from 75 up*"
CUDA=yes script run
expect errors "*LAPIDARY_CUDA is yes*"

echo "HIP is compiled only for the GPUs that are named."
CUDA=0 HIP=gfx90a script run
expect calls "*-DLAPIDARY_HIP_ARCHITECTURES=gfx90a*"

echo "The sanitizer build takes only the toolkit's headers."
CUDA=1 PRESET=sanitize script test
expect calls "*-DCMAKE_CUDA_COMPILER=$scratch/cuda/bin/nvcc"$'\n'"cmake --build*"

echo "A GPU or a driver that is too old is named, once."
with_gpus "7.0, 580.95.05"
script run
expect calls "$without_cuda"
expect errors "*the GPU is sm70, and the kernels need sm75*"
with_gpus "8.0, 515.65.01"
script run
expect calls "$without_cuda"
expect errors "*driver 515 is too old*install 525 or later*"
script run
expect errors ""

echo "A toolkit that is too new for the driver gives way to one that fits."
with_gpus "8.0, 550.54.15"
script run
expect calls "*manager create*cuda-version=12.9 *COMPILER=$checkout/.env-cuda/bin/nvcc *"
expect errors "*passed over $scratch/cuda/bin/nvcc: it is CUDA 13, not 12*"

echo "So does one that is incomplete, and none at all."
with_gpus "8.0, 580.95.05"
touch break-nvcc
script run
expect calls "*manager create*cuda-version=13.0 * nccl=2.29*COMPILER=$checkout/.env-cuda/bin/nvcc *"
expect errors "*passed over*cublasLt.h is missing*"
script run
expect calls "cmake --build*"
rm -r cuda "$checkout/.env-cuda"
script run
expect calls "manager create*cuda-version=13.0 *"

echo "With a GPU but no way to a toolkit, one line says what to do."
rm -r bin/micromamba "$checkout/.env-cuda"
script run
expect status 1
expect errors "lapidary: cannot use the system's CUDA toolkit (there is none)*LAPIDARY_CUDA=0."
