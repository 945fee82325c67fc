#!/usr/bin/env bash
# Rehearses the GPU bundle's runner on the CPU, with the program given as the argument and stand-ins
# for the test programs, PyTorch and NVIDIA's tools.
set -euo pipefail
lapidary=$(readlink -f "$1")
root=$(dirname "$(readlink -f "$0")")/../..
python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
  { echo "skipped: there is no Python 3.10" && exit 77; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p bin build/tests scripts/benchmarks
cp -r "$root/scripts/gpu" scripts
ln -s "$root/examples" .
cat "$root"/ops/*.h >build/sources.txt
echo "a rehearsal" >build/origin.txt

# stand_in FILE SCRIPT
stand_in() { printf '#!/usr/bin/env bash\n%s\n' "$2" >"$1" && chmod +x "$1"; }

# test_programs DEVICE SCRIPT: each lists one test, and runs it as the script.
test_programs() {
  for library in ops backprop evals train; do
    stand_in "build/tests/${library}_tests" "name=Devices/$library.Adds/$1
      [[ \$1 == --gtest_list_tests ]] || { $2; exit; }
      printf 'Devices/$library.\n  Adds/$1  # GetParam() = $1\n'"
  done
}

# report STATUS ARGUMENT...
report() {
  local status=0
  PATH=$scratch/bin:$PATH scripts/gpu/report.py --tiny --device cpu "${@:2}" >log 2>&1 || status=$?
  ((status == $1)) || { cat log gpu-report.md && exit 1; }
}

expect() { grep -q -- "$1" gpu-report.md || { echo "no $1 in:" && cat gpu-report.md && exit 1; }; }

echo "All goes well, and PyTorch may run out of memory."
stand_in bin/nvidia-smi 'echo "A GPU"'
stand_in bin/compute-sanitizer 'echo "========= ERROR SUMMARY: 0 errors"'
# shellcheck disable=SC2016
passes='echo "The ranks share one GPU."; echo "[       OK ] $name (1 ms)"'
test_programs Cuda_bf16 "$passes"
cat >scripts/benchmarks/torch_step.py <<'END'
import sys
if "--pause" not in sys.argv:
    sys.exit("torch.OutOfMemoryError: CUDA out of memory")
print("paused", file=sys.stderr)
sys.stdin.read()
print('{"tokens_per_second": 0.01, "peak_memory_bytes": 1000}')
END
report 0 --lapidary "$lapidary"
expect "4 of 4 passed, 4 of them on a GPU"
expect "Two ranks | passed.*1 of 1 passed; the ranks share one GPU"
expect "the same bits"
expect "PyTorch compiled (target 2: met.*target below 1: MISSED"
expect "PyTorch eager | out of memory"
expect "Tile shapes | passed.*4 tilings"
expect "floor"

echo "A run that is killed in the middle of a section keeps that section's first results."
# shellcheck disable=SC2016
stand_in build/lapidary '[[ $LAPIDARY_TILING != 1 ]] || kill -9 $PPID
  echo "tiles    forward: 64 x 64" >&2
  echo "{\"tokens_per_second\": 7, \"peak_memory_bytes\": 1, \"ops\": []}"'
report 137 --only timings
expect "Speed | passed"
expect "Tile shapes | UNFINISHED"
expect "| 0 | forward: 64 x 64 | 0.00 | 0.00 | 7 |"

echo "Tests that pass without a GPU, a race and a run that neither learns nor repeats all fail."
test_programs AVX2_bf16 "$passes"
stand_in bin/compute-sanitizer '[[ $* != *racecheck* ]] || { echo "SUMMARY: 1 hazard"; exit 9; }
  echo "SUMMARY: 0 errors"'
# shellcheck disable=SC2016
stand_in build/lapidary '[[ $1 == train ]] || { echo "not JSON"; exit; }
  mkdir "$3" && echo $$ >"$3/model.safetensors" && echo "{\"loss\": 5}" >"$3/metrics.jsonl"'
report 1 --only checks
expect "Gradient check | FAILED.*JSONDecodeError"
expect "Training | FAILED.*too little.*other bits"
expect "Tests | FAILED.*no test ran on a GPU"
expect "compute-sanitizer | FAILED.*7 of 10"

echo "Two ranks that skip for want of NCCL fail."
# shellcheck disable=SC2016
test_programs Cuda_bf16 'echo "NCCL is missing"; echo "[  SKIPPED ] $name (1 ms)"'
rm build/lapidary
report 1 --only checks
expect "Two ranks | FAILED.*0 of 1 passed"
expect "NCCL is missing"

echo "A test that hangs is stopped, and the next section still runs."
test_programs Cuda_bf16 "sleep 600"
report 1 --only checks --minutes 0.1
expect "Devices/ops.Adds/Cuda_bf16 | UNFINISHED"
expect "Two ranks | FAILED"
expect "| compute-sanitizer |"
