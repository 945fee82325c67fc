# shellcheck shell=bash
# Set-up and building, sourced by the scripts that build and by .ci/run. Nothing here reads stdin,
# writes to stdout or changes the working directory, and nothing is printed when all is up to date.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
# shellcheck source=scripts/cuda.sh
source "$root/scripts/cuda.sh"

say() { printf 'lapidary: %s\n' "$*" >&2; }

fail() {
  say "$@"
  exit 1
}

# Runs a command while no other set-up or build runs in this checkout.
lock_file=$root/.setup.lock
exclusively() {
  {
    flock --nonblock 9 || { say "waiting for another build in $root" && flock 9; }
    "$@"
  } 9>"$lock_file" </dev/null >&2
}

# Sets $manager, or fails. Where a manager is a shell function, a variable names its program.
find_manager() {
  for manager in micromamba mamba "${MAMBA_EXE:-}" conda "${CONDA_EXE:-}"; do
    if command -v "$manager" >/dev/null; then return 0; fi
  done
  return 1
}

# use_environment FOLDER FILE [PACKAGE=VERSION]: puts the packages that FILE lists on PATH, one of
# them perhaps at another version, from FOLDER, which is made anew unless it holds just those. Sets
# $prefix to its real place and $recipe to what it was made from, or both to nothing if there is no
# package manager to make it with.
use_environment() {
  local folder=$root/$1 packages manager
  mapfile -t packages <<<"$(sed -n '/^dependencies:/,$ s/^ *- *\([^ ]*\).*/\1/p' "$root/$2")"
  [[ -z ${3:-} ]] || packages=("${packages[@]/#${3%=*}=*/$3}")
  prefix=$folder
  local cache=${XDG_CACHE_HOME:-$HOME/.cache}/lapidary
  if [[ $root == */pip-@(req-build|install|wheel)-* ]]; then
    # pip deletes its clone, and anyone could then make that path again. OpenSSL and others would
    # still look there for their settings.
    prefix=$cache/pip$1
  elif [[ $prefix == *' '* ]]; then
    # conda-forge's compiler and pkg-config split their own path at spaces.
    prefix=$cache/$(cksum <<<"$folder" | tr ' ' -)
  fi
  recipe="$prefix ${packages[*]}"

  if ! holds "$prefix/.recipe" "$recipe"; then
    if ! find_manager; then
      prefix='' recipe=''
      return
    fi
    [[ $prefix != *' '* ]] || fail "set XDG_CACHE_HOME to a folder whose path has no spaces"
    [[ ! -f $folder ]] || fail "$folder is a file, but the environment goes there: move it away"
    say "installing the packages of $2 from conda-forge into $prefix"
    rm -rf "$folder" "$prefix"
    # One at a time, as they share a package cache.
    flock "$root/.env-manager.lock" "$manager" create --yes --quiet --prefix "$prefix" \
      --override-channels --channel conda-forge "${packages[@]}" ||
      fail "$manager could not install the packages of $2: see above"
    [[ $prefix == "$folder" ]] || ln -s "$prefix" "$folder"
    echo "$recipe" >"$prefix/.recipe" # Last, so that an interrupted install starts again.
  fi
  PATH=$prefix/bin:$PATH
}

# holds FILE TEXT
holds() { [[ -f $1 && $(<"$1") == "$2" ]]; }

