# The tools that .ci/run uses. clang supplies clang-tidy's built-in headers, so the two must have
# the same major version.
name: lapidary-lint
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1
  - clang=22.1
  - ruff=0.16
  - mypy=2.3
  - nanobind=2.12  # For clang-tidy.
  - shellcheck=0.11
  - mold  # Links the sanitizer build several times faster.
  - cuda-cuobjdump=13.0  # With the next, reads the compiled GPU kernels.
  - cuda-nvdisasm=13.0
