#!/usr/bin/env bash
# Feeds .ci/check_kernels.py with what cmake/record-resources keeps of stand-ins for nvcc and hipcc,
# and with the listings of a stand-in for cuobjdump.
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")/../..
command -v c++filt >/dev/null || { echo "skipped: there is no c++filt" && exit 77; }
python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
  { echo "skipped: there is no Python 3.10" && exit 77; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
objects=build/ops/cuda/CMakeFiles/lapidary_cuda.dir
mkdir -p .ci bin ops/cuda build/ops/cuda/hip $objects
cp "$root/.ci/check_kernels.py" .ci
touch ops/cuda/loss.cu
printf '#!/bin/sh\ncat >&2\n' | tee bin/nvcc >bin/hipcc
printf '#!/bin/sh\ncat listing\n' >bin/cuobjdump
chmod +x bin/*
PATH=$scratch/bin:$PATH

kernel=_ZN8lapidary4cuda5EntryINS0_12CrossEntropyILi512ELi24ELb0EEEEEvT_
echo "loss CrossEntropy<512,24,false> 90 30 1 1 1" >.ci/kernel-bounds.txt
loads=$(printf 'LDG.E.128 %.0s' {1..24})

# check STATUS PATTERN: with the variables below, each of which plants a fault.
check() {
  local sm opcode status=0 output
  for sm in ${architectures:-75 80 89 90 120}; do
    printf '%s\n' "ptxas info    : Compiling entry function '$kernel' for 'sm_$sm'" \
      "ptxas info    : Function properties for $kernel" \
      "    $((sm == ${spills_on:-0} ? 40 : 0)) bytes stack frame, 0 bytes spill stores"
  done | "$root/cmake/record-resources" nvcc -o $objects/loss.cu.o
  printf 'a.h:1:1: remark: %s [-Rpass-analysis=kernel-resource-usage]\n' "Function Name: $kernel" \
    "ScratchSize [bytes/lane]: ${scratch_bytes:-0}" |
    "$root/cmake/record-resources" hipcc -o build/ops/cuda/hip/loss.cu.o
  {
    printf '\tcode for sm_%s\n\t\tFunction : %s\n' "${listed:-90}" $kernel
    for opcode in ${opcodes:-LDGSTS.E $loads MUFU.EX2 LDSM.16 HMMA.16816 HFMA2.MMA}; do
      echo "        /*00a0*/   @!P0 $opcode R1, R2 ;"
    done
  } >listing
  output=$(python3 .ci/check_kernels.py build) || status=$?
  # shellcheck disable=SC2053
  [[ $status == "$1" && $output == $2 ]] && return
  echo "line ${BASH_LINENO[0]}: status $status and $output"
  exit 1
}

check 0 "*keep within their bounds"
spills_on=120 check 1 "CrossEntropy<512,24,false> spills or uses 40 bytes of stack on sm_120"
scratch_bytes=12 check 1 "CrossEntropy*12 bytes of stack on hip"
architectures="80 89 90 120" check 1 "no kernel was compiled for sm_75"
listed=80 check 1 "*on sm_90 is missing"
opcodes="LDGSTS $loads MUFU LDSM HMMA NOP NOP NOP" check 1 "*has 31 instructions, above 30"
opcodes="LDGSTS $loads MUFU LDSM" check 1 "*has 0 mma, not 1"
opcodes="LDGSTS $loads MUFU LDSM LDSM QMMA" check 1 "*has 2 LDSM, not 1"
opcodes="LDGSTS LDGSTS $loads MUFU LDSM HMMA" check 1 "*has 2 LDGSTS, not 1"
opcodes="$loads MUFU LDGSTS LDSM HMMA" check 1 "*starts its arithmetic before all of its loads"
opcodes="LDGSTS LDG MUFU ${loads#* } LDSM HMMA" check 1 "*starts its arithmetic before*"

echo "The compiler's errors and its status are passed on."
status=0
output=$("$root/cmake/record-resources" sh -c 'echo bad >&2; exit 3' -o x.o 2>&1) || status=$?
[[ $status == 3 && $output == bad ]]