# Puts the build tools on PATH and sets $compiler: those of environment.yml, or else the system's.
use_toolchain() {
  # Packages for this glibc, rather than for the host's newer one, give programs that older hosts run.
  if [[ $(getconf GNU_LIBC_VERSION 2>/dev/null) =~ \ 2\.([0-9]+) ]] && ((BASH_REMATCH[1] > 34)); then
    local -x CONDA_OVERRIDE_GLIBC=2.34
  fi
  use_environment .env environment.yml
  if [[ -n $prefix ]]; then
    # An activated environment would bring in its own headers and libraries through these.
    unset CONDA_PREFIX PREFIX CMAKE_PREFIX_PATH PKG_CONFIG_PATH CPPFLAGS CXXFLAGS LDFLAGS
    # The compiler's long name leads CMake to the archiver and linker beside it.
    compiler=$prefix/bin/$(uname -m)-conda-linux-gnu-g++
    return
  fi
  local tool missing=()
  for tool in "${CXX:-c++}" cmake ninja pkg-config; do
    command -v "${tool%% *}" >/dev/null || missing+=("$tool")
  done
  ((${#missing[@]} == 0)) || fail "cannot build without: ${missing[*]}. Install micromamba, mamba" \
    "or conda and run this again to have everything fetched, or install what environment.yml lists."
  compiler=${CXX:-c++}
  compiler=$(command -v "${compiler##* }")
}

# Puts the tools of environment-test.yml on PATH, and adds its libraries to $libraries.
use_test_packages() {
  local prefix recipe
  use_environment .env-test environment-test.yml
  libraries+=${prefix:+;$prefix}
}

# configure PRESET [OPTION...]: sets $folder to the preset's build folder, and configures it unless
# that was done in the same way. LAPIDARY_TESTS and LAPIDARY_WERROR stay on once they are named.
configure() {
  local preset=$1 option state log libraries options=()
  use_toolchain
  folder=$root/build
  [[ $preset == release ]] || folder+=-$preset

  local origin
  origin="$root ${recipe:-system} $(cksum <"$root/CMakePresets.json")"
  # What another toolchain compiled cannot be trusted, whatever its dates say.
  if [[ -f $folder/.origin ]] && ! holds "$folder/.origin" "$origin"; then rm -rf "$folder"; fi
  for option in LAPIDARY_TESTS LAPIDARY_WERROR; do
    state=OFF
    if [[ " $* " == *" $option "* ]] || grep -qs -- "-D$option=ON" "$folder/.options"; then
      state=ON
    fi
    options+=("-D$option=$state")
  done
  if [[ -n $prefix ]]; then
    libraries=$prefix
    [[ ${options[*]} != *TESTS=ON* ]] || use_test_packages
    options+=("-DCMAKE_PREFIX_PATH=$libraries" "-DCMAKE_CXX_COMPILER=$compiler")
  fi
  use_cuda
  [[ -z $nvcc ]] || options+=("-DCMAKE_CUDA_COMPILER=$nvcc")
  # The other presets take only the toolkit's headers, for the emulator.
  if [[ -n $nvcc && $preset == release ]]; then
    options+=(-DLAPIDARY_CUDA=ON "-DCMAKE_CUDA_ARCHITECTURES=$architectures"
      "-DCMAKE_CUDA_HOST_COMPILER=$compiler")
  fi
  if [[ -n ${LAPIDARY_HIP_ARCHITECTURES:-} && $preset == release ]]; then
    options+=("-DLAPIDARY_HIP_ARCHITECTURES=$LAPIDARY_HIP_ARCHITECTURES")
  fi
  local record
  record="${options[*]} ${nvcc:+$(stat -Lc %Y "$nvcc")} $cuda_note"
  if [[ -f $folder/.origin && -f $folder/CMakeCache.txt ]] && holds "$folder/.options" "$record"
  then return; fi

  [[ -z $cuda_note ]] || say "$cuda_note"
  say "configuring $folder${nvcc:+ with $nvcc}"
  rm -f "$folder/.origin"
  # A fresh cache keeps the objects, so only what the change affects is compiled again.
  log=$(cmake -S "$root" --preset "$preset" --fresh "${options[@]}" 2>&1 >/dev/null) || fail "$log"
  echo "$record" >"$folder/.options"
  echo "$origin" >"$folder/.origin"
}

# How many compilers may run at once: one a core, as far as memory allows.
job_count() {
  local bytes_per_job=$((1500 << 20)) cores bytes file limit
  cores=$(nproc)
  bytes=$(($(sed -n 's/^MemAvailable: *\([0-9]*\) kB/\1/p' /proc/meminfo) * 1024))
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    [[ -r $file ]] || continue
    limit=$(<"$file")
    if [[ $limit != max ]] && ((limit < bytes)); then bytes=$limit; fi
  done
  local fit=$((bytes / bytes_per_job))
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((fit < 1 ? 1 : fit < cores ? fit : cores))}"
}

# build 'TARGET...' PRESET [OPTION...]
build() {
  local targets
  read -ra targets <<<"$1"
  configure "${@:2}"
  cmake --build "$folder" --target "${targets[@]}" --parallel "$(job_count)" |
    sed -u -e '/Re-checking globbed directories/d' -e '/^ninja: no work to do/d' ||
    fail "the build failed: see above"
}
