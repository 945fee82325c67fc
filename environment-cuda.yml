# The parts of the CUDA toolkit that the GPU back end needs, for a system that lacks them.
# scripts/cuda.sh lowers cuda-version where the driver is too old for this one.
name: lapidary-cuda
channels:
  - conda-forge
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - libcublas-dev
  - nccl=2.29
