# shellcheck shell=bash disable=SC2034,SC2154
# Decides whether to compile CUDA, for which GPUs and with which toolkit. Part of scripts/setup.sh.
#
#   LAPIDARY_CUDA=1                  compile it even without a GPU; 0 forbids it
#   LAPIDARY_CUDA_ARCHITECTURES=...  as CMake spells them. By default those of the GPUs found, or
#                                    with LAPIDARY_CUDA=1 sm75, sm80, sm89, sm90 with its PTX, and sm120

# Newest first: CUDA's major version, the oldest driver that runs it, and how its packages differ
# from environment-cuda.yml.
cuda_releases=("13 580" "12 525 cuda-version=12.9")

# remembered NAME KEY COMMAND...: prints what the command prints, but once it has succeeded, runs it
# again only for another key. Asking a driver or a compiler can take seconds.
remembered() {
  local file=$root/.cache/$1 key=$2 answer
  if ! holds "$file.key" "$key"; then
    answer=$("${@:3}" 2>&1) || { echo "$answer" && return; }
    mkdir -p "$root/.cache"
    echo "$answer" >"$file"
    echo "$key" >"$file.key"
  fi
  cat "$file"
}

# Sets $found to the architectures of the GPUs that are new enough, $driver to the driver's major
# version, and $obstacle to why a GPU is left out. Each is empty where there is none.
find_gpus() {
  found='' driver='' obstacle=''
  command -v nvidia-smi >/dev/null || return 0
  local key line major minor
  key=$(cat /proc/sys/kernel/random/boot_id /proc/driver/nvidia/version 2>/dev/null || true)
  while read -r line; do
    if ! [[ $line =~ ^([0-9]+)\.([0-9]),\ ([0-9]+) ]]; then
      obstacle=${obstacle:-nvidia-smi says: $line}
      continue
    fi
    major=${BASH_REMATCH[1]} minor=${BASH_REMATCH[2]} driver=${BASH_REMATCH[3]}
    if ((10 * major + minor < 75)); then
      obstacle="the GPU is sm$major$minor, and the kernels need sm75 or later"
    elif [[ ";$found;" != *";$major$minor-real;"* ]]; then
      found+=${found:+;}$major$minor-real
    fi
  done <<<"$(remembered gpus "$key $(echo /dev/nvidia[0-9]*)" \
    nvidia-smi --query-gpu=compute_cap,driver_version --format=csv,noheader)"
}

# Sets $releases to the entries of $cuda_releases that $driver runs.
find_releases() {
  local release oldest_driver
  releases=()
  for release in "${cuda_releases[@]}"; do
    read -r _ oldest_driver _ <<<"$release"
    if [[ -z $driver ]] || ((driver >= oldest_driver)); then releases+=("$release"); fi
  done
}

# toolkit_problem NVCC: prints why that toolkit will not do for $releases, $architectures and
# $compiler, or nothing.
toolkit_problem() {
  local major scratch
  major=$("$1" --version | sed -n 's/.*release \([0-9]*\).*/\1/p')
  if [[ " ${releases[*]%% *} " != *" $major "* ]]; then
    echo "it is CUDA $major, not ${releases[0]%% *}"
    return
  fi
  scratch=$(mktemp -d)
  printf '%s\n' '#include <cublasLt.h>' '#include <cuda_bf16.h>' '#include <span>' \
    '__global__ void Kernel() {}' 'int main() {}' >"$scratch/probe.cu"
  local last=${architectures##*;}
  "$1" -ccbin "$compiler" -std=c++20 -arch="sm_${last%-*}" -lcublasLt -o "$scratch/probe" \
    "$scratch/probe.cu" &>"$scratch/log" ||
    grep -m 1 -i 'error\|fatal\|cannot' "$scratch/log" || echo "it cannot build a small program"
  rm -rf "$scratch"
}

# Sets $nvcc to the system's if that will do, or else to conda-forge's.
use_toolkit() {
  local PATH=$PATH prefix recipe major pin problem="there is none"
  nvcc=$(command -v nvcc || echo "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc")
  if [[ -x $nvcc ]]; then
    problem=$(remembered toolkit \
      "$(stat -Lc '%n %Y' "$nvcc" "$compiler") $architectures ${releases[*]}" \
      toolkit_problem "$nvcc")
    [[ -n $problem ]] || return 0
    cuda_note+="${cuda_note:+; }passed over $nvcc: $problem"
  fi
  read -r major _ pin <<<"${releases[0]}"
  use_environment .env-cuda environment-cuda.yml "$pin"
  if [[ -z $prefix ]]; then
    rm -f "$root/.cache/toolkit.key"
    fail "cannot use the system's CUDA toolkit ($problem). Install micromamba, mamba or conda to" \
      "have one fetched, install CUDA $major with cuBLAS, or set LAPIDARY_CUDA=0."
  fi
  nvcc=$prefix/bin/nvcc
}

# Sets $architectures and $nvcc, both to nothing if CUDA is not to be compiled, and $cuda_note to
# what the user should know about the choice. With $LAPIDARY_FOR_OTHER_HOSTS set, GPUs here do not
# count and only the newest release will do.
use_cuda() {
  architectures='' nvcc='' cuda_note=''
  local asked=${LAPIDARY_CUDA:-} found driver obstacle version releases=("${cuda_releases[0]}")
  [[ $asked == @(|0|1) ]] || fail "LAPIDARY_CUDA is $asked: set it to 1 or 0, or unset it"
  [[ $asked != 0 ]] || return 0
  if [[ -z ${LAPIDARY_FOR_OTHER_HOSTS:-} ]]; then
    find_gpus
    find_releases
  fi
  if ((${#releases[@]} == 0)); then
    read -r _ version _ <<<"${cuda_releases[-1]}"
    cuda_note="NVIDIA driver $driver is too old for the GPU to be used: install $version or later"
    releases=("${cuda_releases[@]}") found=''
  elif [[ -z $asked && -z $found && -n $obstacle ]]; then
    cuda_note="building without CUDA: $obstacle"
  fi
  [[ -n $asked || -n $found ]] || return 0
  [[ -z $asked ]] || found='75-real;80-real;89-real;90;120-real'
  architectures=${LAPIDARY_CUDA_ARCHITECTURES:-$found}
  [[ "$architectures;" =~ ^((75|8[0-9]|9[0-9]|1[0-9][0-9])[af]?(-real|-virtual)?\;)+$ ]] ||
    fail "LAPIDARY_CUDA_ARCHITECTURES is $architectures: list numbers from 75 up, such as '80;90'"
  use_toolkit
}
